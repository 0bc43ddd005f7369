"""Cosine neighbour search, and the bank that the neighbour methods search in."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._engine.component import Batch

EXACT_LIMIT = 10_000
_QUERY_ROWS = 256
_SHORTLIST = 24
_INDEX_DIMENSIONS = 64
_INDEX_PROBES = 6


def nearest(unit: Tensor, index: Tensor, k: int, shortlist: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The similarities and indices of the `k` nearest other rows to each of `index`; fewer, if there are fewer.

    A row is excluded by its index, so a copy of an image is still its neighbour. Queries go in blocks, so memory
    grows with the number of rows and not with its square.
    """
    k = min(k, len(unit) - 1)
    values = unit.new_empty(len(index), k)
    found = index.new_empty(len(index), k)
    for start in range(0, len(index), _QUERY_ROWS):
        block = slice(start, start + _QUERY_ROWS)
        rows = index[block]
        if shortlist is None:
            similarity = (unit[rows] @ unit.T).scatter_(1, rows[:, None], -torch.inf)
            values[block], found[block] = similarity.topk(k)
        else:
            candidates = shortlist[rows].long()
            vectors = unit.index_select(0, candidates.flatten()).view(*candidates.shape, -1)
            values[block], places = (unit[rows, None] @ vectors.mT)[:, 0].topk(k)
            found[block] = candidates.gather(1, places)
    return values, found


def all_nearest(features: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Every row's neighbours: exact up to EXACT_LIMIT rows, and approximate above."""
    unit = functional.normalize(features)
    shortlist = make_shortlist(unit, _shortlist_length(k, len(unit))) if len(unit) > EXACT_LIMIT else None
    return nearest(unit, torch.arange(len(unit), device=unit.device), k, shortlist)


def _shortlist_length(k: int, count: int) -> int:
    return min(max(_SHORTLIST, 2 * k), count - 1)


def make_shortlist(unit: Tensor, length: int) -> Tensor:
    """Likely neighbours of every row, from a FAISS inverted index over the leading principal components."""
    import faiss

    count = len(unit)
    sample = unit[:: max(1, count // 20_000)].cpu()
    basis = torch.linalg.eigh(sample.T.cov().reshape(unit.shape[1], -1)).eigenvectors[:, -_INDEX_DIMENSIONS:]
    reduced = (unit @ basis.to(unit.device)).cpu().contiguous().numpy()
    index: Any = faiss.index_factory(reduced.shape[1], f"IVF{min(int(4 * math.sqrt(count)), max(1, count // 40))},Flat")
    index.cp.niter, index.cp.max_points_per_centroid, index.nprobe = 5, 40, _INDEX_PROBES
    index.train(reduced)
    index.add(reduced)
    found = torch.from_numpy(index.search(reduced, length + 1)[1])
    rows = torch.arange(count)[:, None]
    unusable = (found == rows) | (found < 0)
    # Where the index found too few, other rows fill the gaps, and lose to any real neighbour when ranked.
    found = torch.where(unusable, (rows + 1 + torch.arange(length + 1) % (count - 1)) % count, found)
    return found.gather(1, unusable.byte().argsort(dim=1, stable=True)[:, :length]).int().to(unit.device)


class Bank(nn.Module):
    """Each target image's latest normalised feature and prediction.

    Above EXACT_LIMIT images, a search ranks only a shortlist, which `refresh` draws up anew each epoch.
    """

    features: Tensor
    scores: Tensor
    shortlist: Tensor | None

    def __init__(self, images: int, width: int, classes: int, k: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(images, width))
        self.register_buffer("scores", torch.zeros(images, classes))
        shortlist = (
            torch.zeros(images, _shortlist_length(k, images), dtype=torch.int32) if images > EXACT_LIMIT else None
        )
        self.register_buffer("shortlist", shortlist)

    @torch.no_grad()
    def write(self, batch: Batch) -> None:
        self.features[batch.index] = functional.normalize(batch.features)
        self.scores[batch.index] = batch.logits.softmax(1)

    def refresh(self) -> None:
        if self.shortlist is not None:
            self.shortlist.copy_(make_shortlist(self.features, self.shortlist.shape[1]))

    def neighbours(self, index: Tensor, k: int) -> Tensor:
        """Indices, with one more dimension than `index` has."""
        found = nearest(self.features, index.flatten(), k, self.shortlist)[1]
        return found.view(*index.shape, found.shape[1])
