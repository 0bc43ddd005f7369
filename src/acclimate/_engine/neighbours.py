"""Nearest neighbours by cosine similarity: exact for small sets, and through an inverted-file index for large ones."""

import math

import torch
from torch import Tensor
from torch.nn import functional

EXACT_LIMIT = 10_000
_QUERY_ROWS = 256
_SHORTLIST = 24
_INDEX_DIMENSIONS = 64
_PCA_ROWS = 20_000
_INDEX_PROBES = 6
_INDEX_ROUNDS = 5
_POINTS_PER_CELL = 40


def nearest(unit: Tensor, index: Tensor, k: int, shortlist: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The similarities and indices of the `k` nearest other rows to each of `index`; fewer, if there are fewer.

    `unit` has rows of length one. With a `shortlist`, only each row's candidates in it are ranked.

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
    shortlist = None
    if len(unit) > EXACT_LIMIT:
        shortlist = make_shortlist(unit, _shortlist_length(k, len(unit)))
    return nearest(unit, torch.arange(len(unit), device=unit.device), k, shortlist)


def _shortlist_length(k: int, count: int) -> int:
    return min(max(_SHORTLIST, 2 * k), count - 1)


def empty_shortlist(k: int, count: int) -> Tensor | None:
    """A buffer for `make_shortlist`'s result, or None where the rows are few enough to be searched exactly."""
    if count <= EXACT_LIMIT:
        return None
    return torch.zeros(count, _shortlist_length(k, count), dtype=torch.int32)


def make_shortlist(unit: Tensor, length: int) -> Tensor:
    """`length` likely neighbours of every row, from an inverted index over the leading principal components.

    It is plain torch, since a search library brings a second OpenMP runtime, which aborts the process on macOS.
    """
    count = len(unit)
    points = _principal_components(unit)
    cells = min(int(4 * math.sqrt(count)), max(1, count // _POINTS_PER_CELL))
    centres = _cell_centres(points, cells)
    # A row is a member of its nearest cell, and searches in its nearest few.
    probed = _closest(points, centres, _INDEX_PROBES)[1]
    members_by_cell = _by_cell(probed[:, :1], len(centres))
    queries_by_cell = _by_cell(probed, len(centres))

    # Where the cells hold too few, other rows fill the gaps, and lose to any real neighbour when ranked.
    own = torch.arange(count)[:, None]
    found = (own + 1 + torch.arange(length)) % count
    scores = torch.full(found.shape, -torch.inf)
    for members, queries in zip(members_by_cell, queries_by_cell, strict=True):
        if len(members) and len(queries):
            new_scores, places = _closest(points[queries], points[members], length + 1)
            candidates = members[places]
            new_scores.masked_fill_(candidates == queries[:, None], -torch.inf)
            scores[queries], kept = torch.cat([scores[queries], new_scores], 1).topk(length, sorted=False)
            found[queries] = torch.cat([found[queries], candidates], 1).gather(1, kept)
    # No row is its own neighbour.
    return torch.where(found == own, (own - 1) % count, found).int().to(unit.device)


def _principal_components(unit: Tensor) -> Tensor:
    sample = unit[:: max(1, len(unit) // _PCA_ROWS)].cpu()
    covariance = sample.T.cov().reshape(unit.shape[1], -1)
    basis = torch.linalg.eigh(covariance).eigenvectors[:, -_INDEX_DIMENSIONS:]
    return (unit @ basis.to(unit.device)).cpu()


def _closest(queries: Tensor, points: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The `k` nearest points to each query, with a score that falls as the Euclidean distance rises."""
    offsets = -points.square().sum(1) / 2
    k = min(k, len(points))
    blocks = [torch.addmm(offsets, block, points.T).topk(k) for block in queries.split(4 * _QUERY_ROWS)]
    return torch.cat([block.values for block in blocks]), torch.cat([block.indices for block in blocks])


def _cell_centres(points: Tensor, cells: int) -> Tensor:
    """A few rounds of k-means on a sample."""
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    sample = points[order[: _POINTS_PER_CELL * cells]]
    centres = sample[:cells]
    for _ in range(_INDEX_ROUNDS):
        cell = _closest(sample, centres, 1)[1].expand_as(sample)
        centres = centres.scatter_reduce(0, cell, sample, "mean", include_self=False)
    return centres


def _by_cell(cells: Tensor, count: int) -> tuple[Tensor, ...]:
    """For each cell, the rows that name it."""
    rows = cells.flatten().argsort(stable=True) // cells.shape[1]
    return rows.split(torch.bincount(cells.flatten(), minlength=count).tolist())
