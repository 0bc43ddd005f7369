"""Teaching a model one more output, `(unknown)`, which leaves its other outputs as they are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.head import Backbone
from acclimate._data.images import Images, open_images
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._models.classifier import Classifier
from acclimate._models.sample import NO_CLASS, as_stored

_DECAY, _ROUNDS = 3e-3, 200
# At the size of a photograph, the blank frames would take gigabytes.
_LARGEST_BLANK = 1024
_FLAT_COLOURS = [(level,) * 3 for level in (0, 32, 64, 128, 192, 224, 255)] + [(0, 0, 255), (0, 255, 0), (255, 0, 0)]


def with_unknown_output(
    backbone: Backbone, classifier: Classifier, is_unknown: Tensor, is_taught: Tensor
) -> Classifier:
    """A logistic regression of whether `(unknown)` should outscore the best class, at this site and the earlier ones.

    Args:
        is_unknown: For each of the backbone's rows. Only those that are `is_taught` count.
    """
    images = backbone.context.data.target
    parts = [(as_stored(backbone.features[is_taught]), is_unknown[is_taught].float())]
    parts += [(examples.features, (examples.targets == NO_CLASS).float()) for examples in backbone.replayed]
    if images.are_pictures and images.tensor(0, any_float=False) is None:
        blank = backbone.read(_blank_frames(images, is_resized=classifier.preprocessing.size is not None))
        parts.append((blank, torch.ones(len(blank))))
    features, wanted = (torch.cat(column) for column in zip(*parts, strict=True))
    # A neck has learned to drop whatever did not tell the known classes apart.
    top = classifier.top.folded() if classifier.top.is_linear else classifier.top.cpu()
    with torch.no_grad():
        inputs, best = top.last_inputs(features), top(features)[1].max(1).values
    mean, scale = inputs.mean(0), inputs.var(0).mean().sqrt().clamp_min(1e-9)
    weight, bias = _regression((inputs - mean) / scale, best, wanted)
    row, offset = (weight / scale)[None], (bias - weight @ mean / scale)[None]
    top = top.with_outputs(lambda weights, biases: (torch.cat([weights, row]), torch.cat([biases, offset])))
    return classifier.changed(top=top, classes=[*classifier.classes, UNKNOWN])


def _regression(inputs: Tensor, offsets: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    weight, bias = torch.zeros(inputs.shape[1], requires_grad=True), (offsets.mean() - 2).requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_ROUNDS, line_search_fn="strong_wolfe")
    # Halfway to equal weights for the two kinds, since unknowns are few and each is a kind of its own.
    rarity = ((1 - wanted).sum().clamp_min(1) / wanted.sum().clamp_min(1)).sqrt().clamp_min(1)

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = functional.binary_cross_entropy_with_logits(inputs @ weight + bias - offsets, wanted, pos_weight=rarity)
        (total := fit + _DECAY * weight.square().sum()).backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    return weight.detach(), bias.detach()


def _blank_frames(like: Images, is_resized: bool) -> Images:
    """What a covered or broken camera gives, which few targets hold."""
    width, height = (min(side, _LARGEST_BLANK) if is_resized else side for side in like.picture(0, 256).size)
    generator, shape = np.random.default_rng(0), (height, width, 3)
    frames = [generator.normal(colour, grain, shape) for colour in _FLAT_COLOURS for grain in (0, 4)]
    frames += [generator.uniform(0, 256, shape) for _ in range(4)]
    return open_images(np.stack(frames).clip(0, 255).astype(np.uint8))
