"""Taking requests in, so that neither their number nor their size nor their slowness holds the service."""

import asyncio
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.requests import ClientDisconnect, Request

from acclimate._serve import limits
from acclimate._serve.limits import RefusalError

T = TypeVar("T")


class Intake:
    """Counts what the service holds. Only the event loop uses it, so it needs no lock.

    A request takes a place in the queue only once it has arrived whole, so a slow sender costs no more than its bytes.
    """

    def __init__(self, workers: Executor) -> None:
        self.waiting = 0
        self._held_bytes = 0
        self._workers = workers

    async def answer(self, request: Request, work: Callable[[bytes], T]) -> T:
        """Receive a request's body, and have a worker answer it. Raises RefusalError past any limit."""
        _refuse_if_too_large(int(request.headers.get("content-length", 0)))
        self._refuse_if_full()
        async with self._received(request) as body:
            self._refuse_if_full()
            self.waiting += 1
            try:
                return await asyncio.get_running_loop().run_in_executor(self._workers, work, body)
            finally:
                self.waiting -= 1

    def _refuse_if_full(self) -> None:
        if self.waiting >= limits.MOST_WAITING:
            raise _overloaded()

    @asynccontextmanager
    async def _received(self, request: Request) -> AsyncIterator[bytes]:
        """Yield the body, whose bytes count as held until the block ends."""
        size = 0
        chunks = []
        try:
            async for chunk in _chunks_in_time(request):
                size += len(chunk)
                self._held_bytes += len(chunk)
                _refuse_if_too_large(size)
                if self._held_bytes > limits.MOST_HELD_BYTES:
                    raise _overloaded()
                chunks.append(chunk)
            body = b"".join(chunks)
            chunks.clear()
            yield body
        finally:
            self._held_bytes -= size


async def _chunks_in_time(request: Request) -> AsyncIterator[bytes]:
    clock = asyncio.get_running_loop().time
    deadline = clock() + limits.LONGEST_UPLOAD
    chunks = request.stream()
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, clock() + limits.LONGEST_PAUSE)):
                chunk = await anext(chunks, None)
        except TimeoutError:
            raise RefusalError(
                408, f"A body must arrive in {limits.LONGEST_UPLOAD} s, with no pause of {limits.LONGEST_PAUSE} s."
            ) from None
        except ClientDisconnect:
            raise RefusalError(400, "The sender left before the body was whole.") from None
        if chunk is None:
            return
        yield chunk


def _refuse_if_too_large(size: int) -> None:
    if size > limits.MOST_BODY_BYTES:
        raise RefusalError(413, f"The body is past the limit of {limits.MOST_BODY_BYTES // 2**20} MiB.")


def _overloaded() -> RefusalError:
    return RefusalError(503, "The service has all the requests that it can take. Try again in a moment.")
