"""The report's pictures and charts, and its section for experts."""

import base64
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np

from acclimate._analysis import review
from acclimate._analysis.check_sample import check_rows
from acclimate._analysis.domains import MAP_IMAGES, evenly_spaced
from acclimate._analysis.tsne import tsne
from acclimate._data.images import Images
from acclimate._data.labels.labelled import known_classes
from acclimate._report import charts, experts, notes
from acclimate._report.groups import Groups
from acclimate._report.page import templates
from acclimate._result import Result

_THUMBNAILS, _CHANGES, _THUMBNAIL_SIDE = 24, 16, 128
_MOST_GALLERIES, _TYPICAL, _DOUBTFUL, _IN_A_GROUP = 40, 6, 3, 9


@dataclass(frozen=True)
class Card:
    id: str
    path: str
    before: str
    after: str
    thumbnail: str | None

    @property
    def name(self) -> str:
        return PurePath(self.path).name


def render_appendix(
    result: Result,
    images: Images,
    questions: Iterable[str],
    to_label: Sequence[int],
    to_label_file: str,
    facts: Mapping[str, Any],
) -> str:
    """`images` may lack some of the run's.

    It shows both of a run's models, and the report hides the one that is not handed over. So a switch needs no images.
    """
    classes, names = result.classes, images.names
    before, after = result.before.argmax(1), result.likeliest.argmax(1)
    thumbnail = cache(partial(_thumbnail, images))
    places, are_pictures = {key.hex(): place for place, key in enumerate(images.hashes)}, images.are_pictures

    def cards(rows: Iterable[int]) -> list[Card]:
        found = [(row, places[result.ids[row]]) for row in rows if result.ids[row] in places][:_THUMBNAILS]
        return [
            Card(
                result.ids[row],
                names[place],
                classes[before[row]],
                classes[after[row]],
                thumbnail(place) if are_pictures else None,
            )
            for row, place in found
        ]

    def gallery(groups: Groups, label: int) -> dict[str, Any]:
        rows = groups.of_class(label)
        typical = groups.typical(rows, _TYPICAL)
        doubtful = groups.by_doubt(np.setdiff1d(rows, typical))[:_DOUBTFUL]
        return {"name": classes[label], "count": len(rows), "typical": cards(typical), "doubtful": cards(doubtful)}

    def seen_by(model: str, probabilities: np.ndarray) -> dict[str, Any]:
        groups = Groups(result, probabilities)
        counts = np.bincount(groups.predicted, minlength=len(classes))[: len(known_classes(classes))]
        largest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_GALLERIES])
        unknown = groups.split(groups.of_no_class)
        return {
            "model": model,
            "galleries": [gallery(groups, label) for label in largest],
            "has_more_classes": len(largest) < len(counts),
            "unknown_groups": [{"count": len(rows), "cards": cards(rows[:_IN_A_GROUP])} for rows in unknown],
        }

    models = {"original": result.before} | ({"adapted": result.likeliest} if result.has_two_models else {})
    changed, mapped = np.flatnonzero(before != after), evenly_spaced(len(result.features), MAP_IMAGES)
    colourings = {"Predictions before": before[mapped], "Predictions after": after[mapped]}
    misfits = review.misfits(result.before[: len(result.neighbours)], result.neighbours)
    return (
        templates()
        .get_template("appendix.html")
        .render(
            result=result,
            subject="the adapted model" if result.has_two_models else "your model",
            trade_curve=_trade_curve(result),
            likeliest_finds=cards(np.argsort(-result.find.scores)) if result.find else [],
            models=[seen_by(*model) for model in models.items()] if are_pictures else [],
            changed_count=len(changed),
            changed=cards(_to_show(result, changed, questions)),
            # `auto` finds the images of no class in a better way.
            misfits=[] if result.was_judged else cards(misfits[: _THUMBNAILS // 2]),
            earlier_sites=notes.site_rows(result),
            skipped=images.skipped,
            details=experts.details(result),
            candidates=experts.candidate_rows(result),
            score_meaning=experts.score_meaning(result),
            feature_map=charts.feature_map(tsne(result.features[mapped]), colourings, classes),
            mapped=len(mapped),
            curves=charts.loss_curves(result.history) if any(result.history) else None,
            to_label=cards(to_label),
            to_label_file=to_label_file,
            facts=facts,
        )
    )


def _to_show(result: Result, changed: np.ndarray, questions: Iterable[str]) -> list[int]:
    """A fair sample of the changes, and not the most convincing, since the reader is meant to judge from it.

    Seeing the predictions would sway an answer, so it avoids the check, and takes the last questions first.
    """
    checked = set() if result.find else set(check_rows(result))
    turns = {key: turn for turn, key in enumerate(questions)}
    rows = [row for row in changed.tolist() if row not in checked]
    return sorted(rows, key=lambda row: -turns.get(result.ids[row], len(turns)))[:_CHANGES]


def _trade_curve(result: Result) -> charts.LineChart | None:
    """Without labelled finds there is no recall to draw."""
    search = result.find
    if not (search and search.found):
        return None
    rates = [row["false_alarms"] for row in search.trade]
    recalls = [row["caught"] / search.found for row in search.trade]
    return charts.trade_curve(rates, recalls, search.false_alarms)


def _thumbnail(images: Images, index: int) -> str:
    picture = images.picture(index, _THUMBNAIL_SIDE // 2)
    picture.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    content = io.BytesIO()
    picture.save(content, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}"
