"""Listening on a socket, and running the service there."""

import asyncio
import ipaddress
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from operator import itemgetter
from pathlib import Path
from typing import Any

import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from acclimate._errors import UsageError
from acclimate._host import thread_count
from acclimate._progress import say
from acclimate._serve import limits
from acclimate._serve.app import make_app
from acclimate._serve.gate import Access
from acclimate._serve.keeping import Keeper
from acclimate._serve.metrics import Metrics
from acclimate._serve.models import ModelInService

# While one request is decoded, another keeps the network's threads busy. Each may hold a large picture.
_MOST_WORKERS = 4


def listening(access: Access, port: int) -> socket.socket:
    """A socket on the host's address. One that other computers can reach is refused without a token."""
    try:
        # A name that has both kinds of address, as localhost does, gets its IPv4 one.
        family, *_, address = min(socket.getaddrinfo(access.host, None, type=socket.SOCK_STREAM), key=itemgetter(0))
        if not (access.token or ipaddress.ip_address(address[0]).is_loopback):
            raise UsageError(
                f"Other computers can reach {access.host}, so the service needs a token. Set ACCLIMATE_TOKEN to a long "
                "random text, and have clients send it as `Authorization: Bearer TOKEN`."
            )
        listener = socket.create_server((address[0], port, *address[2:]), family=family)
    except (OSError, OverflowError, UnicodeError) as error:
        raise UsageError(f"Cannot listen on {access.host}, port {port}: {error}. Check --host and --port.") from None
    # Connections inherit this. Without it, each small reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


@contextmanager
def serving(
    model: Any, deployment: Path | None, keep_for_review: bool, access: Access, listener: socket.socket
) -> Iterator[None]:
    """Serve a model during the block, and then finish the requests in hand.

    The server has its own thread, as a notebook's runs an event loop.
    """
    metrics = Metrics()
    in_service = ModelInService(model, deployment, metrics)
    with ExitStack() as parts:
        keeper = None
        if deployment and keep_for_review:
            keeper = parts.enter_context(closing(Keeper(deployment, metrics)))
            if not in_service.served.network.description.review:
                say("No picture goes to review until the model has a threshold, from `acclimate threshold --accuracy`.")
        workers = parts.enter_context(ThreadPoolExecutor(min(thread_count(), _MOST_WORKERS)))
        parts.enter_context(in_service.following())
        config = uvicorn.Config(
            make_app(in_service, workers, keeper, access, metrics),
            http=_Connection,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=limits.LONGEST_UPLOAD,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            say(f"Serving the model {in_service.served.model_id}. Ctrl-C stops.")
            yield
        finally:
            server.should_exit = True
            thread.join()


class _Connection(H11Protocol):
    """Closes a connection that begins no request for a while. uvicorn would wait for a request's headers for ever.

    Its public API cannot do this: the app hears of a request only once the headers are whole, and `timeout_keep_alive`
    starts only after a reply, and ends at the next byte.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._watch()

    def connection_lost(self, error: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(error)

    def _watch(self) -> None:
        self._timer = self.loop.call_later(limits.LONGEST_PAUSE, self._close_if_idle, self.cycle, self._is_idle)

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self, last_request: object, was_idle: bool) -> None:
        if was_idle and self.cycle is last_request:
            self.transport.abort()
        else:
            self._watch()
