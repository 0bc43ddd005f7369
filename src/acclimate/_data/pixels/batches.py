"""Decoding images a batch at a time."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from acclimate._data.pixels.sources import FileSource, Source

Read = TypeVar("Read")


def decoded(
    source: Source, read: Callable[[int], Read], batches: Sequence[Sequence[int]], device: torch.device
) -> Iterator[tuple[Sequence[int], list[Read]]]:
    """Yield each batch of indices with what `read` gives for them.

    Files are decoded on all cores, and a batch ahead where a GPU does the rest.
    """
    if not isinstance(source, FileSource):
        # A user's Dataset need not be safe across threads.
        yield from ((batch, [read(index) for index in batch]) for batch in batches)
        return
    ahead = 0 if device.type == "cpu" else 1
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        started: list[list[Future[Read]]] = []
        for position, batch in enumerate(batches):
            for upcoming in batches[position + len(started) : position + ahead + 1]:
                started.append([pool.submit(read, index) for index in upcoming])
            yield batch, [future.result() for future in started.pop(0)]
