"""The page's address. A page that outlives its server must be able to hand its answers to the next one."""

import hashlib
import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, ValidationError

from acclimate._errors import UsageError
from acclimate._files import write_json
from acclimate._runs.links import ADDRESS_FILE

_REMEMBERED = 5


class EarlierAddresses(BaseModel):
    """Where a run's page was last served. The tokens are kept as digests, so the file opens nothing."""

    port: int = Field(0, ge=0, lt=2**16)
    digests: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        with suppress(OSError, ValidationError):
            return cls.model_validate_json((folder / ADDRESS_FILE).read_bytes())
        return cls()

    def had(self, token: str) -> bool:
        return _digest(token) in self.digests

    def new_token(self, folder: Path, port: int) -> str:
        """Make and record the token of a new start. An open page sends the last one to whoever next has the port."""
        token = secrets.token_urlsafe(24)
        with suppress(OSError):
            write_json(folder / ADDRESS_FILE, {"port": port, "digests": [_digest(token), *self.digests][:_REMEMBERED]})
        return token


def listening(folder: Path, port: int) -> socket.socket:
    """A socket on the loopback address. With a `port` of 0, the run's last port if that is free, and else any."""
    if not port:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", EarlierAddresses.read(folder).port))
    try:
        return socket.create_server(("127.0.0.1", port))
    except (OSError, OverflowError) as error:
        raise UsageError(
            f"Cannot listen on port {port}, which may be in use ({error}). Choose another --port, or leave it out."
        ) from None


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()
