"""One pass of a frozen function over images, which all the processes share."""

import math
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.pixels.sources import decoded
from acclimate._data.preprocessing import stack
from acclimate._engine.runtime import Runtime
from acclimate._progress import progress


def shared_pass(
    images: Images,
    rows: Sequence[int],
    read: Callable[[int], Tensor],
    compute: Callable[[Sequence[int], Tensor], Tensor],
    runtime: Runtime,
    batch_size: int,
    title: str,
) -> Iterator[tuple[Sequence[int], Tensor]]:
    """Each batch of `rows` in order, with what `compute` makes of its pixels. Every process gets every batch."""
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    own = decoded(images.source, read, batches[runtime.rank :: runtime.world_size], runtime.device)
    with progress(title, len(rows)) as advance:
        for _ in range(math.ceil(len(batches) / runtime.world_size)):
            # In the last round, some processes may have no batch left.
            computed = None
            if own_batch := next(own, None):
                batch, canvases = own_batch
                computed = (batch, compute(batch, stack(canvases)))
            for batch, outputs in filter(None, runtime.gather_objects(computed)):
                advance(len(batch))
                yield batch, outputs
