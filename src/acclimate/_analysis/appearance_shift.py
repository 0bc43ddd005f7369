"""What has changed in how images look: brightness, contrast, sharpness, colour and size. This is our own heuristic.

Each is measured on a log scale, and a change is named if it passes three tests. The mean has moved far enough to
matter. It has moved by more than chance explains. And the images also lie to that side of the site's images that are
most like them, which a batch that only has more of a dark or a yellow class does not.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from acclimate._analysis.camera_faults import FEWEST_FRAMES
from acclimate._models.appearance import Appearance, Measure
from acclimate._result import AppearanceShift, Aspect, Change, Spread

# How many standard errors a move must be.
STANDARD_ERRORS = 3.0
# The least moves that matter, as logarithms of a ratio.
_LEAST_BRIGHTNESS = 0.12
_LEAST_CONTRAST = 0.2
_LEAST_SHARPNESS = 0.08
_LEAST_TINT = 0.07
_LEAST_COLOURFULNESS = 0.5
_LEAST_SIZE = 0.1
# In finding similar images, a measure that hardly varies at a site is taken to vary this much.
_LEAST_DEVIATION = 0.02
# Sharpness is compared at the finest scale that this share of both sets' pictures have.
_MOST = 0.75
# Two axes at right angles to grey: from blue to red, and from magenta to green.
_TINT_AXES = np.array([[1, 0, -1], [-1, 2, -1]]) / np.sqrt([[2], [6]])
_HUES = {
    "redder": (1, 0, 0),
    "yellower": (0, 0, -1),
    "greener": (0, 1, 0),
    "more cyan": (-1, 0, 0),
    "bluer": (0, 0, 1),
    "more magenta": (0, -1, 0),
}
# The columns of `_points`.
_BRIGHTNESS, _CONTRAST, _SHARPNESS, _COLOURFULNESS, _SIZE = ([column] for column in range(5))
_TINT = [5, 6]
_CONTRAST_WORDS = ("lower in contrast", "higher in contrast")
_PERCENTILES = (5, 25, 50, 75, 95)


def appearance_shift(
    site: str, before: Appearance, now: Appearance, standard_errors: float = STANDARD_ERRORS
) -> AppearanceShift | None:
    """Compare some pictures with those of the site of this name. None if either has too few."""
    if min(len(before), len(now)) < FEWEST_FRAMES:
        return None
    old_sharpness, new_sharpness = _sharpness_at_one_scale(before, now)
    moves = _Moves.of(_points(before, old_sharpness), _points(now, new_sharpness), standard_errors)
    (brightness,) = moves.of_columns(_BRIGHTNESS)
    (relative_contrast,) = moves.of_columns(_CONTRAST)
    # Less light scales a picture's spread with its mean, and a black level leaves it. Neither is a change of contrast.
    contrast = _unexplained(np.array([relative_contrast]), np.array([-brightness]))
    found = [
        moves.change(Aspect.BRIGHTNESS, _BRIGHTNESS, _LEAST_BRIGHTNESS, ("darker", "brighter")),
        moves.change(Aspect.CONTRAST, _CONTRAST, _LEAST_CONTRAST, _CONTRAST_WORDS, contrast),
        moves.change(Aspect.SHARPNESS, _SHARPNESS, _LEAST_SHARPNESS, ("blurrier", "sharper")),
        _colour_change(moves, relative_contrast),
        moves.change(Aspect.SIZE, _SIZE, _LEAST_SIZE, ("smaller", "larger")),
    ]
    old = _for_chart(before, old_sharpness)
    new = _for_chart(now, new_sharpness)
    spreads = [Spread(*key, _percentiles(old[key]), _percentiles(new[key])) for key in old]
    return AppearanceShift(site, list(filter(None, found)), spreads)


@dataclass(frozen=True)
class _Moves:
    """A batch's points beside a site's.

    Attributes:
        weights: Of the batch's points. A burst of near-identical pictures weighs about as much as one.
        residuals: Each of the batch's points, less the nearest of the site's.
        usual_residuals: The same for the site's own points, each left out in turn.
    """

    before: np.ndarray
    now: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    usual_residuals: np.ndarray
    standard_errors: float

    @classmethod
    def of(cls, before: np.ndarray, now: np.ndarray, standard_errors: float) -> "_Moves":
        unit = np.maximum(before.std(0), _LEAST_DEVIATION)
        old = torch.from_numpy(before / unit)
        new = torch.from_numpy(now / unit)
        usual = torch.cdist(old, old).fill_diagonal_(torch.inf).min(1)
        nearest = torch.cdist(new, old).argmin(1).numpy()
        copies = (torch.cdist(new, new).fill_diagonal_(0) <= usual.values.median()).sum(1).numpy()
        usual_residuals = before - before[usual.indices.numpy()]
        return cls(before, now, 1 / copies, now - before[nearest], usual_residuals, standard_errors)

    def of_columns(self, columns: list[int]) -> np.ndarray:
        """How far the mean has moved in these columns."""
        return self.now[:, columns].mean(0) - self.before[:, columns].mean(0)

    def is_clear(self, columns: list[int], move: np.ndarray, least: float) -> bool:
        """Whether a move in these columns passes the three tests."""
        length = float(np.linalg.norm(move))
        if length < least:
            return False
        direction = move / length
        margin = self.standard_errors * math.sqrt(1 / self.weights.sum() + 1 / len(self.before))
        beyond_nearest = np.average(self.residuals[:, columns] @ direction, weights=self.weights)
        is_beyond_chance = length > margin * (self.before[:, columns] @ direction).std()
        return bool(is_beyond_chance and beyond_nearest > margin * (self.usual_residuals[:, columns] @ direction).std())

    def change(
        self, aspect: Aspect, column: list[int], least: float, words: tuple[str, str], move: np.ndarray | None = None
    ) -> Change | None:
        """The change in one column, if it is clear. `words` are for less and for more. `move` replaces the mean's."""
        if move is None:
            move = self.of_columns(column)
        if not self.is_clear(column, move, least):
            return None
        return Change(aspect, words[move.item() > 0], math.exp(move.item()))


