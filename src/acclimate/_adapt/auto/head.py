"""One head for all of a model's sites, fitted to weighted pseudo-labels on a frozen backbone's features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from acclimate._adapt.context import Context
from acclimate._core.logistic import LABEL_WEIGHT, Examples, LinearLayer, logistic_regression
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
_PENALTY = 0.02
_PENALTY_ON_TEACHER = 0.08
# A class's images are weighted by its size to a power. Without labels a class may be rare only because the labelling
# is wrong, so the classes are only half evened out.
_POWER_WITH_LABELS = -1.0
_POWER_WITHOUT = -0.5
# Added to the size of each class.
_EXTRA_IMAGES = 4


@dataclass(frozen=True)
class WeightedTargets:
    """Each row's class and sample weight. A row that is held out has the weight zero."""

    classes: Tensor
    weights: Tensor

    @classmethod
    def of(cls, probabilities: Tensor, label_rows: Tensor, has_stated_shares: bool = False) -> "WeightedTargets":
        """From a labelling. A row weighs as much as its class is likely, and more if that class is rare.

        A labelled row weighs 4. A class of n rows has the factor `1 / √(n + 4)`, or `1 / (n + 4)` if there are labels,
        or none with only stated shares.
        """
        confidence, classes = probabilities.max(1)
        weights = confidence.index_fill(0, label_rows, LABEL_WEIGHT)
        if len(label_rows):
            power = _POWER_WITH_LABELS
        elif has_stated_shares:
            power = 0.0
        else:
            power = _POWER_WITHOUT
        # One class may be nearly all of a site. The student must still learn the others.
        sizes = torch.bincount(classes, minlength=probabilities.shape[1])
        balanced = weights * (sizes[classes] + _EXTRA_IMAGES) ** power
        return cls(classes, balanced * weights.sum() / balanced.sum())

    def without(self, is_held_out: Tensor) -> "WeightedTargets":
        return replace(self, weights=self.weights.masked_fill(is_held_out, 0))

    def on(self, features: Tensor) -> Examples:
        """The examples to train on, given each row's features."""
        return Examples(features, self.classes, self.weights).where(self.weights > 0)


