"""A feature space: spreading predictions between images that look alike, and judging a labelling without labels."""

from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor
from torch.nn import functional

from acclimate._core.config import CONFIG, Config
from acclimate._core.logits import debiased
from acclimate._engine.neighbours import all_nearest

_WHITENED_WIDTH = 256
_SHARPNESS = 2.0
_NOISE = 0.3


class NeighbourGraph:
    """A symmetrised, degree-normalised nearest-neighbour graph, whose weights are the cube of the cosine."""

    def __init__(self, unit: Tensor, k: int) -> None:
        similarity, self.neighbours = all_nearest(unit, k)
        count, found = self.neighbours.shape
        edges = np.repeat(np.arange(count), found), self.neighbours.flatten().numpy()
        weights = sparse.csr_array((similarity.clamp_min(0).pow(3).flatten().numpy(), edges), (count, count))
        weights = (weights + weights.T) / 2
        scale = sparse.diags_array((weights.sum(1) + 1e-6) ** -0.5)
        self._weights = (scale @ weights @ scale).tocsr()

    def mean_of_neighbours(self, rows: Tensor) -> Tensor:
        return torch.from_numpy(self._weights @ rows.numpy()).float()

    def spread(self, start: Tensor, share: float = 0.9, rounds: int = 30) -> Tensor:
        """Label spreading: repeat `q ← share · W q + (1 − share) · start`."""
        beliefs = own = start.numpy()
        for _ in range(rounds):
            beliefs = share * (self._weights @ beliefs) + (1 - share) * own
        return functional.normalize(torch.from_numpy(beliefs).float(), p=1)


class Space:
    """The rows' features, in the forms that say which images look alike.

    `plain`, `centred`, `whitened` and `smoothed` each have rows of unit length.
    """

    def __init__(self, features: Tensor, config: Config = CONFIG) -> None:
        self.config = config
        self.features = features = features.float().cpu()
        self.plain = functional.normalize(features)
        self.centred = functional.normalize(features - features.mean(0))

    @cached_property
    def whitened(self) -> Tensor:
        """The features with the largest directions damped, since those hold style and background as much as class."""
        centred = self.centred - self.centred.mean(0)
        if len(centred) < centred.shape[1]:
            variances, directions = torch.linalg.eigh(centred @ centred.T)
            scores = directions * variances.clamp_min(0).sqrt()
        else:
            variances, directions = torch.linalg.eigh(centred.T @ centred)
            scores = centred @ directions
        # Whitening as many directions as there are images would make all images equally far apart.
        width = max(2, min(_WHITENED_WIDTH, len(centred) // 3))
        floor = 1e-4 * float(variances[-1]) + 1e-12
        damping = variances[-width:].clamp_min(floor) ** -self.config.whitening_power
        return functional.normalize(scores[:, -width:] * damping)

    @cached_property
    def wide_graph(self) -> NeighbourGraph:
        """The ten nearest neighbours in the centred features, which no tuned constant shapes."""
        return NeighbourGraph(self.centred, 10)

    @cached_property
    def graph(self) -> NeighbourGraph:
        """The nearest neighbours in the whitened features, over which labels are spread."""
        return NeighbourGraph(self.whitened, self.config.neighbours)

    @cached_property
    def smoothed(self) -> Tensor:
        """Each image moved halfway to its neighbours, so that it is nearer to the rest of its group."""
        return functional.normalize(self.centred + self.graph.mean_of_neighbours(self.centred))

    @cached_property
    def _ridge(self) -> tuple[Tensor, Tensor]:
        """What ridge regression needs that no target changes: X (XᵀX + I)⁻¹, and each row's leverage."""
        unit = self.centred
        if len(unit) < unit.shape[1]:
            solved = torch.linalg.solve(unit @ unit.T + torch.eye(len(unit)), unit)
        else:
            solved = torch.linalg.solve(unit.T @ unit + torch.eye(unit.shape[1]), unit.T).T
        return solved, (solved * unit).sum(1, keepdim=True)

    def leave_one_out_ridge(self, targets: Tensor) -> Tensor:
        """What a ridge regression on all the other rows predicts for each row, in closed form."""
        solved, leverage = self._ridge
        deviations = targets - targets.mean(0)
        fitted = solved @ (self.centred.T @ deviations)
        return (fitted - leverage * deviations) / (1 - leverage) + targets.mean(0)

    def averaged(self, values: Tensor) -> Tensor:
        """The mean over each image and its ten neighbours."""
        neighbours = self.wide_graph.neighbours
        return (values + values[neighbours].sum(1)) / (1 + neighbours.shape[1])

    def disagreement(self, predicted: Tensor) -> float:
        """How often an image and its three nearest neighbours are predicted differently, smoothed for small sets."""
        differs = predicted[self.wide_graph.neighbours[:, :3]] != predicted[:, None]
        return float(differs.sum()) / max(1, differs.numel()) + 2 / len(predicted)

    def silhouette(self, predicted: Tensor) -> float:
        """How much closer the images of a class are to each other than to the next class."""
        return silhouette(self.centred, predicted)


def kernel_ridge(known: Tensor, values: Tensor, wanted: Tensor) -> Tensor:
    """Kernel ridge regression from unit vectors to `values`, with the kernel exp(s · (cosine − 1))."""
    mean = values.mean(0)
    gram = torch.exp(_SHARPNESS * (known @ known.T - 1))
    weights = torch.linalg.solve(gram + _NOISE * torch.eye(len(known)), values - mean)
    return torch.exp(_SHARPNESS * (wanted @ known.T - 1)) @ weights + mean


def translated(features: Tensor, pairs_here: Tensor, pairs_there: Tensor) -> Tensor:
    """Map features into another network's space, by regression on images that both networks have seen."""
    mean = pairs_here.float().mean(0)
    known = functional.normalize(pairs_here.float() - mean)
    wanted = functional.normalize(features.float() - mean)
    return kernel_ridge(known, pairs_there.float(), wanted)


def agreement(first: Tensor, second: Tensor) -> float:
    """How often two sets of scores favour the same class."""
    return float((first.argmax(1) == second.argmax(1)).float().mean())


def kappa(first: Tensor, second: Tensor) -> float:
    """Cohen's kappa: agreement on a scale from chance at 0 to perfect at 1."""
    shares = [torch.bincount(scores.argmax(1), minlength=scores.shape[1]) / len(scores) for scores in (first, second)]
    chance = float(shares[0] @ shares[1])
    return (agreement(first, second) - chance) / max(1 - chance, 1e-6)


def correlation(first: Tensor, second: Tensor) -> float:
    """Whether two sets of scores rise and fall together over the images. No bias towards a class affects it."""
    return float(functional.cosine_similarity(debiased(first).flatten(), debiased(second).flatten(), dim=0))


def silhouette(unit: Tensor, labels: Tensor) -> float:
    """The mean cosine silhouette. Mean distances come from class sums, so the cost is linear in the images."""
    classes, labels, sizes = labels.unique(return_inverse=True, return_counts=True)
    if len(classes) < 2:
        return 0.0
    totals = unit @ unit.new_zeros(len(classes), unit.shape[1]).index_add_(0, labels, unit).T
    own_total = totals.gather(1, labels[:, None])[:, 0] - unit.square().sum(1)
    within = 1 - own_total / (sizes[labels] - 1).clamp_min(1)
    between = (1 - totals / sizes).scatter_(1, labels[:, None], torch.inf).min(1).values
    widths = (between - within) / torch.maximum(within, between).clamp_min(1e-6)
    return float(widths.masked_fill(sizes[labels] == 1, 0).mean())
