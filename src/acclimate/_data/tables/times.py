"""The column in which a table says which frame of a video a row is about."""

from collections.abc import Sequence
from pathlib import Path

from acclimate._data.places import SECONDS, Place
from acclimate._data.tables.text import columns_titled, number_in
from acclimate._errors import UsageError

# Titles such as `time` and `timestamp` more often say when a clip was recorded.
_SECONDS_TITLES = (SECONDS, "second", "secs", "sec", "times")
_NUMBER_TITLES = ("frame", "framenumber", "frameindex", "frameidx", "frameid", "frameno", "framenum")
_LONGEST = 1e15


def time_titles(titles: Sequence[str], names: Sequence[str]) -> list[str]:
    """The titles of the seconds and then of the frames' numbers, as far as a table that names videos has those."""
    found = [*columns_titled(list(titles), _SECONDS_TITLES), *columns_titled(list(titles), _NUMBER_TITLES)]
    return [titles[column] for column in found] if found and any(Place.of(name).is_in_video for name in names) else []


def with_time(name: str, title: str, cell: str, table: Path, line: int) -> str:
    """A row's name with the time or the number in its cell. With an empty cell, it is still the whole video's."""
    place = Place.of(name)
    if not (cell and place.is_in_video):
        return name
    is_number = bool(columns_titled([title], _NUMBER_TITLES))
    value = number_in(cell)
    if value is None or not 0 <= value < _LONGEST or (is_number and not value.is_integer()):
        meant = "a frame's number, counted from 0" if is_number else "a number of seconds since the first frame"
        raise UsageError(f"{table}, line {line}: {cell[:40]!r} under `{title}` is not {meant}.")
    return (place._replace(number=int(value)) if is_number else place._replace(seconds=value)).name
