"""What a request to `/predict` asks: its images and its options, from the body and the query. All stays in memory."""

import json
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import Field, File, FormParser, parse_options_header

from acclimate._data.names import checked_site_name
from acclimate._data.places import Box
from acclimate._errors import UsageError, first_line, listing
from acclimate._serve.limits import MOST_BOXES, MOST_IMAGES, RefusalError

_FORM = "multipart/form-data"
_OPTIONS = ("boxes", "site", "top_k")
# The name of an image that is a whole body.
_UNNAMED = "image"
_LONGEST_NAME = 255


class Upload(NamedTuple):
    """An image file's bytes, and the name that its sender gave it."""

    name: str
    content: bytes


class Query(NamedTuple):
    """A request's images and options. `boxes` are those of its one image, or None for whole images."""

    uploads: list[Upload]
    boxes: list[Box] | None
    site: str | None
    top_k: int


def parse_query(body: bytes, content_type: str, parameters: Iterable[tuple[str, str]]) -> Query:
    """Read a request. Any body but a multipart form is an image, whatever type it is said to be."""
    kind, details = parse_options_header(content_type)
    given = list(parameters)
    if kind.lower() == _FORM.encode() and b"boundary" in details:
        uploads, fields = _parts(body, details[b"boundary"])
        given += fields
    else:
        uploads = [Upload(_UNNAMED, body)] if body else []
    if not uploads:
        raise UsageError("There is no image. Send one as the body, or several as the files of a multipart form.")
    options = _options(given)
    boxes = _boxes(options["boxes"]) if "boxes" in options else None
    if boxes is not None and len(uploads) > 1:
        raise UsageError(f"Boxes go with one frame, and there are {len(uploads)}. Send a request for each frame.")
    top_k = options.get("top_k", "1")
    if not (top_k.isdecimal() and len(top_k) < 10 and int(top_k) > 0):
        raise UsageError(f"top_k takes a whole number from 1, and not {top_k[:40]!r}.")
    return Query(uploads, boxes, checked_site_name(options.get("site"), flag="site"), int(top_k))


def _options(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A misspelt option is refused, since the answer without it would be to another question."""
    options = {}
    for name, value in given:
        if name not in _OPTIONS:
            raise UsageError(f"There is no option {name[:40]!r}. The options are {listing(_OPTIONS)}.")
        if name in options:
            raise UsageError(f"Give {name} only once.")
        options[name] = value
    return options


def _parts(body: bytes, boundary: bytes) -> tuple[list[Upload], list[tuple[str, str]]]:
    """A form's images, and its options. Starlette's own parser would put a large part on the disk."""
    uploads: list[Upload] = []
    options: list[tuple[str, str]] = []
    is_whole = False

    def add(field_name: bytes | None, file_name: bytes | None, content: bytes) -> None:
        field = _text(field_name or b"")
        if field in _OPTIONS:
            options.append((field, _text(content)))
        else:
            uploads.append(Upload((_text(file_name or b"") or field or _UNNAMED)[:_LONGEST_NAME], content))
        if len(uploads) > MOST_IMAGES or len(options) > MOST_IMAGES:
            raise RefusalError(413, f"A form may have {MOST_IMAGES} images at most. Send several requests.")

    def on_field(field: Field) -> None:
        add(field.field_name, None, field.value or b"")

    def on_file(file: File) -> None:
        file.file_object.seek(0)
        add(file.field_name, file.file_name, file.file_object.read())

    def on_end() -> None:
        nonlocal is_whole
        is_whole = True

    try:
        parser = FormParser(_FORM, on_field, on_file, on_end, boundary, config={"MAX_MEMORY_FILE_SIZE": math.inf})
        parser.write(body)
    except FormParserError as error:
        raise UsageError(f"The multipart form is malformed: {first_line(error)}") from None
    if not is_whole:
        raise UsageError("The multipart form is cut short: it lacks its closing boundary.")
    return uploads, options


def _text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace")


def _boxes(text: str) -> list[Box]:
    try:
        given = json.loads(text)
        if not isinstance(given, list):
            raise TypeError
        if len(given) > MOST_BOXES:
            raise RefusalError(413, f"A frame may have {MOST_BOXES} boxes at most, and this one has {len(given):,}.")
        return [Box.of(_corners(box)) for box in given]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        raise UsageError(
            "boxes takes a JSON list, in pixels: [[x1, y1, x2, y2], ...], or objects with those keys."
        ) from None


def _corners(box: Any) -> list[Any]:
    if isinstance(box, list):
        return box
    return [box[corner] for corner in Box._fields]
