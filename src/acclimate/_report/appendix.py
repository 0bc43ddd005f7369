"""The report's pictures and charts, and its section for experts."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from acclimate._analysis import review
from acclimate._analysis.checks import check_rows
from acclimate._analysis.diagnostics import MAP_IMAGES, evenly_spaced
from acclimate._analysis.tsne import tsne
from acclimate._data.images import Images
from acclimate._data.labels.labelled import is_one_class, known_classes
from acclimate._engine.heat_maps import NoMapError, picture_map
from acclimate._models.classifier import Classifier
from acclimate._report import charts, experts, notes, pictures
from acclimate._report.groups import Groups
from acclimate._report.page import templates
from acclimate._report.view import View
from acclimate._result import Result

_MAP_SIDE = 224
_MOST_GALLERIES = 40
# How many pictures each part of the report shows.
_THUMBNAILS = 24
_MAPPED_FINDS = 12
_CHANGES = 16
_TYPICAL = 6
_DOUBTFUL = 3
_IN_A_GROUP = 9


@dataclass(frozen=True)
class Card:
    """One image in the report, with its class by each model. `thumbnail` is a data URL, if it is a picture.

    Its `name` has no folders, which would be out of sight in a report that is mailed.
    """

    id: str
    name: str
    before: str
    after: str
    thumbnail: str | None


@dataclass(frozen=True)
class Gallery:
    """A few of the `count` images that a model puts in one class."""

    name: str
    count: int
    typical: list[Card]
    doubtful: list[Card]


@dataclass(frozen=True)
class MappingModel:
    """The model whose heat maps a search's likeliest finds show. `name` is what the report calls it.

    Attributes:
        scores: Its own for the run's images, by which the finds are chosen, if those are not the search's.
    """

    name: str
    classifier: Classifier
    device: torch.device
    scores: np.ndarray | None = None


class _Cards:
    """Makes the cards of a run's images. Those that `images` lacks are left out."""

    def __init__(self, result: Result, images: Images) -> None:
        self._result = result
        self._images = images
        self._names = images.names
        self._places = {key.hex(): place for place, key in enumerate(images.hashes)}
        self._before = result.named(result.before).tolist()
        self._after = result.named(result.likeliest).tolist()
        self._thumbnail = cache(partial(pictures.thumbnail, images)) if images.are_pictures else None

    def of(self, rows: Iterable[int]) -> list[Card]:
        present = [row for row in rows if self._result.ids[row] in self._places]
        return [self._card(row) for row in present[:_THUMBNAILS]]

    def maps_of(self, cards: Sequence[Card], model: MappingModel) -> list[str]:
        """Each card's picture under its heat map, as a data URL. Raises NoMapError if the model allows none."""
        maps = []
        for card in cards:
            place = self._places[card.id]
            found = picture_map(model.classifier, self._images, place, model.device)
            maps.append(pictures.data_url(pictures.with_map(pictures.at_side(self._images, place, _MAP_SIDE), found)))
        return maps

    def _card(self, row: int) -> Card:
        key = self._result.ids[row]
        place = self._places[key]
        thumbnail = self._thumbnail(place) if self._thumbnail else None
        return Card(key, PurePath(self._names[place]).name, self._before[row], self._after[row], thumbnail)


