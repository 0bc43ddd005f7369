"""Images that stay on one side of any split: the boxes of a frame, and the frames of a clip.

An image's *key* says which frame or clip it is from, by that one's content, and which stretch of the clip. Sites store
keys. `groups_of` turns a set's keys into its *groups*: a number for each image, which is negative for one that is
alone. The rule for a set with too few groups is our own.
"""

from collections.abc import Sequence

import numpy as np

# The key of an image that is from no frame or clip.
ALONE = 0
# A key's lowest bits, which hold the stretch from 1, or 0 for a still frame.
MOST_STRETCHES = 2**6 - 1
# A group with more of the images cannot be spared. Those that can must together have the second share.
_LARGEST_SHARE = 1 / 3
_SPARE_SHARE = 0.1
# Multiplying by this odd number puts a clip's stretches in an order that looks random.
_SCRAMBLE = np.uint64(0x9E3779B97F4A7C15)


def key_of(digest: bytes, stretch: int = 0) -> int:
    """The key for the frame or the clip whose content has this hash."""
    return (int.from_bytes(digest[:8]) >> 1) & ~MOST_STRETCHES | stretch


def each_alone(count: int) -> np.ndarray:
    """The groups of so many images that are from no frame or clip."""
    return np.arange(-count, 0)


def are_alone(groups: np.ndarray) -> bool:
    return bool((groups < 0).all())


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The groups of several sets, end to end."""
    groups = np.concatenate(parts)
    return np.where(groups < 0, each_alone(len(groups)), groups)


def groups_of(keys: np.ndarray, is_cut: np.ndarray | bool) -> np.ndarray:
    """Each image's group. Where it `is_cut`, that is its stretch of a clip, and a still frame's boxes are alone."""
    stretches = (keys.astype(np.uint64) * _SCRAMBLE >> np.uint64(1)).astype(np.int64)
    groups = np.where(is_cut, stretches, keys & ~MOST_STRETCHES)
    is_alone = (keys == ALONE) | (is_cut & ~_is_from_clip(keys))
    return np.where(is_alone, each_alone(len(keys)), groups)


def _is_from_clip(keys: np.ndarray) -> np.ndarray:
    return keys & MOST_STRETCHES > 0


def are_too_few(keys: np.ndarray) -> bool:
    """Whether these images are from so few frames or clips that those must be cut, to hold any of them out."""
    return bool(keys.any()) and not can_spare(groups_of(keys, False))


def can_spare(groups: np.ndarray) -> bool:
    """Whether a useful part of the images can be held out in whole groups."""
    _, sizes = np.unique(groups, return_counts=True)
    return bool(sizes[sizes <= _LARGEST_SHARE * len(groups)].sum() >= _SPARE_SHARE * len(groups))


def must_cut(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Which labelled images have their groups cut: all if those are too few, or else a class that has too few clips.

    A clip that has other classes too stays whole.
    """
    is_cut = np.full(len(keys), are_too_few(keys))
    clips = groups_of(keys, False)
    for label in np.unique(labels[_is_from_clip(keys)]):
        is_own = labels == label
        if are_too_few(keys[is_own]):
            is_cut |= is_own & _is_from_clip(keys) & ~np.isin(clips, clips[~is_own])
    return is_cut


def labelled_groups(keys: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The groups of labelled images, such that each class can spare some, as far as that is possible."""
    groups = groups_of(keys, must_cut(keys, labels))
    return groups if can_spare(groups) else each_alone(len(keys))


def whole_groups(groups: np.ndarray, labels: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Which images to hold out: random groups, for as long as each brings its classes nearer to this share.

    The first images of a class count as nearer, up to a third of it or, if no group is then small enough, a half.
    """
    counts = np.bincount(labels)
    wanted = np.minimum(np.floor(share * counts + 0.5), counts - 1)
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.split(np.argsort(numbers, kind="stable"), np.cumsum(sizes)[:-1])
    held = np.zeros(len(counts))
    is_held = np.zeros(len(groups), dtype=bool)
    for most in (_LARGEST_SHARE, 1 / 2):
        for number in np.random.default_rng(seed).permutation(len(members)):
            own, added = np.unique(labels[members[number]], return_counts=True)
            after = held[own] + added
            is_nearer = np.abs(after - wanted[own]).sum() < np.abs(held[own] - wanted[own]).sum()
            is_first = ((held[own] == 0) & (wanted[own] > 0)).any()
            if (is_nearer or is_first) and (after <= np.maximum(wanted[own], most * counts[own])).all():
                held[own] = after
                is_held[members[number]] = True
        if is_held.any():
            break
    return is_held


def folds_of(groups: np.ndarray, count: int, order: np.ndarray | None = None) -> np.ndarray:
    """Deal the groups into `count` folds in turn. A group's turn is that of its last image in the `order`."""
    order = np.arange(len(groups)) if order is None else order
    distinct, numbers = np.unique(groups, return_inverse=True)
    last = np.zeros(len(distinct), dtype=np.int64)
    np.maximum.at(last, numbers[order], np.arange(len(order)))
    return np.argsort(np.argsort(last))[numbers] % count


def worth_of(groups: np.ndarray) -> float:
    """What each of these images is worth to an interval, if those of a group are right or wrong together.

    It is one over Kish's design effect, for a correlation of 1 within a group.
    """
    _, sizes = np.unique(groups, return_counts=True)
    return float(sizes.sum() / (sizes**2).sum()) if len(sizes) else 1.0
