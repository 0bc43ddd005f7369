"""The report's charts, laid out for `charts.html` to draw as SVG.

Matplotlib would add a second to every run, and has no glyphs for class names in many scripts.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from acclimate._result import AppearanceShift

_COLOURS = [
    "#1f77b4",
    "#ff7f0e",
    "#2ca02c",
    "#d62728",
    "#9467bd",
    "#8c564b",
    "#e377c2",
    "#7f7f7f",
    "#bcbd22",
    "#17becf",
]
_MOST_STEPS = 5
_MOST_IN_LEGEND = 20
_BEFORE = "#566170"
_NOW = "#1f6fb2"


@dataclass(frozen=True)
class Series:
    """One line, or one colour of dots. The points are in percent of the chart, from its top left corner."""

    name: str
    colour: str
    points: list[tuple[float, float]]


@dataclass(frozen=True)
class LineChart:
    """Lines on axes whose ticks are evenly spaced from end to end. `marked` is a place along the x axis."""

    series: list[Series]
    x_ticks: list[float]
    y_ticks: list[float]
    marked: float | None


@dataclass(frozen=True)
class Map:
    """Scatter plots by their titles, with the colour of each class."""

    panels: dict[str, list[Series]]
    legend: dict[str, str]


@dataclass(frozen=True)
class Box:
    """One box and its whiskers. `places` are those of its five percentiles, in percent of the axis."""

    colour: str
    median: float
    places: list[float]


@dataclass(frozen=True)
class BoxPlot:
    """One measure, before and now. `change` is the word for how it has moved, if it has."""

    title: str
    change: str
    ticks: list[float]
    boxes: list[Box]


@dataclass(frozen=True)
class BoxPlots:
    """A panel for each measure, with the colour of each set of images."""

    panels: list[BoxPlot]
    legend: dict[str, str]


def box_plots(shift: AppearanceShift) -> BoxPlots:
    """How some images look, beside a site's."""
    changes = {change.aspect: change.direction for change in shift.changes}
    panels = []
    for spread in shift.spreads:
        # From zero, so that a trifling difference looks trifling.
        axis = ticks([0, 1, *spread.before, *spread.now])
        pairs = ((_BEFORE, spread.before), (_NOW, spread.now))
        boxes = [Box(colour, values[2], _placed(values, 0, axis[-1]).tolist()) for colour, values in pairs]
        panels.append(BoxPlot(spread.title, changes.get(spread.aspect, ""), axis, boxes))
    return BoxPlots(panels, {f"“{shift.site}” (above)": _BEFORE, "these images (below)": _NOW})


def loss_curves(history: Sequence[Mapping[str, float]]) -> LineChart:
    """A line for each loss, by epoch."""
    losses = {name.replace("_", " "): [epoch[name] for epoch in history] for name in history[0]}
    epochs = ticks([0, len(history)], least_step=1)
    return _line_chart(range(1, len(history) + 1), losses, epochs, ticks(np.concatenate(list(losses.values()))))


def trade_curve(rates: Sequence[float], recalls: Sequence[float], chosen: float) -> LineChart:
    """The percentage caught against the false alarms in 1,000 images, with the `chosen` rate marked."""
    alarms = [1000 * rate for rate in rates]
    caught = {"caught": [100 * recall for recall in recalls]}
    return _line_chart(alarms, caught, ticks([0, 1000 * chosen, *alarms]), ticks([0, 100]), 1000 * chosen)


def feature_map(points: np.ndarray, colourings: Mapping[str, np.ndarray], names: Sequence[str]) -> Map:
    """The same points once for each colouring, which gives each point an index into `names`."""
    places = np.stack([_placed(values, values.min(), values.max()) for values in points.T], axis=1)
    panels = {
        title: [
            Series(names[group], _colour(group), [(x, y) for x, y in places[groups == group].tolist()])
            for group in np.unique(groups).tolist()
        ]
        for title, groups in colourings.items()
    }
    legend = {name: _colour(group) for group, name in enumerate(names)}
    return Map(panels, legend if len(legend) <= _MOST_IN_LEGEND else {})


def ticks(values: Sequence[float] | np.ndarray, least_step: float = 0) -> list[float]:
    """Two or more multiples of a round step, which span the values."""
    low, high = float(min(values)), float(max(values))
    needed = max(high - low, 1e-3 * abs(high), 1e-6) / _MOST_STEPS
    unit = 10 ** math.floor(math.log10(needed))
    step = max(least_step, next(factor * unit for factor in (1, 2, 5, 10, 20) if factor * unit >= needed))
    first = math.floor(low / step)
    return [number * step for number in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _line_chart(
    x: Sequence[float],
    lines: Mapping[str, Sequence[float]],
    x_ticks: list[float],
    y_ticks: list[float],
    marked: float | None = None,
) -> LineChart:
    across = _placed(x, x_ticks[0], x_ticks[-1]).tolist()
    series = []
    for number, (name, values) in enumerate(lines.items()):
        down = _placed(values, y_ticks[-1], y_ticks[0]).tolist()
        series.append(Series(name, _colour(number), list(zip(across, down, strict=True))))
    place = None if marked is None else float(_placed([marked], x_ticks[0], x_ticks[-1])[0])
    return LineChart(series, x_ticks, y_ticks, place)


def _placed(values: Sequence[float] | np.ndarray, start: float, end: float) -> np.ndarray:
    """Each value's place from `start` to `end`, in percent."""
    return (100 * (np.asarray(values, dtype=float) - start) / ((end - start) or 1)).round(1)


def _colour(number: int) -> str:
    if number < len(_COLOURS):
        return _COLOURS[number]
    # Steps of the golden angle keep any number of hues apart.
    return f"hsl({number * 137.5 % 360:.0f} 70% {30 + 20 * (number % 3)}%)"
