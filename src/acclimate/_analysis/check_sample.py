"""The random sample of a run's images that is held out of training, so that the check can measure on it."""

import math

import numpy as np

from acclimate._result import Result

# Times the square root of the number of images: 60 of 225, and 400 of 10,000.
_HELD_OUT_FACTOR = 4
_CHECK_SHARE = 1 / 3
_MOST_CHECKS = 1000


def check_sample(hashes: np.ndarray) -> list[int]:
    """The rows that are kept for measuring, in the order of asking. Each first part of it is a random sample."""
    order = _in_check_order(hashes)
    return order[: min(_MOST_CHECKS, round(_CHECK_SHARE * len(order)))].tolist()


def held_out_sample(hashes: np.ndarray) -> list[int]:
    """The first part of `check_sample`, which a student is not trained on. Each such image costs it a little."""
    return check_sample(hashes)[: round(_HELD_OUT_FACTOR * math.sqrt(len(hashes)))]


def check_rows(result: Result) -> list[int]:
    """The rows of a run's check, in the order of asking: those that its model was not trained on."""
    rows = result.held_out_rows
    if rows is None:
        return check_sample(result.hashes)
    return rows[_in_check_order(result.hashes[rows])].tolist()


def _in_check_order(hashes: np.ndarray) -> np.ndarray:
    """One row for each distinct image, in a random order that the images themselves fix."""
    # The images are sorted by the start of their hashes, which other samples go by, so this takes the end.
    return np.unique(hashes[:, ::-1], axis=0, return_index=True)[1]
