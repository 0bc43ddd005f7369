"""The plots of `diagnose` and `bench`, as PNG bytes."""

import io
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_MOST_BARS = 65


def _panels(count: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    panels = [figure.add_subplot(1, count, position + 1) for position in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _png(figure: Figure) -> bytes:
    content = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(content, format="png")
    return content.getvalue()


def _literal(name: str) -> str:
    """A class name as a tick label: shortened, and with no dollar signs, which Matplotlib reads as a formula."""
    return (name if len(name) <= 30 else name[:29] + "…").replace("$", r"\$")


def domain_map(points: np.ndarray, is_target: np.ndarray) -> bytes:
    """The source's and the target's images as points in a plane."""
    figure, (panel,) = _panels(1, 5.5, 4)
    for name, rows in (("source", ~is_target), ("target", is_target)):
        panel.scatter(points[rows, 0], points[rows, 1], s=12, linewidths=0, alpha=0.85, label=name)
    panel.set_axis_off()
    figure.legend(loc="outside right center", frameon=False, markerscale=1.5)
    return _png(figure)


def class_bars(names: Sequence[str], series: Mapping[str, Sequence[float]], label: str) -> bytes:
    """Grouped bars for each class. With too many classes, those highest in the first series."""
    values = np.array(list(series.values()))
    shown = np.sort(np.argsort(-values[0], kind="stable")[:_MOST_BARS])
    figure, (panel,) = _panels(1, max(6, 0.28 * len(shown)), 4)
    width = 0.8 / len(series)
    for position, title in enumerate(series):
        panel.bar(np.arange(len(shown)) + (position + 0.5) * width - 0.4, values[position, shown], width, label=title)
    panel.set_xticks(range(len(shown)), [_literal(names[index]) for index in shown], rotation=60, ha="right")
    panel.set_ylabel(label)
    figure.legend(loc="outside upper center", ncols=len(series), frameon=False)
    return _png(figure)


def confidence_histogram(confidence: np.ndarray) -> bytes:
    figure, (panel,) = _panels(1, 6, 3)
    panel.hist(confidence, bins=20, range=(0, 1))
    panel.set(xlabel="confidence (not accuracy)", ylabel="images")
    return _png(figure)


def accuracy_by_labels(curves: Mapping[str, Mapping[int, float]]) -> bytes:
    """The accuracy against the number of labels, for each way of choosing them."""
    figure, (panel,) = _panels(1, 9, 4)
    for title, curve in curves.items():
        panel.plot(list(curve), list(curve.values()), "--" if "random" in title else "-", marker=".", label=title)
    panel.set(xlabel="labels", ylabel="accuracy on the other images, %", xticks=list(curve))
    figure.legend(loc="outside right center", frameon=False)
    return _png(figure)


def accuracy_by_epoch(groups: Mapping[str, Mapping[str, Sequence[Sequence[float]]]]) -> bytes:
    """The accuracy during training, in a panel for each group. A line is a mean over seeds, and its band a range."""
    figure, panels = _panels(len(groups), 1 + 4 * len(groups), 4.2)
    for panel, rows in zip(panels, groups.values(), strict=True):
        for title, by_seed in rows.items():
            values = np.array(by_seed)
            epochs = range(len(by_seed[0]))
            (line,) = panel.plot(epochs, values.mean(0), label=title.replace("$", r"\$"))
            panel.fill_between(epochs, values.min(0), values.max(0), color=line.get_color(), alpha=0.15, linewidth=0)
        panel.set(xlabel="epoch", ylabel="target accuracy, %")
        panel.legend(loc="upper center", bbox_to_anchor=(0.5, -0.15), frameon=False, fontsize="small")
    return _png(figure)


def early_time_curves(curves: Mapping[str, Mapping[str, Sequence[float]]], source_accuracy: float) -> bytes:
    """How accuracy and memorisation change while a model trains on noisy labels."""
    titles = {
        "accuracy": "Accuracy on all images, %",
        "mislabelled_accuracy": "Accuracy on the mislabelled images, %",
        "memorised": "Wrong labels memorised, %",
    }
    figure, panels = _panels(3, 13, 4.2)
    for panel, (measure, title) in zip(panels, titles.items(), strict=True):
        for name, curve in curves.items():
            if measure in curve:
                style = "--" if "bounded" in name else "-"
                panel.plot(curve["steps"], 100 * np.array(curve[measure]), style, linewidth=1.2, label=name)
        panel.set(title=title, xlabel="training step", xscale="log")
    panels[0].axhline(100 * source_accuracy, color="black", linestyle=":", label="source model")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=5, frameon=False)
    return _png(figure)