@dataclass(frozen=True, eq=False)
class FrozenBackbone:
    """A backbone with all that a head on it learns from: the features of this site, the source and the other sites.

    Attributes:
        model: Has the backbone, and a head of the shape that the new one is to have.
        spaces: The names under which a model may remember this backbone's features. The teacher's own has two.
        features: Those of the context's rows. `read` gives those of other images.
    """

    context: Context
    model: Classifier
    spaces: tuple[str, ...]
    features: Tensor
    read: Callable[[Images], Tensor]

    @classmethod
    def of(cls, context: Context, model: Classifier) -> "FrozenBackbone":
        spaces = [own_space(model)]
        if context.teacher and context.teacher.is_shared_with(model, context.data.target):
            spaces.append(context.teacher.space)
        read = partial(context.workbench.features, model)
        return cls(context, model, tuple(spaces), context.backbone_features(model), read)

    @classmethod
    def of_teacher(cls, context: Context, with_patches: bool = False) -> "FrozenBackbone":
        """The teacher, with the extremes of its patches or without, under a linear head that is still blank."""
        teacher = context.teacher
        assert teacher
        target = context.data.target
        original = context.original.classifier
        space = teacher.patch_space(target, original) if with_patches else teacher.space
        read = partial(teacher.features_with_patches if with_patches else teacher.features, student=original)
        features = read(target)
        if context.stored:
            features = torch.cat([features, context.stored.in_or_mapped_to(space, read)])
        top = Top.from_linear(torch.zeros(len(context.start.classes), features.shape[1]), None)
        model = teacher.with_top(top, target, original, pools_patches=with_patches)
        spaces = (space,) if with_patches else (space, own_space(model))
        return cls(context, model, spaces, features, read)

    @property
    def pools_patches(self) -> bool:
        return self.model.trunk.architecture.pools_patches

    def fit_head(self, targets: WeightedTargets) -> Classifier:
        """The model with a new head: one logistic regression on this site's targets, and on every other site."""
        context = self.context
        top = self.model.top.cpu().eval()
        examples = self._examples(targets)
        examples = replace(examples, features=top.layer_inputs(examples.features))
        anchor = None
        if self.guesses_source:
            anchor = replay.at_usual_confidence(LinearLayer(*top.as_layer()), examples.features)
            guessed = replay.guessed_source(anchor, top.likely_centre(examples.features), examples, context.spec.seed)
            examples = Examples.joined([examples, guessed])
        has_bias = self.model.trunk.architecture.head_bias
        layer = logistic_regression(examples, len(self.model.classes), self._penalty, anchor, has_bias)
        # Processes must agree to the bit, and their sums may be ordered differently.
        weight, bias = context.workbench.runtime.from_first(tuple(layer))
        return self.model.with_top(top.with_layer(weight, bias))

    def _examples(self, targets: WeightedTargets) -> Examples:
        """Those of this site, the other sites and the source, without any that is of no known class."""
        here = targets.on(as_stored(self.features))
        here = here.where(here.targets >= 0)
        parts = [here, *self.other_sites.values()]
        if self.source:
            parts.append(replay.no_heavier_than(self.source, parts, len(self.model.classes)))
        elif self.profile:
            parts.append(replay.moved_source(self.profile, here, self.context.spec.seed))
        examples = Examples.joined(parts)
        return examples.where(examples.targets >= 0)

    @property
    def _penalty(self) -> float:
        teacher = self.context.teacher
        is_teacher = self.pools_patches or (teacher and teacher.space in self.spaces)
        return _PENALTY_ON_TEACHER if is_teacher else _PENALTY

    def logits(self, model: Classifier) -> Tensor:
        """The logits for the context's rows, of a model on this backbone."""
        return model.logits_from(self.features)

    @property
    def profile(self) -> Profile | None:
        """The source's statistics in this backbone's features."""
        for space in self.spaces:
            if profile := self.context.memory.source.profile_in(space):
                return profile
        return None

    def space_at(self, site: Site) -> str:
        """Of this backbone's names, the one under which the site has the most features."""
        return max(self.spaces, key=lambda space: int(site.sample.has(space).sum()))

    @cached_property
    def source(self) -> Examples | None:
        """The source's examples, from its images or else its profile, if it is to be kept and either is at hand."""
        spec = self.context.spec
        if not spec.keeps_source:
            return None
        if images := self.context.data.source:
            sample = images.subset(np.arange(min(len(images), replay.replayed_count(len(self.model.classes)))))
            return replay.source_examples(self.read(sample.images), torch.from_numpy(sample.labels).long(), len(images))
        return replay.drawn_source(self.profile, spec.seed) if self.profile else None

    @cached_property
    def other_sites(self) -> dict[str, Examples]:
        """The examples of each other site that the model remembers in these features, by its key."""
        found = {}
        for site in self.context.sites_to_keep:
            if examples := replay.stored_examples(site, self.space_at(site), self.model.classes):
                found[site.key] = examples
        return found

    @property
    def replayed(self) -> list[Examples]:
        """The examples of the source and of each other site."""
        return [*filter(None, [self.source]), *self.other_sites.values()]

    @property
    def kept_sites(self) -> frozenset[str]:
        """The keys of the other sites that a head on it goes on serving."""
        adapted = [site for site in self.context.sites_to_keep if site.status is not Status.SEEN and not site.is_source]
        kept = {site.key for site in adapted if site.key in self.other_sites}
        if self.source:
            kept.add(self.context.memory.source.key)
        return frozenset(kept)

    @property
    def lacks_source(self) -> bool:
        """Whether the source is to be kept, but nothing is known of it in this backbone's features."""
        return self.context.spec.keeps_source and self.source is None

    @property
    def guesses_source(self) -> bool:
        """Whether the source is lacking, and the original's head can stand in for it."""
        original = self.context.original
        is_original = self.model is original.classifier and not original.record.imitates
        return self.lacks_source and is_original and original.record.serves_source
