"""`explain`: what a model says of each image, where it looks, and which labelled images it finds most alike."""

from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn

from acclimate._api.explain_inputs import LabelledSet, labelled_at_hand, subject_of
from acclimate._api.run import Run
from acclimate._api.similar_images import Neighbour, SimilarImages, candidates_among
from acclimate._data.images import Images, check_source, streamed_sources
from acclimate._data.labels.target_labels import as_several
from acclimate._data.pixels.sources import MixedSource, Source
from acclimate._data.pixels.versions import LostImageError, restarting_without_lost_images
from acclimate._data.places import Box, Place
from acclimate._data.reading import Reading, ReadingRules, refuse_unmatched
from acclimate._engine.heat_maps import HeatMap, NoMapError, picture_map
from acclimate._errors import UsageError
from acclimate._files import StrPath, write_bytes, write_text
from acclimate._fitting.workbench import Workbench
from acclimate._loading.model import Model
from acclimate._output.folder import Output
from acclimate._output.layout import EXPLANATION_FILE, MODEL
from acclimate._output.predictions import Predictions
from acclimate._progress import is_first_process, progress, say
from acclimate._report import explanation as page
from acclimate._report import pictures
from acclimate._runs.record import listed

MOST_IMAGES = 500


@dataclass(frozen=True, kw_only=True)
class ExplainedPrediction:
    """What one model says of one image, and why.

    Attributes:
        score: For a model that was made with `find`, how far the image is past its threshold. Over zero is an alarm.
        peak: The hottest point of the heat map, as shares of the picture's width and height, or None with no map.
        similar: The path and the label of each of the most similar labelled images, the nearest first.
    """

    label: str
    confidence: float
    score: float | None
    peak: tuple[float, float] | None
    similar: list[tuple[str, str]]


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """One image of the result of `explain`.

    Attributes:
        path: Its name or, for a box, its frame's. `box` is then its `x1, y1, x2, y2` in pixels.
        seconds: For a frame of a video, its time.
        png: The file that shows its heat maps, or None for an input that is not a picture.
        models: Each model's prediction, by the name of its folder in the run. A model by itself is "model".
    """

    path: str
    box: Box | None
    seconds: float | None
    png: Path | None
    models: dict[str, ExplainedPrediction]


@restarting_without_lost_images
def explain(
    model: Model | Run | StrPath,
    images: Any,
    output: StrPath,
    *,
    labelled: Any = None,
    module: nn.Module | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    reading: Reading | None = None,
) -> list[Explanation]:
    """Show why a model says what it does: write explanation.html, and a PNG for each image.

    The page needs no other file. It has each image's prediction, a heat map (HiResCAM) of what speaks for that class
    against the next likeliest, and the four most similar labelled images. For a model that was made with `find`, the
    map shows what speaks for the sought class.

    Args:
        model: A model, or a run, whose original and adapted models are then put side by side, with the teacher's
            model if that is recommended.
        images: At most 500, in any form that `predict` takes. The result is in their order.
        output: The folder to write in.
        labelled: Labelled images to look for similar ones among, or a list of such sets. A run adds its own labels
            and answers, and its source images. At most 500 are searched, in that order and evenly by class.
        module: For the folder of a wrapped model or of its run, an instance of the wrapped class.
        force: Replace an earlier explanation, with its PNG files. An input is never replaced.

    Raises:
        UsageError: An argument or an input cannot be used. A model that allows no heat map is not an error.
    """
    sets = as_several(labelled)
    # A folder that is taken is refused at once, though the names of the PNG files are not known yet.
    path = Output(output, [EXPLANATION_FILE], force, [model, images, *sets]).path
    workbench = Workbench(device)
    subject = subject_of(model, module)
    main = subject.models[MODEL]
    rules = main._rules(reading, skip_bad, partial(workbench.predict, main._classifier))
    target = _opened(images, rules)
    at_hand = list(labelled_at_hand(subject, sets, target))
    refuse_unmatched(rules, has_labels=bool(sets))

    names = [name for name, _ in listed(target)]
    files = page.png_names(names) if target.are_pictures else []
    replaced = [*page.png_names_in(path / EXPLANATION_FILE), *files, EXPLANATION_FILE]
    folder = Output(path, replaced, force, [model, target, *(data for _, data in at_hand)])
    with folder.working():
        candidates = candidates_among(at_hand)
        columns = {
            name: _Column(subject.models[name], title, target, candidates, workbench, device)
            for name, title in subject.titles.items()
        }
        explanations, entries = _explain_each(target, columns, files, folder)
        has_maps = any(said.peak for explanation in explanations for said in explanation.models.values())
        counts = [(origin, len(data)) for origin, data in candidates]
        if is_first_process():
            write_text(folder.staging / EXPLANATION_FILE, page.render_page(entries, has_maps, counts, target.skipped))

    for column in columns.values():
        if column.why_no_map:
            say(f"{column.title}: {column.why_no_map}")
    if not candidates:
        say(page.NO_LABELLED)
    return explanations


