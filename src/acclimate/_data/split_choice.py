"""Which of an input's splits --split means."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from acclimate._data.reading import ReadingRules
from acclimate._data.tables.text import label_text, likeness_key
from acclimate._errors import UsageError, listing


def is_split(name: object, asked: str) -> bool:
    """Whether `name` is a spelling of the split that was asked for."""
    return likeness_key(label_text(name)) == likeness_key(label_text(asked))


def chosen_splits(names: Iterable[str], asked: str, origin: object) -> list[str]:
    """Every spelling of the split among `names`. With none, the option is refused."""
    distinct = list(dict.fromkeys(filter(None, names)))
    if chosen := [name for name in distinct if is_split(name, asked)]:
        return chosen
    raise UsageError(f"{origin} has no split {asked!r}, only {listing(map(repr, distinct))}. Correct --split.")


def rows_of_split(cells: Sequence[str], asked: str, origin: object) -> list[int]:
    """The rows of the split that was asked for, where `cells` is a column that names each row's split."""
    spellings = chosen_splits(cells, asked, origin)
    return [row for row, cell in enumerate(cells) if cell in spellings]


def note_if_one_split(path: Path, rules: ReadingRules) -> None:
    """Count --split as matched if the path is named after it, as `train.csv` and `train-00000-of-00002.parquet` are."""
    asked = rules.given.split
    if asked and (is_split(path.stem, asked) or is_split(path.stem.split("-")[0], asked)):
        rules.matched.add("split")
