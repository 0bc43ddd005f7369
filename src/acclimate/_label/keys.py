"""The key of each class. It never depends on the image, the screen or an update."""

from collections import Counter
from collections.abc import Sequence

_DIGITS = "1234567890"
_SHIFTED = [f"⇧{digit}" for digit in _DIGITS]


def class_keys(own: Sequence[str], added: Sequence[str], counts: Counter[str]) -> list[str]:
    """A keyboard key for each of the model's `own` classes, and then for each that the owner `added`.

    Letters are left for searching. Where there are more classes than keys, those with the highest `counts` get one.
    """
    if all(len(name) == 1 and name.isascii() and name.isalnum() for name in own):
        keys = {name: name for name in own}
        free = _SHIFTED
    else:
        # Where a name starts with a digit, so must a search.
        free = _SHIFTED if any(name[:1].isdecimal() for name in own) else [*_DIGITS, *_SHIFTED]
        commonest = set(sorted(own, key=lambda name: -counts[name])[: len(free)])
        keys = dict(zip((name for name in own if name in commonest), free, strict=False))
        free = free[len(keys) :]
    keys |= dict(zip(added, free, strict=False))
    return [keys.get(name, "") for name in (*own, *added)]
