"""pandas' tables and columns. Whoever passes one has imported pandas, so it is never imported here."""

import sys
from pathlib import Path
from typing import Any

from acclimate._data.limits import MAX_ROWS
from acclimate._errors import UsageError

# It stands for the table's file: in messages, and as one in the working folder when paths are looked for.
FRAME_PATH = Path("DataFrame")


def is_frame(given: Any) -> bool:
    """Whether it is a DataFrame. Whoever passes one has imported pandas, so it is never imported here."""
    return "pandas" in sys.modules and isinstance(given, sys.modules["pandas"].DataFrame)


def by_position(given: Any) -> Any:
    """A column as a list, since `column[0]` is the row whose index is 0, and not the first."""
    pandas = sys.modules.get("pandas")
    return _values(given) if pandas and isinstance(given, pandas.Series | pandas.Index) else given


def as_mapping(given: Any) -> Any:
    """A column of values by class, such as `value_counts()` gives, as a dict."""
    pandas = sys.modules.get("pandas")
    return given.to_dict() if pandas and isinstance(given, pandas.Series) else given


def frame_columns(frame: Any) -> dict[str, list[Any]]:
    """A DataFrame's columns as lists, with None for a missing value.

    An index that does more than number the rows, such as one of paths, is a column too.
    """
    if len(frame) > MAX_ROWS:
        raise UsageError(f"The DataFrame is past the limit of {MAX_ROWS:,} rows. Pass a part of it.")
    columns = {str(title): _values(column) for title, column in frame.items()}
    if frame.index.nlevels == 1 and frame.index.dtype.kind not in "iu":
        columns.setdefault(str(frame.index.name or "index"), _values(frame.index))
    return columns


def _values(column: Any) -> list[Any]:
    return [None if is_missing else value for value, is_missing in zip(column.tolist(), column.isna(), strict=True)]
