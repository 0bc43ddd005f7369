"""What a search considers, and what it returns."""

from dataclasses import dataclass, field

from torch import Tensor

from acclimate._data.images import Images
from acclimate._engine.component import Batch
from acclimate._fitting.fit import Fitted
from acclimate._models.classifier import Classifier

UNCHANGED = "unchanged"


@dataclass
class Candidate:
    """One set of predictions for the images that were searched on. Only some have a model yet."""

    name: str
    description: str
    predicted: Tensor
    score: float
    changed: int
    labelled_right: int | None = None
    assumes_shares: bool = False
    # The model with new BatchNorm statistics, if that is where these predictions started from.
    restarted_from: Classifier | None = None
    fitted: Fitted | None = None
    outcome: str = ""


@dataclass
class Selection:
    """`before` and `after` cover the whole target; the candidates cover `searched`."""

    classifier: Classifier
    before: Batch
    after: Batch
    searched: Images
    candidates: list[Candidate]
    chosen: Candidate
    notes: list[str] = field(default_factory=list)