def render_appendix(
    view: View,
    images: Images,
    questions: Iterable[str],
    to_label: Sequence[int],
    to_label_file: str,
    facts: Mapping[str, Any],
    mapping_model: MappingModel | None = None,
) -> str:
    """The part of the report that no answer changes, as HTML. `images` may lack some of the run's.

    It shows both of a run's models, and the report hides the one that is not handed over. So a switch needs no images.
    """
    result = view.result
    cards = _Cards(result, images)
    before = result.before.argmax(1)
    after = result.likeliest.argmax(1)
    changed = np.flatnonzero(before != after)

    models = []
    if images.are_pictures:
        models.append(_seen_by("original", result, result.before, cards))
        if result.has_two_models:
            models.append(_seen_by("adapted", result, result.likeliest, cards))
    misfits = []
    # `auto` finds the images of no class in a better way.
    if not result.was_judged:
        rows = review.misfits(result.before[: len(result.neighbours)], result.neighbours)
        misfits = cards.of(rows[: _THUMBNAILS // 2])
    mapped = evenly_spaced(len(result.features), MAP_IMAGES)
    colourings = {"Predictions before": before[mapped], "Predictions after": after[mapped]}

    template = templates().get_template("appendix.html")
    return template.render(
        result=result,
        can_adapt=view.can_adapt,
        subject="the adapted model" if result.has_two_models else "your model",
        trade_curve=_trade_curve(result),
        finds=_likeliest_finds(result, cards, mapping_model),
        models=models,
        changed_count=len(changed),
        changed=cards.of(_to_show(result, changed, questions)),
        misfits=misfits,
        earlier_sites=notes.site_rows(result),
        skipped=images.skipped,
        details=view.details,
        candidates=experts.candidate_rows(result),
        score_meaning=view.words.score_meaning(),
        feature_map=charts.feature_map(tsne(result.features[mapped]), colourings, result.classes),
        mapped=len(mapped),
        curves=charts.loss_curves(result.history) if any(result.history) else None,
        to_label=cards.of(to_label),
        to_label_file=to_label_file,
        facts=facts,
    )


def _likeliest_finds(result: Result, cards: _Cards, model: MappingModel | None) -> dict[str, Any]:
    """The template's values for a search's highest scores. The first few have maps, or else a note says why not."""
    likeliest = []
    if model and model.scores is not None and result.teacher:
        classes = dict(zip(result.ids, np.array(result.classes)[result.teacher.predicted].tolist(), strict=True))
        likeliest = [replace(card, after=classes[card.id]) for card in cards.of(np.argsort(-model.scores))]
    elif result.find:
        likeliest = cards.of(np.argsort(-result.find.scores))
    maps = []
    note = ""
    if model:
        try:
            maps = cards.maps_of(likeliest[:_MAPPED_FINDS], model)
            note = f"The heat maps are those of {model.name}, which does not see striped parts. Yellow marks the peak."
        except NoMapError as error:
            note = str(error)
    return {"mapped": list(zip(likeliest, maps, strict=False)), "others": likeliest[len(maps) :], "note": note}


def _seen_by(model: str, result: Result, probabilities: np.ndarray, cards: _Cards) -> dict[str, Any]:
    """The template's values for one model: a gallery for each of its largest classes, and its groups of no class."""
    groups = Groups(result, probabilities)
    known = 1 if result.has_boxes and is_one_class(result.classes) else len(known_classes(result.classes))
    counts = np.bincount(groups.predicted, minlength=len(result.classes))[:known]
    largest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_GALLERIES])
    galleries = []
    for label in largest:
        rows = groups.of_class(label)
        typical = groups.typical(rows, _TYPICAL)
        doubtful = groups.by_doubt(np.setdiff1d(rows, typical))[:_DOUBTFUL]
        galleries.append(Gallery(result.classes[label], len(rows), cards.of(typical), cards.of(doubtful)))
    unknown = groups.split(groups.of_no_class)
    return {
        "model": model,
        "galleries": galleries,
        "has_more_classes": len(largest) < len(counts),
        "unknown_title": "False detections" if result.has_boxes else "Images of no known class",
        "unknown_groups": [{"count": len(rows), "cards": cards.of(rows[:_IN_A_GROUP])} for rows in unknown],
    }


def _to_show(result: Result, changed: np.ndarray, questions: Iterable[str]) -> list[int]:
    """A fair sample of the changes, and not the most convincing, since the reader is meant to judge from it.

    Seeing the predictions would sway an answer, so it avoids the check, and takes the last questions first.
    """
    checked = set() if result.find else set(check_rows(result))
    turns = {key: turn for turn, key in enumerate(questions)}
    rows = [row for row in changed.tolist() if row not in checked]
    return sorted(rows, key=lambda row: -turns.get(result.ids[row], len(turns)))[:_CHANGES]


def _trade_curve(result: Result) -> charts.LineChart | None:
    """A search's recall against its false alarms. Without labelled finds there is no recall to draw."""
    search = result.find
    if not (search and search.found):
        return None
    rates = [row["false_alarms"] for row in search.trade]
    recalls = [row["caught"] / search.found for row in search.trade]
    return charts.trade_curve(rates, recalls, search.false_alarms)
