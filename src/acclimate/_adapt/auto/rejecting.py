"""Giving a model one more output, `(unknown)`, which leaves its other outputs as they are."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._data.images import Images, open_images
from acclimate._data.labels.labelled import UNKNOWN, with_unknown
from acclimate._models.classifier import Classifier
from acclimate._models.patches import PARTS
from acclimate._models.sample import NO_CLASS, as_stored

_WEIGHT_DECAY = 3e-3
_MOST_ITERATIONS = 200
# At the size of a photograph, the blank frames would take gigabytes.
_LARGEST_BLANK = 1024
_FLAT_COLOURS = [(level,) * 3 for level in (0, 32, 64, 128, 192, 224, 255)] + [(0, 0, 255), (0, 255, 0), (255, 0, 0)]


def with_unknown_output(
    backbone: FrozenBackbone, classifier: Classifier, is_unknown: Tensor, is_used: Tensor
) -> Classifier:
    """Add the output, by logistic regression on whether `(unknown)` should outscore the best class.

    It takes the place of one that the classifier has.

    Args:
        is_unknown: For each of the backbone's rows. Only those that are `is_used` count.
    """
    classes = with_unknown(classifier.classes)
    features, wanted = _examples(backbone, classifier, is_unknown, is_used)
    # A neck has learned to drop whatever did not tell the known classes apart.
    top = classifier.top.folded() if classifier.top.is_linear else classifier.top.cpu()
    if classifier.classes[-1] == UNKNOWN:
        top = top.with_outputs(lambda weights, biases: (weights[:-1], biases[:-1]))
    with torch.no_grad():
        inputs = top.last_inputs(features)
        best = top(features)[1].max(1).values
    if backbone.pools_patches:
        # An odd patch is the mark of a find. Whether an image is of no known class goes by the class token alone.
        inputs = inputs.clone()
        inputs[:, features.shape[1] // PARTS :] = 0
    mean = inputs.mean(0)
    scale = inputs.var(0).mean().sqrt().clamp_min(1e-9)
    weight, bias = _regression((inputs - mean) / scale, best, wanted)

    row = (weight / scale)[None]
    offset = (bias - weight @ mean / scale)[None]
    top = top.with_outputs(lambda weights, biases: (torch.cat([weights, row]), torch.cat([biases, offset])))
    return classifier.changed(top=top, classes=classes)


def _examples(
    backbone: FrozenBackbone, classifier: Classifier, is_unknown: Tensor, is_used: Tensor
) -> tuple[Tensor, Tensor]:
    """The features of this site, the earlier ones and some blank frames, each with a 1 if it is of no class."""
    features = [as_stored(backbone.features[is_used])]
    wanted = [is_unknown[is_used].float()]
    # Where a model has only one class, `(unknown)` has the number of a second.
    of_no_class = torch.tensor([NO_CLASS, with_unknown(classifier.classes).index(UNKNOWN)])
    for examples in backbone.replayed:
        features.append(examples.features)
        wanted.append(torch.isin(examples.targets, of_no_class).float())
    images = backbone.context.data.target
    # A true box may be as flat as a blank frame.
    if not backbone.context.has_boxes and images.are_pictures and images.tensor(0, any_float=False) is None:
        blank = backbone.read(_blank_frames(images, is_resized=classifier.preprocessing.size is not None))
        features.append(blank)
        wanted.append(torch.ones(len(blank)))
    return torch.cat(features), torch.cat(wanted)


def _regression(inputs: Tensor, offsets: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
    """The weights and the bias of a binary logistic regression, whose logit has the `offsets` taken from it."""
    weight = torch.zeros(inputs.shape[1], requires_grad=True)
    bias = (offsets.mean() - 2).requires_grad_()
    optimiser = torch.optim.LBFGS([weight, bias], max_iter=_MOST_ITERATIONS, line_search_fn="strong_wolfe")
    # Halfway to equal weights for the two kinds, since unknowns are few and each is a kind of its own.
    rarity = ((1 - wanted).sum().clamp_min(1) / wanted.sum().clamp_min(1)).sqrt().clamp_min(1)

    def loss() -> Tensor:
        optimiser.zero_grad()
        fit = functional.binary_cross_entropy_with_logits(inputs @ weight + bias - offsets, wanted, pos_weight=rarity)
        total = fit + _WEIGHT_DECAY * weight.square().sum()
        total.backward()
        return total

    with torch.enable_grad():
        optimiser.step(loss)
    return weight.detach(), bias.detach()


def _blank_frames(like: Images, is_resized: bool) -> Images:
    """What a covered or broken camera gives, which few targets hold."""
    width, height = like.picture(0, 256).size
    if is_resized:
        width = min(width, _LARGEST_BLANK)
        height = min(height, _LARGEST_BLANK)
    generator = np.random.default_rng(0)
    shape = (height, width, 3)
    frames = [generator.normal(colour, grain, shape) for colour in _FLAT_COLOURS for grain in (0, 4)]
    frames += [generator.uniform(0, 256, shape) for _ in range(4)]
    return open_images(np.stack(frames).clip(0, 255).astype(np.uint8))
