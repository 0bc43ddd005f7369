"""The `Adaptation` that every strategy returns: its models, and the evidence for them."""

from dataclasses import dataclass, field, replace

import numpy as np

from acclimate._engine.component import Batch
from acclimate._fitting.fit import Data
from acclimate._fitting.recipes import Settings
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, SearchResult, StoredEvidence, TeacherResult, Tried


@dataclass(frozen=True)
class Estimates:
    """What `auto` expects of its models, mostly without labels. A `Result` has the same fields, and explains them."""

    accuracies: dict[str, float] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    recalls: dict[str, dict[str, float]] = field(default_factory=dict)
    expected: np.ndarray | None = None
    unknown: np.ndarray | None = None
    held_out_rows: np.ndarray | None = None


@dataclass(frozen=True)
class TeacherModel:
    """A head on the teacher. `kept_sites` has the keys of the earlier sites that it was fitted to as well."""

    classifier: Classifier
    kept_sites: frozenset[str]
    result: TeacherResult


@dataclass(frozen=True)
class Adaptation:
    """What a strategy has made.

    Attributes:
        model: The one to hand over. It is the given one if nothing was adopted.
        before: The given model's outputs for the target. `after` has those of `model`.
        data: What was learned from.
        chosen: The name of the candidate that `model` is.
        outcome: ADOPT, KEEP or UNSURE. For `auto` it may differ from `Decision.outcome`, which judges no student.
        best_guess: The adapted model, where it was not adopted.
        kept_sites: The keys of the earlier sites that the adapted model was fitted to as well.
        to_store: Images of the site, with the opinions of them that cannot be had again, and their training targets.
        is_trusted: Whether nothing casts doubt on those targets.
        settings: Those that were settled only during the run.
        evidence: The arrays that the decision was made from.
        history: The losses of each epoch of the last training run. `trace` and `tables` are a named method's.
    """

    model: Classifier
    before: Batch
    after: Batch
    data: Data
    chosen: str
    candidates: list[Tried]
    outcome: str = ADOPT
    unreliable: bool = False
    reasons: list[Reason] = field(default_factory=list)
    best_guess: Classifier | None = None
    teacher_model: TeacherModel | None = None
    kept_sites: frozenset[str] = frozenset()
    to_store: Sample | None = None
    is_trusted: bool = False
    estimates: Estimates = field(default_factory=Estimates)
    find: SearchResult | None = None
    settings: Settings = field(default_factory=dict)
    evidence: StoredEvidence = field(default_factory=StoredEvidence)
    history: list[dict[str, float]] = field(default_factory=list)
    trace: np.ndarray | None = None
    tables: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_model_changed(self) -> bool:
        """Whether `model` was fitted to this site. A new threshold counts, and only a new `(unknown)` does not."""
        return self.chosen != UNCHANGED or self.find is not None

    def not_adopted(self, given: Classifier) -> "Adaptation":
        """The same as the `given` model is to remember it. A labelling that would have changed it is only a guess."""
        outcome = UNSURE if self.outcome == ADOPT else self.outcome
        is_trusted = self.is_trusted and outcome == KEEP
        return replace(
            self, model=given, best_guess=None, find=None, chosen=UNCHANGED, outcome=outcome, is_trusted=is_trusted
        )
