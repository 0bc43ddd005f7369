"""The images that `train` holds out. A frame whose near-copy was trained on would measure nothing."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from acclimate._analysis.metrics import mean_by_class, wilson_interval
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._frozen.near_duplicates import scenes
from acclimate._groups import are_alone, whole_groups

# The most of a class that is given up to hold out one scene of it.
_LARGEST_SHARE = 1 / 3


@dataclass(frozen=True)
class HeldOut:
    """For each image, whether it is held out, and a number for its scene.

    Attributes:
        leaking: The classes with no scene to spare, whose held-out images repeat some that are trained on.
    """

    is_held: np.ndarray
    scenes: np.ndarray
    leaking: tuple[str, ...] = ()

    def figures(self, accuracy: float) -> dict[str, Any]:
        """The held-out figures for the record of training.

        The interval counts a scene once, as its frames are right or wrong together.
        """
        count = len(np.unique(self.scenes[self.is_held]))
        is_right = np.arange(count) < round(accuracy * count)
        return {
            "held_out_images": int(self.is_held.sum()),
            "held_out_scenes": count,
            "held_out_accuracy": accuracy if count else None,
            "held_out_interval": list(wilson_interval(is_right)) if count else None,
        }


def by_image(data: Labelled, share: float, seed: int) -> HeldOut:
    """Hold out a random share of the images. Only exact copies, and the images of a group, stay together."""
    _, copies = np.unique(data.images.hash_array, axis=0, return_inverse=True)
    _, held = data.split(share, seed)
    return HeldOut(held.images.positions_of(data.images) >= 0, np.where(data.groups < 0, copies, data.groups))


def by_scene(data: Labelled, features: Tensor, share: float, seed: int) -> HeldOut:
    """Hold out whole scenes. In each class that has near-duplicates, they replace the images of `by_image`."""
    plain = by_image(data, share, seed)
    scene = whole_scenes(data.images, features)
    if not are_alone(data.groups):
        return _by_scene_and_group(data, scene, plain, share, seed)
    generator = np.random.default_rng(seed)
    # Exact copies go with the first of them, even one that has another label.
    _, first_copies = np.unique(plain.scenes, return_index=True)
    labels = data.labels[first_copies][plain.scenes]
    is_held = plain.is_held.copy()
    leaking = []
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        wanted = int(plain.is_held[rows].sum())
        if not wanted or len(np.unique(scene[rows])) == len(np.unique(plain.scenes[rows])):
            continue
        if chosen := _scenes_that_fit(scene[rows], wanted, generator):
            is_held[rows] = np.isin(scene[rows], chosen)
        else:
            leaking.append(data.classes[label])
    return HeldOut(is_held, scene * len(data.classes) + labels, tuple(leaking))


def _by_scene_and_group(data: Labelled, scene: np.ndarray, by_group: HeldOut, share: float, seed: int) -> HeldOut:
    """Hold out together the groups that share a scene. A class that has no such part to spare gets its `by_group`."""
    _, groups = np.unique(data.groups, return_inverse=True)
    # The nodes are the groups, and then the scenes.
    nodes = 2 * len(data)
    _, parts = connected_components(coo_array((np.ones(len(data)), (groups, len(data) + scene)), (nodes, nodes)))
    is_held = whole_groups(parts[groups], data.labels, share, seed)
    is_unmeasured = by_group.is_held & ~np.isin(data.labels, data.labels[is_held])
    if not is_unmeasured.any():
        return HeldOut(is_held, parts[groups])

    is_added = np.isin(groups, groups[is_unmeasured])
    found = HeldOut(is_held | is_added, np.where(is_added, nodes + groups, parts[groups]))
    if set(data.labels[~found.is_held]) != set(data.labels):
        found = by_group
    is_repeat = np.isin(scene, scene[~found.is_held])
    repeats = mean_by_class(is_repeat[found.is_held], data.labels[found.is_held])
    return replace(found, leaking=tuple(data.classes[label] for label in repeats if repeats[label] > _LARGEST_SHARE))


def whole_scenes(images: Images, features: Tensor) -> np.ndarray:
    """For each image, the first of its scene.

    A frame is compared only with its nearest few, so a long scene comes in parts, which are then joined.
    """
    first = np.arange(len(images))
    rows = first
    while len(rows) > 1:
        found = scenes(images.subset(rows), features[rows]).numpy()
        first = rows[found][np.searchsorted(rows, first)]
        if len(np.unique(found)) == len(rows):
            break
        rows = np.unique(first)
    return first


def _scenes_that_fit(scene: np.ndarray, wanted: int, generator: np.random.Generator) -> list[int]:
    """Random scenes of up to `wanted` images in all. If each is larger than that, the smallest, if it can be spared."""
    numbers, sizes = np.unique(scene, return_counts=True)
    order = generator.permutation(len(numbers))
    chosen = []
    for index in order:
        if sizes[index] <= wanted:
            chosen.append(numbers[index])
            wanted -= sizes[index]
    smallest = min(order, key=sizes.__getitem__)
    if not chosen and sizes[smallest] <= _LARGEST_SHARE * len(scene):
        return [numbers[smallest]]
    return chosen
