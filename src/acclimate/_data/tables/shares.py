"""Shares and counts, as spreadsheets in any locale write them."""

import math
import re
from collections.abc import Sequence

from acclimate._data.tables.text import half_width
from acclimate._errors import UsageError
from acclimate._progress import say

SHARE_TITLES = ("share", "prior", "proportion", "fraction", "percent", "percentage", "frequency", "count", "weight")
_GROUPED = re.compile(r"[1-9]\d{0,2}(?P<mark>[.,'’\s])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?")
_EITHER_WAY = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


def read_shares(pairs: Sequence[tuple[str, object]], origin: str) -> list[float]:
    """Each class's share or count as a number, however a locale writes it. The caller makes them add up to 1."""
    values = [_number(half_width(str(share)).strip()) for _, share in pairs]
    for (name, share), value in zip(pairs, values, strict=True):
        if not 0 <= value < math.inf:
            raise UsageError(f"{origin} gives {name!r} the share {share!r}. Give a number like 0.25, 25% or 250.")
    cells = {place: share for place, (_, share) in enumerate(pairs) if isinstance(share, str)}
    counts = [place for place, share in cells.items() if values[place] > 1 and "%" not in share]
    if counts and any("%" in share for share in cells.values()):
        name, share = pairs[counts[0]]
        raise UsageError(f"{origin} has percentages, but gives {name!r} {share!r}. Write all its shares in one way.")
    unclear = [place for place, share in cells.items() if _EITHER_WAY.fullmatch(share)]
    if not (unclear and _are_counts(values, unclear)):
        return values
    first = unclear[0]
    say(
        f"Warning: {cells[first]} in {origin} is read as {1000 * values[first]:.0f}, since the other shares are "
        f"counts. If you mean {values[first]:g}, write {values[first]:.4f}."
    )
    return [round(1000 * value) if place in unclear else value for place, value in enumerate(values)]


def _are_counts(values: list[float], unclear: list[int]) -> bool:
    """Whether 1.250 is 1250. A fraction among the others, small weights or a sum of 100 show that it is 1.25."""
    others = [value for place, value in enumerate(values) if value and place not in unclear]
    are_whole = bool(others) and all(value.is_integer() for value in others)
    return are_whole and max(values) >= 10 and not math.isclose(sum(values), 100, abs_tol=0.01)


def _number(text: str) -> float:
    """Parse a number or a percentage, or give NaN. A lone point or comma is the decimal mark."""
    digits = text.removesuffix("%").strip()
    grouped = _GROUPED.fullmatch(digits)
    if grouped and not _EITHER_WAY.fullmatch(digits):
        digits = digits.replace(grouped["mark"], "")
    try:
        return float(digits.replace(",", ".")) / (100 if text.endswith("%") else 1)
    except ValueError:
        return math.nan
