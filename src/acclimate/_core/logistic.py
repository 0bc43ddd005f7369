"""Weighted multinomial logistic regression: the one convex fit behind every head that `auto` makes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

# The bias reads a constant input. It is large, so that the penalty hardly holds the bias back.
_BIAS_INPUT = 10.0
_MOST_ITERATIONS = 200
# So many logits are held at a time.
_MOST_LOGITS = 2**24
# The sample weight of a labelled image, beside the 1 of one that is sure but has no label.
LABEL_WEIGHT = 4.0


class LinearLayer(NamedTuple):
    weight: Tensor
    bias: Tensor

    def __call__(self, inputs: Tensor) -> Tensor:
        return inputs @ self.weight.T + self.bias


@dataclass(frozen=True)
class Examples:
    """Rows to train on. A weight of 1 is that of one image whose class is sure."""

    features: Tensor
    targets: Tensor
    weights: Tensor

    def __len__(self) -> int:
        return len(self.targets)

    def where(self, is_kept: Tensor) -> "Examples":
        return Examples(self.features[is_kept], self.targets[is_kept], self.weights[is_kept])

    @classmethod
    def joined(cls, parts: Iterable["Examples"]) -> "Examples":
        columns = zip(*((part.features, part.targets, part.weights) for part in parts), strict=True)
        return cls(*map(torch.cat, columns))


def logistic_regression(
    examples: Examples, classes: int, strength: float, anchor: LinearLayer | None = None, has_bias: bool = True
) -> LinearLayer:
    """The layer with the least weighted cross-entropy and L2 penalty, found by L-BFGS.

    The features are scaled, and the loss is summed over the images. The penalty is `strength` times the number of
    features, so that giving each of them twice would change nothing.

    With an `anchor`, the penalty is on the distance from that layer (L2-SP, Li et al., 2018), and not from zero.
    """
    from scipy.optimize import minimize
    from threadpoolctl import threadpool_limits

    total = float(examples.weights.sum())
    penalty = strength * examples.features.shape[1] / total
    shares = (examples.weights / total)[:, None]
    mean = (shares * examples.features).sum(0) if has_bias else torch.zeros(examples.features.shape[1])
    # One scale for all the features, since scaling each would amplify those that hardly vary.
    scale = float((shares * (examples.features - mean).square()).sum(0).mean().sqrt()) or 1.0
    inputs = functional.pad((examples.features - mean) / scale, (0, 1), value=_BIAS_INPUT if has_bias else 0.0)
    start = torch.zeros(classes, inputs.shape[1])
    if anchor:
        start = torch.column_stack([anchor.weight * scale, anchor(mean) / _BIAS_INPUT])

    step = max(1, _MOST_LOGITS // classes)
    batches = list(zip(inputs.split(step), examples.targets[:, None].split(step), shares.split(step), strict=True))

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = torch.from_numpy(flat).float().view_as(start)
        weight = start + change
        loss = penalty / 2 * float(change.square().sum())
        gradient = penalty * change
        for rows, targets, row_shares in batches:
            log_probabilities = (rows @ weight.T).log_softmax(1)
            loss -= float((row_shares * log_probabilities.gather(1, targets)).sum())
            gradient += (row_shares * log_probabilities.exp()).scatter_add(1, targets, -row_shares).T @ rows
        return loss, gradient.flatten().double().numpy()

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6, "gtol": 1e-4}
    # The solver's own threads would take the cores from torch's, which do the work.
    with threadpool_limits(1, "blas"):
        found = minimize(loss_and_gradient, np.zeros(start.numel()), jac=True, method="L-BFGS-B", options=options)
    solution = start + torch.from_numpy(found.x).float().view_as(start)
    weight = solution[:, :-1] / scale
    return LinearLayer(weight, _BIAS_INPUT * solution[:, -1] - weight @ mean)