def _colour_change(moves: _Moves, relative_contrast: float) -> Change | None:
    """A loss of colour, as when a camera turns to night mode, or else a tint, or else a gain of colour."""
    vividness = moves.change(Aspect.COLOUR, _COLOURFULNESS, _LEAST_COLOURFULNESS, ("less colourful", "more colourful"))
    if vividness and vividness.ratio < 1:
        return vividness
    # A tone curve deepens or washes out the usual colour by about as much as it does the contrast. That is no tint.
    by_tone = moves.before[:, _TINT].mean(0) * math.expm1(relative_contrast)
    tint = _unexplained(moves.of_columns(_TINT), by_tone)
    if not moves.is_clear(_TINT, tint, _LEAST_TINT):
        return vividness
    gains = tint @ _TINT_AXES
    return Change(Aspect.COLOUR, max(_HUES, key=lambda hue: gains @ _HUES[hue]), math.exp(np.ptp(gains)))


def _unexplained(move: np.ndarray, side_effect: np.ndarray) -> np.ndarray:
    """What is left of a move once anything from none to all of a possible side effect is taken from it."""
    share = move @ side_effect / (side_effect @ side_effect + 1e-12)
    return move - np.clip(share, 0, 1) * side_effect


def _points(appearance: Appearance, sharpness: np.ndarray) -> np.ndarray:
    """Each picture's measures, as logarithms. The small sums keep those of a black or a grey picture finite."""
    brightness = appearance.brightness + 1
    contrast = _contrasts(appearance)
    colourfulness = appearance[Measure.COLOURFULNESS] + 0.05
    plain = np.stack([brightness, contrast, sharpness + 1e-3, colourfulness, _sides(appearance)], 1, dtype=float)
    return np.hstack([np.log(plain), np.log(appearance.colours + 1) @ _TINT_AXES.T])


def _contrasts(appearance: Appearance) -> np.ndarray:
    """Each picture's root-mean-square contrast, relative to its brightness."""
    return (appearance[Measure.SPREAD] + 1) / (appearance.brightness + 1)


def _sides(appearance: Appearance) -> np.ndarray:
    """The side of a square of each picture's area."""
    return np.sqrt(appearance[Measure.WIDTH] * appearance[Measure.HEIGHT])


def _sharpness_at_one_scale(before: Appearance, now: Appearance) -> list[np.ndarray]:
    """Both sets' sharpness at the finest scale that they share. With no such scale, it is the same for all."""
    shares = [np.isfinite(part.sharpness).mean(0) for part in (before, now)]
    scales = np.flatnonzero(np.minimum(*shares) >= _MOST)
    if abs(np.log(_sides(now)).mean() - np.log(_sides(before)).mean()) >= _LEAST_SIZE:
        # Resizing a picture leaves its mark on the finest scale.
        scales = scales[1:]
    if not len(scales):
        return [np.zeros(len(before)), np.zeros(len(now))]
    columns = [part.sharpness[:, scales[0]] for part in (before, now)]
    return [np.nan_to_num(column, nan=np.nanmedian(column)) for column in columns]


def _for_chart(appearance: Appearance, sharpness: np.ndarray) -> dict[tuple[Aspect, str], np.ndarray]:
    """Each picture's measures in plain units, by their aspect and title."""
    red, green, blue = appearance.colours.T + 1
    return {
        (Aspect.BRIGHTNESS, "Brightness (0 to 255)"): appearance.brightness,
        (Aspect.CONTRAST, "Contrast (% of brightness)"): 100 * _contrasts(appearance),
        (Aspect.SHARPNESS, "Sharpness"): sharpness,
        (Aspect.COLOUR, "Red (% of green)"): 100 * red / green,
        (Aspect.COLOUR, "Blue (% of green)"): 100 * blue / green,
        (Aspect.SIZE, "Size (pixels a side)"): _sides(appearance),
    }


def _percentiles(values: np.ndarray) -> list[float]:
    return np.percentile(values.astype(float), _PERCENTILES).round(3).tolist()
