"""What every request passes through: the test of who may ask, and the form of a refusal."""

import asyncio
import hmac
import ipaddress
import time
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from acclimate._serve.limits import RefusalError
from acclimate._serve.metrics import Metrics

_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 408: {"Connection": "close"}, 503: {"Retry-After": "1"}}
# How long a refused sender may go on sending, in seconds.
_LINGERING = 2


class Access(NamedTuple):
    """Who may ask: whoever has the `token` or, with none, the programs on this computer. `host` is its name."""

    host: str
    token: str | None

    def check(self, headers: Headers) -> None:
        """Raise RefusalError unless these headers may ask."""
        if self.token:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            is_right = hmac.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if not (is_right and scheme.lower() == "bearer"):
                raise RefusalError(401, "Send the service's token, as the header `Authorization: Bearer TOKEN`.")
        elif "origin" in headers or headers.get("sec-fetch-site", "none") != "none":
            raise RefusalError(403, "A web page may not use this service.")
        elif not self._is_own_name(headers.get("host", self.host)):
            # A page's own site may point its name at this computer.
            raise RefusalError(403, "Ask this service as localhost or 127.0.0.1. For any other name, give it a token.")

    def _is_own_name(self, authority: str) -> bool:
        with suppress(ValueError):
            name = urlsplit(f"//{authority}").hostname or ""
            return name in ("localhost", self.host.lower()) or ipaddress.ip_address(name).is_loopback
        return False


def error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message, "status": status}, status, _HEADERS.get(status))


class Gate:
    """Lets in the requests that `access` allows, answers any RefusalError, and counts every reply."""

    def __init__(self, app: ASGIApp, access: Access, metrics: Metrics) -> None:
        self._app = app
        self._access = access
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        exchange = _Exchange(receive, send)
        try:
            self._access.check(Headers(scope=scope))
            await self._app(scope, exchange.receive, exchange.send)
        except RefusalError as refusal:
            await error_response(refusal.status, str(refusal))(scope, exchange.receive, exchange.send)
        finally:
            self._metrics.count_request(scope["path"], exchange.status, time.perf_counter() - started)


class _Exchange:
    """One request and its reply.

    Many clients read nothing until they have sent all, and a connection that closes under them loses the reply. So an
    early reply goes out whole, and is ended only when the rest of the body has come, or after a short wait.
    """

    def __init__(self, receive: Receive, send: Send) -> None:
        self.status = 500
        self._receive = receive
        self._send = send
        self._is_sending = True

    async def receive(self) -> Message:
        message = await self._receive()
        self._is_sending = message.get("more_body", False)
        return message

    async def send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.status = message["status"]
        elif self._is_sending and self.status >= 400:
            await self._send({**message, "more_body": True})
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGERING):
                    while self._is_sending:
                        await self.receive()
            message = {"type": "http.response.body"}
        await self._send(message)