def _opened(images: Any, rules: ReadingRules) -> Images:
    """Open the images. Too many are refused before any is read."""
    sources: list[Source] = []
    for source, origin in streamed_sources(images, rules):
        sources.append(source)
        if sum(len(part.names) for part in sources) > MOST_IMAGES:
            raise UsageError(
                f"{origin} has over {MOST_IMAGES} images, which is the most that one page explains. Give a folder "
                "or a list of those that you want to look at, such as the first rows of `predict`'s table."
            )
    if len(sources) > 1:
        source = MixedSource([(part, row) for part in sources for row in range(len(part.names))])
    return check_source(source, origin)


class _Column:
    """One model's part in the explanation of each image.

    Attributes:
        why_no_map: The reason, once an image has had no heat map.
    """

    def __init__(
        self, model: Model, title: str, images: Images, candidates: list[LabelledSet], workbench: Workbench, device: str
    ) -> None:
        self.title = title
        self.why_no_map = ""
        self._classifier = model._classifier
        self._images = images
        self._device = workbench.runtime.device
        self._predictions = _predicted(model, images, device)
        self._similar = SimilarImages(workbench, self._classifier, candidates)
        self._example = cache(_example)

    def explained(self, row: int, index: int, picture: Image.Image | None) -> tuple[ExplainedPrediction, page.Panel]:
        """For the image at `index`, which was given in that `row`: its result, and its panel of the page."""
        predicted = self._predictions[[row]]
        assert predicted.embeddings is not None
        neighbours = self._similar.nearest(self._images, index, torch.from_numpy(predicted.embeddings[0]))
        examples = list(map(self._example, neighbours))
        panel = page.Panel(self.title, predicted, examples)
        peak = None
        try:
            found = picture_map(self._classifier, self._images, index, self._device)
        except NoMapError as error:
            self.why_no_map = panel.caption = str(error)
        else:
            assert picture
            panel.picture = pictures.with_map(picture, found)
            panel.caption = pictures.map_caption(found.classes)
            peak = _peak(found, picture.size)
        prediction = ExplainedPrediction(
            label=predicted.labels[0],
            confidence=float(predicted.confidences[0]),
            score=float(predicted.scores[0]) if predicted.find else None,
            peak=peak,
            similar=[(example.path, example.label) for example in examples],
        )
        return prediction, panel


def _explain_each(
    images: Images, columns: dict[str, _Column], files: list[str], folder: Output
) -> tuple[list[Explanation], list[str]]:
    """Each image's result and its part of the page. Its PNG is staged at once, so no pictures pile up in memory."""
    explanations = []
    entries = []
    with progress("Explaining", len(images)) as advance:
        for row, (name, index) in enumerate(listed(images)):
            file = files[row] if files else None
            picture = pictures.at_side(images, index, page.SIDE) if file else None
            predictions = {}
            panels = []
            for model, column in columns.items():
                predictions[model], panel = column.explained(row, index, picture)
                panels.append(panel)
            if file and picture and is_first_process():
                write_bytes(folder.staging / file, page.png_of(name, picture, panels))
            entries.append(page.render_entry(name, file, picture, panels))
            place = Place.of(name)
            png = folder.path / file if file else None
            explanations.append(
                Explanation(path=place.file, box=place.box, seconds=place.seconds, png=png, models=predictions)
            )
            advance(1)
    return explanations, entries


def _predicted(model: Model, images: Images, device: str) -> Predictions:
    """What `predict` gives for the images, in the order in which they were given."""
    source = MixedSource([(images.source, row) for row in sorted(images.rows.tolist())])
    batches = model._batches([(source, "The images")], images, top_k=1, embeddings=True, device=device, quiet=False)
    predictions = Predictions._joined(batches)
    # Leaving out an image that has changed since it was opened would put the rest out of step.
    for name, reason in predictions.skipped.items():
        raise LostImageError(name, reason, may_skip=True)
    return predictions


def _example(neighbour: Neighbour) -> page.Example:
    images, place, label = neighbour
    return page.Example(images.names[place], label, pictures.thumbnail(images, place) if images.are_pictures else None)


def _peak(found: HeatMap, size: tuple[int, int]) -> tuple[float, float]:
    heat = np.nan_to_num(pictures.heat_over(found, size), nan=-1)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    return float(column + 0.5) / size[0], float(row + 0.5) / size[1]
