"""One head for all of a model's sites, fitted on a frozen backbone's features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.auto.targets import WeightedTargets
from acclimate._adapt.context import Context
from acclimate._core.logistic import Examples, LinearLayer, logistic_regression
from acclimate._data.images import Images
from acclimate._frozen.profiling import own_space
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile
from acclimate._models.sample import as_stored
from acclimate._models.sites import Site, Status
from acclimate._models.top import Top
from acclimate._sites import replay

# Other features must follow a labelling closely to gain from it. The teacher's made it, so a stiffer fit on those
# smooths its mistakes away.
_PENALTY, _PENALTY_ON_TEACHER = 0.02, 0.08


@dataclass(frozen=True, eq=False)
class Backbone:
    """A frozen trunk as a context sees it.

    Attributes:
        model: Has the trunk, and a top of the shape that the new one is to have.
        spaces: The names under which a model may remember this trunk's features. The teacher's own trunk has two.
        features: Those of the context's rows. `read` gives those of other images.
    """

    context: Context
    model: Classifier
    spaces: tuple[str, ...]
    features: Tensor
    read: Callable[[Images], Tensor]

    @classmethod
    def of(cls, context: Context, model: Classifier) -> "Backbone":
        spaces = [own_space(model)]
        if context.teacher and context.teacher.is_shared_with(model, context.data.target):
            spaces.append(context.teacher.space)
        return cls(
            context, model, tuple(spaces), context.backbone_features(model), partial(context.workbench.features, model)
        )

    @classmethod
    def of_teacher(cls, context: Context) -> "Backbone":
        assert context.teacher
        features, classes = context.features(), len(context.student.classes)
        top = Top.from_linear(torch.zeros(classes, features.shape[1]), None)
        model = context.teacher.with_top(top, context.data.target, context.original.classifier)
        read = partial(context.teacher.features, student=context.original.classifier)
        return cls(context, model, (context.teacher.space, own_space(model)), features, read)

    @property
    def profile(self) -> Profile | None:
        """The source in this trunk's features."""
        return next(filter(None, map(self.context.memory.source.profile_in, self.spaces)), None)

    def space_at(self, site: Site) -> str:
        return max(self.spaces, key=lambda space: int(site.sample.has(space).sum()))

    @cached_property
    def source(self) -> Examples | None:
        """From the source's images or else its profile, if the source is to be kept and either is at hand."""
        context, images = self.context, self.context.data.source
        if not context.spec.keeps_source:
            return None
        if images:
            sample = images.subset(np.arange(min(len(images), replay.replayed_count(len(self.model.classes)))))
            return replay.source_examples(self.read(sample.images), torch.from_numpy(sample.labels).long(), len(images))
        return replay.drawn_source(self.profile, context.spec.seed) if self.profile else None

    @cached_property
    def earlier(self) -> dict[str, Examples]:
        """Each other site that the model remembers in this space, by its key."""
        classes = self.model.classes
        found = {
            site.key: replay.stored_examples(site, self.space_at(site), classes) for site in self.context.sites_to_keep
        }
        return {key: examples for key, examples in found.items() if examples}

    @property
    def replayed(self) -> list[Examples]:
        return [*filter(None, [self.source]), *self.earlier.values()]

    @property
    def kept_sites(self) -> frozenset[str]:
        """The keys of the other sites that a head on it goes on serving."""
        adapted = {
            site.key for site in self.context.sites_to_keep if site.status is not Status.SEEN and not site.is_source
        }
        return frozenset(adapted & self.earlier.keys() | ({self.context.memory.source.key} if self.source else set()))

    @property
    def lacks_source(self) -> bool:
        """Whether the source is to be kept, but nothing is known of it in this trunk's features."""
        return self.context.spec.keeps_source and self.source is None

    @property
    def guesses_source(self) -> bool:
        """Whether the original's head can then stand in for it."""
        record = self.context.original.record
        return (
            self.lacks_source
            and self.model is self.context.original.classifier
            and record.serves_source
            and not record.imitates
        )

    @property
    def _penalty(self) -> float:
        return _PENALTY_ON_TEACHER if self.context.teacher and self.context.teacher.space in self.spaces else _PENALTY

    def taught(self, weighted_targets: WeightedTargets) -> Classifier:
        """The model with a head that has learned this site's `weighted_targets`, and every other site."""
        context, top = self.context, self.model.top.cpu().eval()
        here = weighted_targets.on(as_stored(self.features))
        here = here.where(here.targets >= 0)
        parts = [here, *self.earlier.values()]
        if self.source:
            parts.append(replay.no_heavier_than(self.source, parts, len(self.model.classes)))
        elif self.profile:
            parts.append(replay.moved_source(self.profile, here, context.spec.seed))
        examples = Examples.joined(parts)
        examples = examples.where(examples.targets >= 0)
        examples, anchor = replace(examples, features=top.layer_inputs(examples.features)), None
        if self.guesses_source:
            anchor = replay.at_usual_confidence(LinearLayer(*top.as_layer()), examples.features)
            guessed = replay.guessed_source(anchor, top.likely_centre(examples.features), examples, context.spec.seed)
            examples = Examples.joined([examples, guessed])
        layer = logistic_regression(
            examples, len(self.model.classes), self._penalty, anchor, self.model.trunk.architecture.head_bias
        )
        # Processes must agree to the bit, and their sums may be ordered differently.
        return self.model.with_top(top.with_layer(*context.workbench.runtime.from_first(tuple(layer))))

    def logits(self, model: Classifier) -> Tensor:
        """For the context's rows, of a model on this trunk."""
        return model.logits_from(self.features)
