"""What the steps of `auto` that run networks are given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from acclimate._auto.black_box import BlackBox
from acclimate._auto.namer import Namer
from acclimate._auto.plan import AutoPlan
from acclimate._auto.recall import Recalled
from acclimate._auto.teacher import Teacher
from acclimate._data.images import Images
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.profile import Profile
from acclimate._models.sites import Site


@dataclass(frozen=True)
class Job:
    """`model` is the one that is trained from. The model's opinion is that of the `original`, unless one is `asked`.

    The job's rows are the target's images, and then those that are `recalled`.

    Attributes:
        source: The site of the training images, with their profiles.
        site: The target's site, as the given model remembers it.
        earlier: The other sites whose stored images the student must go on knowing.
        may_change_trunk: Whether the user asked for that, or no other site would be lost by it.
        is_given_adapted: Whether the model that comes back if nothing is adopted is another than the original.
        has_new_labels: Whether the site has labels that the given model does not know.
        recalled: Earlier images of the same site.
        bulk: The hashes of the images that the user picked out to label, and was not asked about.
        checkpoint_ending: Sets the checkpoints of this model and these images apart from the run's others.
    """

    workbench: Workbench
    model: Classifier
    original: Original
    data: Data
    plan: AutoPlan
    source: Site
    site: Site
    teacher: Teacher | None = None
    namer: Namer | None = None
    profile: Profile | None = None
    descriptions: Mapping[str, str] = field(default_factory=dict)
    earlier: Sequence[Site] = ()
    may_change_trunk: bool = False
    is_given_adapted: bool = False
    has_new_labels: bool = False
    checkpoint_ending: str = ""
    asked: BlackBox | None = None
    recalled: Recalled | None = None
    bulk: frozenset[bytes] = frozenset()

    @property
    def voter(self) -> Classifier:
        return self.original.classifier

    @property
    def was_adapted_here(self) -> bool:
        return self.site.is_served and not self.site.is_source

    @property
    def hashes(self) -> list[bytes]:
        return [*self.data.target.hashes, *(self.recalled.sample.hashes if self.recalled else ())]

    def stored_opinion(self, name: str, classes: int) -> Tensor:
        """What the site remembers of an opinion, for each row. It is NaN where that is nothing."""
        sample, found = self.site.sample, torch.full((len(self), classes), torch.nan)
        if name in sample.opinions:
            rows = torch.tensor([sample.rows.get(key, -1) for key in self.hashes])
            found[rows >= 0] = sample.opinions[name][rows[rows >= 0]].float()
        return found

    def __len__(self) -> int:
        return len(self.data.target) + len(self.recalled or ())

    def on(self, images: Images) -> "Job":
        return replace(self, data=replace(self.data, target=images))

    def subset(self, rows: Tensor) -> "Job":
        count = len(self.data.target)
        job = self.on(self.data.target.subset(rows[rows < count].numpy()))
        return replace(job, recalled=self.recalled and self.recalled.subset(rows[rows >= count] - count))

    def features(self) -> Tensor:
        """The teacher's, or with none the original model's."""
        if self.teacher is None:
            return self.trunk_features(self.voter)
        seen = self.teacher.features(self.data.target, self.voter)
        return torch.cat([seen, self.recalled.in_space(self.teacher.space)]) if self.recalled else seen

    def trunk_features(self, model: Classifier) -> Tensor:
        seen = self.workbench.features(model, self.data.target)
        return torch.cat([seen, self.recalled.in_trunk(self.workbench, model)]) if self.recalled else seen

    def logits(self, model: Classifier) -> Tensor:
        return self._with_recalled(self.workbench.survey(model, self.data.target, with_features=False).logits, model)

    def _with_recalled(self, logits: Tensor, model: Classifier) -> Tensor:
        if not self.recalled:
            return logits.cpu()
        return torch.cat([logits.cpu(), model.logits_from(self.recalled.in_trunk(self.workbench, model))])

    def fit(self, name: str, plan: Plan, start: Classifier) -> Fitted | None:
        """None if the run diverged. Labels reach a run only through what it is taught.

        A trunk that is tuned needs pixels, so then only the target's images are trained on.
        """
        extra = self.recalled.in_trunk(self.workbench, start) if self.recalled and plan.tune == "head" else None
        data = replace(self.data, labelled=None, extra=extra)
        try:
            fitted = fit_target(self.workbench, start, data, plan, name + self.checkpoint_ending)
        except StoppedError:
            return None
        logits = self._with_recalled(fitted.after.logits, fitted.classifier)
        return replace(fitted, after=replace(fitted.after, logits=logits))
