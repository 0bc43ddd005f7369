"""What the steps of `auto` that run networks are given."""

from dataclasses import dataclass, replace

from acclimate._auto.plan import AutoPlan
from acclimate._auto.teacher import Teacher
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier


@dataclass(frozen=True)
class Job:
    """`model` is the one that is asked for its opinions."""

    bench: Workbench
    model: Classifier
    data: Data
    plan: AutoPlan
    teacher: Teacher | None

    def fit(self, name: str, plan: Plan, start: Classifier, with_labels: bool = False) -> Fitted | None:
        """None if the run diverged."""
        try:
            return fit_target(
                self.bench, start, self.data if with_labels else replace(self.data, labelled=None), plan, name
            )
        except StoppedError:
            return None
