"""`predict`: a table of predictions, written as they are made."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._data.images import streamed_sources
from acclimate._data.reading import Reading
from acclimate._data.unmatched import refuse_unmatched
from acclimate._errors import UsageError
from acclimate._files import StrPath, atomic, encoded
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._output.guard import check_file
from acclimate._output.predictions import Predictions, is_predictions_table


def predict(
    model: Model | StrPath,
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
) -> Predictions:
    """Classify images, and write the table to `output` if it is given. `Model.predict` has the other arguments.

    Args:
        embeddings: True to keep them in the result, or an .npy file to write them to as well.
        force: Replace a file that is not an earlier predictions table. An input is never replaced.
        sort: For a model that was made with `find`, put the likeliest finds first.
    """
    return Predictions._joined(written_batches(**locals()))


def written_batches(
    model: Model | StrPath,
    images: Any,
    output: StrPath | None = None,
    *,
    embeddings: bool | StrPath = False,
    force: bool = False,
    skip_bad: bool = False,
    reading: Reading | None = None,
    sort: bool = False,
    **options: Any,
) -> Iterator[Predictions]:
    """Each batch once it is written. The files take their places after the last."""
    table = None if output is None else Path(output).expanduser()
    array = None if isinstance(embeddings, bool) else Path(embeddings).expanduser()
    if array and (array.suffix.lower() != ".npy" or (table and table.resolve() == array.resolve())):
        raise UsageError(f"The embeddings need a file of their own, whose name ends in .npy, not {array}.")

    def check_outputs(*inputs: Any) -> None:
        if table:
            check_file(table, inputs, force, is_predictions_table)
        if array:
            check_file(array, inputs, force)

    def checked_sources() -> Iterator[Any]:
        for source, origin in streamed_sources(images, rules):
            check_outputs(model, images, source)
            yield source, origin

    opened = as_model(model)
    rules = opened._rules(reading, skip_bad)
    batches = opened._batches(checked_sources(), images, embeddings=bool(embeddings), **options)
    if sort and not opened.find:
        raise UsageError("--sort orders the images by their score, which only a model adapted with --find gives.")
    if sort:
        batches = iter([Predictions._joined(batches).by_score()])
    with ExitStack() as files:
        for number, batch in enumerate(batches):
            if number == 0:
                refuse_unmatched(rules, has_labels=False)
                text = table and files.enter_context(files.enter_context(atomic(table)).open("wb"))
                append = array and files.enter_context(_growing_array(array))
            if text:
                text.write(encoded(batch.to_csv(header=number == 0)))
            if append and batch.embeddings is not None:
                append(batch.embeddings)
            yield batch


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
            file.seek(0, 2)
            file.write(rows.tobytes())

        yield append
