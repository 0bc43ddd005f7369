"""`--keep-for-review`: storing pictures in a thread of their own, so that no disk delays or fails a prediction."""

import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from pathlib import Path

from acclimate._data.formats.decode import suffix_of
from acclimate._data.places import Box
from acclimate._deploy.review_queue import ReviewQueue
from acclimate._errors import first_line
from acclimate._progress import say
from acclimate._serve.limits import MOST_BODY_BYTES
from acclimate._serve.metrics import Metrics
from acclimate._serve.uploads import Query

# Past either, a picture is dropped rather than wait for the disk.
_MOST_WAITING = 256
_MOST_WAITING_BYTES = 2 * MOST_BODY_BYTES


class Keeper:
    """Puts the pictures that go to review in a deployment's queue."""

    def __init__(self, deployment: Path, metrics: Metrics) -> None:
        self._queue = ReviewQueue(deployment)
        self._metrics = metrics
        self._writer = ThreadPoolExecutor(1)
        self._waiting_sizes: list[int] = []
        self._lock = threading.Lock()
        self._is_failing = False

    def keep(self, query: Query, review: list[bool]) -> None:
        """Begin to store a request's images, or its frame, where `review` says so of their predictions."""
        if query.boxes is None:
            for upload in compress(query.uploads, review):
                self._offer(upload.content, query.site, ())
        elif any(review):
            self._offer(query.uploads[0].content, query.site, tuple(compress(query.boxes, review)))

    def close(self) -> None:
        """Finish storing those that wait."""
        self._writer.shutdown()

    def _offer(self, content: bytes, site: str | None, boxes: tuple[Box, ...]) -> None:
        with self._lock:
            sizes = self._waiting_sizes
            if len(sizes) >= _MOST_WAITING or sum(sizes) + len(content) > _MOST_WAITING_BYTES:
                self._metrics.not_kept.inc()
                return
            sizes.append(len(content))
        self._writer.submit(self._store, content, site, boxes)

    def _store(self, content: bytes, site: str | None, boxes: tuple[Box, ...]) -> None:
        try:
            if not self._queue.add(content, suffix_of(content), site, boxes):
                self._metrics.not_kept.inc()
            self._is_failing = False
        except (OSError, ValueError) as error:
            self._metrics.not_kept.inc()
            if not self._is_failing:
                say(f"Warning: cannot keep pictures for review in {self._queue.folder}: {first_line(error)}")
            self._is_failing = True
        finally:
            with self._lock:
                self._waiting_sizes.remove(len(content))
