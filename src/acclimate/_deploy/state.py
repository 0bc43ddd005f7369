"""What `deployment.json` holds: the models that have served, the latest run, and whose turn it is."""

from typing import Literal, Self

from acclimate._deployment_layout import RUN_PREFIX
from acclimate._records import Stored

_MOST_PROMOTIONS = 1000
# How a model came into service: by `deploy`, by the owner's answers, by `history --back-to`, or by `threshold`, as the
# same model with a new threshold for review.
How = Literal["deployed", "confirmed", "rolled-back", "threshold"]


class Promotion(Stored):
    """One model's going into service. `site` is where it was confirmed, and `precision` that of its ONNX file."""

    id: str
    date: str
    how: How
    site: str | None = None
    precision: str


class State(Stored):
    """A deployment's record. It has one candidate at a time, so sites that need one take turns.

    Attributes:
        promotions: The oldest first. The last is in service.
        runs: How many runs it has made. The latest counts only while `has_run`, which a new model from outside ends.
        queue: The sites that need a candidate, the first to ask first. One that has no name is "".
        passed: Those of them that have let another go first since the latest run.
    """

    format_version: int = 1
    promotions: tuple[Promotion, ...] = ()
    runs: int = 0
    has_run: bool = False
    queue: tuple[str, ...] = ()
    passed: tuple[str, ...] = ()

    @property
    def run_name(self) -> str | None:
        return f"{RUN_PREFIX}{self.runs}" if self.has_run else None

    @property
    def origin_id(self) -> str:
        """The ID that the model in service had before it was given any threshold here."""
        return next((step for step in reversed(self.promotions) if step.how != "threshold"), self.promotions[0]).id

    def after(self, promotion: Promotion) -> Self:
        promotions = (*self.promotions, promotion)
        # The first stays, since it is the model to go back to if all else fails.
        kept = promotions[:1] + promotions[1:][1 - _MOST_PROMOTIONS :]
        has_run = self.has_run and promotion.how in ("confirmed", "threshold")
        return self.model_copy(update={"promotions": kept, "has_run": has_run})

    def with_queued(self, site: str) -> Self:
        return self.model_copy(update={"queue": tuple(dict.fromkeys([*self.queue, site]))})

    def without_queued(self, site: str) -> Self:
        return self.model_copy(update={"queue": tuple(name for name in self.queue if name != site)})

    def must_pass(self, site: str) -> bool:
        """Whether another site asked first. A site passes only once, since that other may never come back."""
        return bool(self.queue) and self.queue[0] != site and site not in self.passed

    def with_passed(self, site: str) -> Self:
        return self.with_queued(site).model_copy(update={"passed": (*self.passed, site)})

    def with_run(self, site: str) -> Self:
        """After a new run at this site. The sites before it in the queue have missed their turn."""
        behind = self.queue[self.queue.index(site) + 1 :] if site in self.queue else self.queue
        return self.model_copy(update={"runs": self.runs + 1, "has_run": True, "queue": behind, "passed": ()})
