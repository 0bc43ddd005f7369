"""Spelling, comparing and sorting the names of classes, splits and files."""

import re
import unicodedata

from acclimate._errors import UsageError

_LONGEST_SITE_NAME = 100


def clean_name(name: object) -> str:
    """A name in one spelling, since macOS and spreadsheets spell accents differently, and cells gather spaces."""
    return unicodedata.normalize("NFC", str(name)).strip()


def checked_site_name(given: object, flag: str = "--site") -> str | None:
    """A site's name as it is stored. Raises UsageError for one that is empty, too long or not printable."""
    if given is None:
        return None
    name = clean_name(given)
    if not (0 < len(name) <= _LONGEST_SITE_NAME and name.isprintable()):
        raise UsageError(
            f"{flag} takes a name of 1 to {_LONGEST_SITE_NAME} characters on one line, not {name[:120]!r}."
        )
    return name


def half_width(text: str) -> str:
    """Text with any full-width digits and signs, as East Asian keyboards type them, in ASCII."""
    return unicodedata.normalize("NFKC", text)


def likeness_key(name: str) -> str:
    """A key that is the same for two spellings of one class, such as "Cat" and "cat."."""
    if len(name) <= 1 and not name.isdecimal():
        # Single letters are classes in both cases, in character recognition.
        return name
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def label_text(label: object) -> str:
    """A label as text, with a whole number as its digits: pandas may write 3 as 3.0, and np.savetxt as 3.000e+00."""
    text = clean_name(label)
    if re.fullmatch(r"\d(\.\d+)?[eE]\+0\d", text) and float(text).is_integer():
        return str(int(float(text)))
    return re.sub(r"^(\d+)\.0+$", r"\1", text)


def natural_key(text: str) -> list[tuple[int, int, str]]:
    """A key that sorts "2" before "10"."""
    return [(0, int(part), part) if part.isdecimal() else (1, 0, part) for part in re.split(r"(\d+)", text)]
