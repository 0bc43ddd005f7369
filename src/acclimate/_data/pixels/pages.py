"""The choice among the pages of a stack."""

from collections.abc import Callable
from functools import reduce

import numpy as np

from acclimate._data.pixels.samples import Samples, UnreadableImageError


def of_pages(
    read: Callable[[int], np.ndarray], count: int, page: int | str | None, brighter: np.ufunc = np.fmax
) -> Samples:
    """Choose among the `count` pages of a stack.

    `read` gives a page as H x W x bands. `page` counts from 1, or is "max" for a maximum intensity projection.
    """
    if count == 1 or page == 1:
        return Samples(read(0))
    if page is None:
        doubt = "are stacks. Reading the first page; to choose, pass --page N, or --page max to project them."
        return Samples(read(0), doubt=doubt)
    if isinstance(page, str):
        return Samples(reduce(brighter, map(read, range(count))), choice="every page")
    if page > count:
        raise UnreadableImageError(f"it has {count} pages, so no page {page}; pass another --page")
    return Samples(read(page - 1), choice=f"page {page}")
