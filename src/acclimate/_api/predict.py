"""`predict`: a table of predictions, written as they are made."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from acclimate._data.boxes.sets import find_boxes
from acclimate._data.images import streamed_sources
from acclimate._data.pixels.crops import BoxSource
from acclimate._data.pixels.sources import Source
from acclimate._data.reading import Reading, refuse_unmatched
from acclimate._engine.predictor import Network
from acclimate._errors import UsageError
from acclimate._files import StrPath, atomic, encoded
from acclimate._loading.predicting import onnx_classifier, predicted_batches
from acclimate._output.corrected_boxes import CorrectedBoxes
from acclimate._output.guard import check_file, files_of
from acclimate._output.per_clip import by_clip
from acclimate._output.predictions import Predictions, is_predictions_table
from acclimate._progress import muted

if TYPE_CHECKING:
    from acclimate._loading.model import Model


def predict(
    model: "Model | StrPath",
    images: Any,
    output: StrPath | None = None,
    *,
    top_k: int = 1,
    embeddings: bool | StrPath = False,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    quiet: bool = False,
    reading: Reading | None = None,
    sort: bool = False,
    write_boxes: StrPath | None = None,
    per_clip: bool = False,
) -> Predictions:
    """Classify images, and write the table to `output` if it is given. `Model.predict` has the other arguments.

    A deployment, an ONNX file or a model imported from one runs in ONNX Runtime, without torch. Only a `device` that
    names a GPU runs a deployment's model in torch.

    Args:
        embeddings: True to keep them in the result, or an .npy file to write them to as well.
        force: Replace a file that is not an earlier predictions table. An input is never replaced.
        sort: For a model that was made with `find`, put the likeliest finds first.
        write_boxes: For boxes, a file or a folder in which to write them back in their own format, with the model's
            classes and without those that it calls "(unknown)".
        per_clip: For video, give one steadied answer for each clip, in place of one for each frame.
    """
    batches = written_batches(
        model,
        images,
        output,
        top_k=top_k,
        embeddings=embeddings,
        device=device,
        skip_bad=skip_bad,
        force=force,
        quiet=quiet,
        reading=reading,
        sort=sort,
        write_boxes=write_boxes,
        per_clip=per_clip,
    )
    return Predictions._joined(batches)


def written_batches(
    model: "Model | StrPath",
    images: Any,
    output: StrPath | None = None,
    *,
    top_k: int = 1,
    embeddings: bool | StrPath = False,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    quiet: bool = False,
    reading: Reading | None = None,
    sort: bool = False,
    write_boxes: StrPath | None = None,
    per_clip: bool = False,
) -> Iterator[Predictions]:
    """`predict`, a batch at a time. Each is yielded once it is written. The files take their places after the last."""
    table = None if output is None else Path(output).expanduser()
    array = _embeddings_file(embeddings, table)
    with muted() if quiet else nullcontext():
        network, model_files = _opened(model, device)
    description = network.description
    rules = description.rules(reading, skip_bad)

    boxes = None
    corrected = None
    if write_boxes is not None:
        path = _boxes_output(write_boxes, table)
        with muted() if quiet else nullcontext():
            boxes = find_boxes(images, rules)
        if boxes is None:
            raise UsageError("--write-boxes writes boxes back in their own format, and there are none. Pass --boxes.")
        corrected = CorrectedBoxes(path, boxes, description.classes, rules, [model, images], force)

    def checked_sources() -> Iterator[tuple[Source, str]]:
        """The images' files are known only as they are opened, so the outputs are checked against each source."""
        for source, origin in streamed_sources(boxes or images, rules):
            if corrected:
                corrected.expect(source.names)
            if table:
                _refuse_box_format(table, source)
                check_file(table, [model, images, source], force, is_predictions_table)
            if array:
                check_file(array, [model, images, source], force)
            yield source, origin

    inputs = [*model_files, *files_of(images)]
    batches = predicted_batches(
        network, checked_sources(), inputs, top_k=top_k, embeddings=bool(embeddings), quiet=quiet
    )
    if per_clip:
        batches = by_clip(batches, description.find)
    if sort and not description.find:
        raise UsageError("--sort orders the images by their score, which only a model adapted with --find gives.")
    if sort:
        batches = iter([Predictions._joined(batches).by_score()])
    with ExitStack() as files:
        for number, batch in enumerate(batches):
            # No file is begun until the first batch has shown that the input can be read.
            if number == 0:
                refuse_unmatched(rules, has_labels=False)
                append_text = files.enter_context(_growing_table(table)) if table else None
                append_rows = files.enter_context(_growing_array(array)) if array else None
                columns = batch._place_columns
            if append_text:
                if batch._place_columns != columns:
                    raise UsageError("One table cannot take a generator of both stills and video. Give a list.")
                append_text(batch.to_csv(header=number == 0))
            if append_rows and batch.embeddings is not None:
                append_rows(batch.embeddings)
            if corrected:
                corrected.add(batch)
            yield batch
        if corrected:
            with muted() if quiet else nullcontext():
                corrected.write()


def _opened(model: "Model | StrPath", device: str) -> tuple[Network, list[Path]]:
    """The model's network, and the files that it was read from."""
    if device in ("auto", "cpu") and (classifier := onnx_classifier(model)):
        return classifier, list(files_of(model))
    from acclimate._loading.load import as_model

    loaded = as_model(model)
    return loaded._network(device), loaded._files


def _boxes_output(given: StrPath, table: Path | None) -> Path:
    path = Path(given).expanduser()
    if table is not None and table.resolve() == path.resolve():
        raise UsageError(f"The table and the boxes cannot both go in {path}. Give each a name of its own.")
    return path


def _refuse_box_format(table: Path, source: Source) -> None:
    """Whoever gives -o such a name for boxes expects their own format, and not a table."""
    if isinstance(source, BoxSource) and table.suffix.lower() in ("", ".json", ".xml", ".yaml"):
        raise UsageError(
            f"-o writes a CSV table, so give it a name in .csv. For the boxes' own format, pass --write-boxes {table}."
        )


def _embeddings_file(embeddings: bool | StrPath, table: Path | None) -> Path | None:
    """The file to write the embeddings to, if one was named."""
    if isinstance(embeddings, bool):
        return None
    file = Path(embeddings).expanduser()
    is_the_table = table is not None and table.resolve() == file.resolve()
    if file.suffix.lower() != ".npy" or is_the_table:
        raise UsageError(f"The embeddings need a file of their own, whose name ends in .npy, not {file}.")
    return file


@contextmanager
def _growing_table(path: Path) -> Iterator[Callable[[str], object]]:
    """A text file that takes lines as they come."""
    with atomic(path) as scratch, scratch.open("wb") as file:
        yield lambda text: file.write(encoded(text))


@contextmanager
def _growing_array(path: Path) -> Iterator[Callable[[np.ndarray], None]]:
    """An .npy file that takes rows as they come. NumPy pads a header so that its count of rows can be rewritten."""
    count = 0
    with atomic(path) as scratch, scratch.open("wb") as file:

        def append(rows: np.ndarray) -> None:
            nonlocal count
            count += len(rows)
            file.seek(0)
            header = np.lib.format.header_data_from_array_1_0(rows) | {"shape": (count, rows.shape[1])}
            np.lib.format.write_array_header_1_0(file, header | {"fortran_order": False})
            file.seek(0, os.SEEK_END)
            file.write(rows.tobytes())

        yield append
