"""How a model will do on later images, going by images that it was not taught."""

from dataclasses import dataclass

from torch import Tensor

from acclimate._auto.core.deciding import Decision
from acclimate._auto.core.estimating import Estimate
from acclimate._auto.teaching.calibration import calibrating_factor


@dataclass(frozen=True)
class Forecast:
    """`predicted` has the classes of the pool's `rows`, and `factor` scales the logits to the estimated accuracy."""

    predicted: Tensor
    rows: Tensor
    accuracy: Estimate
    factor: float

    @classmethod
    def of(cls, logits: Tensor, rows: Tensor, decision: Decision) -> "Forecast":
        """`logits` are those of `rows`."""
        accuracy = decision.estimate(logits.argmax(1), rows)
        return cls(logits.argmax(1), rows, accuracy, calibrating_factor(logits, accuracy.value))
