"""The page's address and routes. All of them lie under a secret path, and answer only to a loopback name.

The address is kept, since a page that outlives its server must be able to hand its answers to the next one.
"""

import hashlib
import secrets
import socket
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from importlib.resources import files
from pathlib import Path, PurePath
from typing import Self

from pydantic import BaseModel, Field, ValidationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route

from acclimate._data.formats.decode import UnreadableImageError
from acclimate._errors import UsageError
from acclimate._files import encoded, write_json
from acclimate._label.downloads import DOWNLOADS
from acclimate._label.frames import in_its_frame
from acclimate._label.grid import Selection
from acclimate._label.new_classes import Renaming
from acclimate._label.opened import Pictures
from acclimate._label.recording import Changes
from acclimate._label.session import Session
from acclimate._label.thresholds import Wanted
from acclimate._runs.answers import Choices
from acclimate._runs.links import ADDRESS_FILE

_MEDIA_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}
_SIDES = {"small": 160, "large": 1400, "full": 4096}
MOST_BODY_BYTES = 4 * 2**20
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; style-src 'self' 'unsafe-inline'",
    "X-Frame-Options": "SAMEORIGIN",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
Endpoint = Callable[[Request], Awaitable[Response]]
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


class _Handover(BaseModel):
    is_adapted: bool


def make_app(session: Session, token: str, earlier: EarlierAddresses) -> Starlette:
    """The web application. A lock lets one request at a time use the session."""
    lock = threading.Lock()
    parts = {part.name: part for part in (files(__package__) / "page").iterdir()}

    def changing(action: Callable[[bytes], object]) -> Endpoint:
        """An endpoint that runs the action on the request's body, and replies with the state that it leaves."""

        def then_state(body: bytes) -> Response:
            with lock:
                action(body)
                return JSONResponse(session.state())

        async def endpoint(request: Request) -> Response:
            return await run_in_threadpool(then_state, await request.body())

        return endpoint

    def recorded(body: bytes, is_current: bool) -> Response:
        """Save answers. An earlier token may have leaked since, so its holder is told nothing of the run."""
        with lock:
            newer = session.record(Changes.model_validate_json(body))
            if not is_current:
                return JSONResponse({"newer": dict.fromkeys(newer)})
            return JSONResponse(session.state() | {"newer": newer})

    async def answers(request: Request) -> Response:
        return await run_in_threadpool(recorded, await request.body(), request.path_params["token"] == token)

    def report(_: Request) -> Response:
        with lock:
            return Response(encoded(session.report()), media_type="text/html")

    def grid(request: Request) -> Response:
        with lock:
            job = session.grid(Selection.model_validate(dict(request.query_params)))
        return JSONResponse(job())

    def traded(wanted: Wanted | None) -> Response:
        with lock:
            job = session.threshold(wanted)
        return JSONResponse(job())

    async def threshold(request: Request) -> Response:
        wanted = Wanted.model_validate_json(await request.body()) if request.method == "POST" else None
        return await run_in_threadpool(traded, wanted)

    def download(request: Request) -> Response:
        name = request.path_params["name"]
        if name not in DOWNLOADS:
            return _not_found()
        return Response(session.download(name), media_type="application/octet-stream")

    def picture(draw: Callable[[Pictures, str, int], bytes], media_type: str, request: Request) -> Response:
        image = request.path_params["id"]
        try:
            content = draw(session.pictures_with(image), image, _SIDES[request.path_params["size"]])
        except (KeyError, UnreadableImageError):
            return _not_found()
        return Response(content, headers={"Cache-Control": "private, max-age=86400"}, media_type=media_type)

    def heat_map(request: Request) -> Response:
        with lock:
            job = session.heat_map(request.path_params["id"])
        return JSONResponse(job())

    def part(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in parts:
            return _not_found()
        return Response(parts[name].read_bytes(), media_type=_MEDIA_TYPES[PurePath(name).suffix])

    actions: dict[str, Callable[[bytes], object]] = {
        "renaming": lambda body: session.rename_class(Renaming.model_validate_json(body)),
        "choices": lambda body: session.choose(Choices.model_validate_json(body)),
        "handover": lambda body: session.hand_over(_Handover.model_validate_json(body).is_adapted),
        "update": lambda _: session.update(),
        "cancel": lambda _: session.updater.cancel(),
    }
    routes = [
        *(Route(f"/{name}", changing(action), methods=["POST"]) for name, action in actions.items()),
        Route("/answers", answers, methods=["POST"]),
        Route("/state", changing(lambda _: None)),
        Route("/progress", lambda _: JSONResponse(asdict(session.updater.status))),
        Route("/report", report),
        Route("/grid", grid),
        Route("/threshold", threshold, methods=["GET", "POST"]),
        Route("/downloads/{name}", download),
        Route("/images/{size}/{id}", partial(picture, Pictures.png, "image/png")),
        Route("/frames/{size}/{id}", partial(picture, in_its_frame, "image/jpeg")),
        Route("/maps/{id}", heat_map),
        Route("/", part),
        Route("/{name}", part),
    ]
    hosts = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    return Starlette(
        routes=[Mount("/{token}", routes=routes)],
        middleware=[hosts, Middleware(BaseHTTPMiddleware, dispatch=_guard(token, earlier))],
        exception_handlers=dict.fromkeys((UsageError, OSError, ValidationError), _refusal),
    )


def _guard(token: str, earlier: EarlierAddresses) -> Callable[[Request, Endpoint], Awaitable[Response]]:
    """Middleware that checks a request's token and length, and gives each reply its security headers."""

    async def guard(request: Request, call_next: Endpoint) -> Response:
        given, _, route = request.scope["path"][1:].partition("/")
        if not secrets.compare_digest(given.encode(), token.encode()):
            if not earlier.had(given):
                return PlainTextResponse("Open the whole address that `acclimate label` printed.", 403)
            # A page from before a restart may hand in the answers that it held, and do nothing else.
            if (request.method, route) != ("POST", "answers"):
                return PlainTextResponse("`acclimate label` was started again. Open the address that it printed.", 410)
        if "transfer-encoding" in request.headers or int(request.headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return PlainTextResponse(f"A request must state its length, of at most {MOST_BODY_BYTES // 2**20} MB.", 413)
        response = await call_next(request)
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        return response

    return guard


def _refusal(_: Request, error: Exception) -> Response:
    return PlainTextResponse(encoded(str(error)), 400)


def _not_found() -> Response:
    return PlainTextResponse("This run has no such file.", 404)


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
