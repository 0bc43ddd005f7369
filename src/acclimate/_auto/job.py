"""What the steps of `auto` that run networks are given."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from acclimate._auto.asked import Asked
from acclimate._auto.namer import Namer
from acclimate._auto.old_site import OldSite
from acclimate._auto.plan import AutoPlan
from acclimate._auto.teacher import Teacher
from acclimate._data.images import Images
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile


@dataclass(frozen=True)
class Job:
    """`model` is the one that is trained from. It gives the model's opinion too, unless another is `asked`.

    Attributes:
        held_out_error: The model's error on source images that it was not trained on, if that is known.
        old_site: With --keep-source, what the student must go on knowing.
        checkpoint_ending: Sets the checkpoints of this model and these images apart from the run's others.
    """

    bench: Workbench
    model: Classifier
    data: Data
    plan: AutoPlan
    teacher: Teacher | None = None
    namer: Namer | None = None
    profile: Profile | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    held_out_error: float | None = None
    old_site: OldSite | None = None
    checkpoint_ending: str = ""
    asked: Asked | None = None

    def on(self, images: Images) -> "Job":
        return replace(self, data=replace(self.data, target=images))

    def features(self, images: Images) -> Tensor:
        """The teacher's, or with none the model's own."""
        return self.teacher.features(images, self.model) if self.teacher else self.bench.features(self.model, images)

    def fit(self, name: str, plan: Plan, start: Classifier, extra: Tensor | None = None) -> Fitted | None:
        """None if the run diverged. Labels reach a run only through what it is taught."""
        data = replace(self.data, labelled=None, extra=extra)
        try:
            return fit_target(self.bench, start, data, plan, name + self.checkpoint_ending)
        except StoppedError:
            return None
