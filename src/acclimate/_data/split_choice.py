"""Which of an input's splits --split means."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from acclimate._data.reading import ReadingRules
from acclimate._data.tables.text import label_text, likeness_key
from acclimate._errors import UsageError, listing


def is_split(name: object, asked: str) -> bool:
    return likeness_key(label_text(name)) == likeness_key(label_text(asked))


def chosen_splits(names: Iterable[str], asked: str, origin: object) -> list[str]:
    """Every spelling of the split among `names`. With none, the option is refused."""
    distinct = list(dict.fromkeys(filter(None, names)))
    if chosen := [name for name in distinct if is_split(name, asked)]:
        return chosen
    raise UsageError(f"{origin} has no split {asked!r}, only {listing(map(repr, distinct))}. Correct --split.")


def rows_of_split(cells: Sequence[str], asked: str, origin: object) -> list[int]:
    """`cells` is a column that names each row's split."""
    spellings = chosen_splits(cells, asked, origin)
    return [row for row, cell in enumerate(cells) if cell in spellings]


def note_if_one_split(path: Path, rules: ReadingRules) -> None:
    """A folder or a file may be the whole split, as `train.csv` and `train-00000-of-00002.parquet` are."""
    if rules.given.split and any(is_split(name, rules.given.split) for name in (path.stem, path.stem.split("-")[0])):
        rules.matched.add("split")
