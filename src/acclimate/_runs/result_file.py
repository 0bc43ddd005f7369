"""`result.npz`: a run's `Result`, and the request from which the run can be made again.

Each array is under its field's name, or under `pool/` for the evidence and `tables/` for a method's own. `facts` has
all else as JSON, and `outline` a checksum. The keys are stored data, so no rename of a field may reach them.
"""

import io
import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from acclimate._data.reading import Pixels, ReadingRules, as_reading
from acclimate._errors import UsageError, first_line
from acclimate._files import write_bytes
from acclimate._report.status import GivenImages
from acclimate._result import AppearanceShift, Reason, Result, SearchResult, StoredEvidence, TeacherResult, Tried

# Each image's name as the user gave it, with its row in the `Result`, in the order given.
Listed = list[tuple[str, int]]
_GROUPS_OF_ARRAYS = ("pool", "tables")
_TEACHER_MODEL = "teacher-model"


@dataclass(frozen=True)
class RunRequest:
    """What `label` needs to adapt again, and `confirm` to read its table, from any working folder.

    Attributes:
        arguments: The run's `RunSpec`, as JSON.
        choices: Those of them that were chosen on the page.
        files: The absolute paths of the images' files. There are none for images that were in memory.
        pixels: How those were read.
        run: Where the run was written.
        listed: The rows of its predictions.
        questions: The path of each image to confirm it on, by content hash.
        images: How a command names the images.
        automatic: The rows that the given model's thresholds keep from review, so that a switch needs no network.
        boxes: Where the images are boxes, their names, with absolute paths. So the run needs no box file.
        frames: The same for whole frames of video.
    """

    arguments: dict[str, Any]
    choices: dict[str, Any]
    files: list[str]
    pixels: Pixels
    run: str
    listed: Listed
    questions: dict[str, str]
    images: GivenImages
    automatic: Sequence[int] = ()
    boxes: Sequence[str] = ()
    frames: Sequence[str] = ()

    @property
    def rules(self) -> ReadingRules:
        """The rules by which the run read its images."""
        rules = ReadingRules(as_reading(self.arguments.get("reading")), self.pixels, skip_bad=True)
        return rules.following(self.pixels) if self.boxes else rules


def write_result(path: Path, result: Result, request: RunRequest | None) -> None:
    """Store the arrays under their own names, and all else as one JSON text."""
    arrays: dict[str, np.ndarray] = {}
    facts: dict[str, Any] = {}
    for name, value in _flattened(result, request).items():
        if name in _GROUPS_OF_ARRAYS:
            arrays |= {f"{name}/{key}": array for key, array in value.items()}
        elif isinstance(value, np.ndarray):
            arrays[name] = value
        else:
            facts[name] = value
    arrays["facts"] = np.array(json.dumps(facts, default=asdict).encode())
    content = io.BytesIO()
    np.savez(content, allow_pickle=False, outline=np.array(_outline(arrays)), **arrays)
    write_bytes(path, content.getvalue())


def read_result(
    path: Path, upgraded: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> tuple[Result, RunRequest | None]:
    """Read what `write_result` wrote. `upgraded` may change the stored values before they are given their types.

    Raises:
        UsageError: The file is damaged or missing.
    """
    try:
        with np.load(path) as saved:
            arrays = dict(saved)
        if "outline" in arrays and arrays.pop("outline") != _outline(arrays):
            raise ValueError("it has been changed since it was written")
        values = json.loads(arrays.pop("facts").item()) | {name: {} for name in _GROUPS_OF_ARRAYS}
        for key, array in arrays.items():
            name, _, inner = key.partition("/")
            if inner:
                values[name][inner] = array
            else:
                values[name] = array
        values = upgraded(values)
        return _result_in(values), _request_in(values["request"])
    except MemoryError:
        raise
    except Exception as error:
        # The readers of the zip file, of the arrays and of the JSON each have errors of their own.
        raise UsageError(
            f"{path} is damaged or missing: {first_line(error)}. Restore it, or run `adapt` again with --force."
        ) from None


def _flattened(result: Result, request: RunRequest | None) -> dict[str, Any]:
    """Every value, under the key that it is stored with."""
    values = {field.name: getattr(result, field.name) for field in fields(result) if field.name != "teacher"}
    values["pool"] = values.pop("evidence").arrays
    values |= {"find": {}, "scores": None, "trade": [], "by_teacher": None, "request": {}}
    if result.find:
        values["find"] = result.find.as_json()
        values["trade"] = values["find"].pop("trade")
        values["scores"] = result.find.scores
        values["teacher_scores"] = result.find.teacher_scores
    if result.teacher:
        values["reasons"] = [*result.reasons, Reason(_TEACHER_MODEL, result.teacher.as_json())]
        values["by_teacher"] = result.teacher.predicted
    if request:
        values["request"] = vars(request) | {"pixels": request.pixels.model_dump(mode="json")}
        for name in ("automatic", "boxes", "frames"):
            if not values["request"][name]:
                del values["request"][name]
    if result.groups is None:
        del values["groups"]
    return values


def _result_in(values: dict[str, Any]) -> Result:
    reasons = [Reason(**reason) for reason in values["reasons"]]
    parts: dict[str, Any] = {
        "candidates": [Tried(**row) for row in values["candidates"]],
        "reasons": [reason for reason in reasons if reason.code != _TEACHER_MODEL],
        "find": None,
        "evidence": StoredEvidence(values["pool"]),
    }
    if values["find"]:
        parts["find"] = SearchResult(
            **values["find"],
            scores=values["scores"],
            trade=values["trade"],
            teacher_scores=values.get("teacher_scores"),
        )
    if values.get("appearance"):
        parts["appearance"] = TypeAdapter(AppearanceShift).validate_python(values["appearance"])
    for reason in reasons:
        if reason.code == _TEACHER_MODEL:
            parts["teacher"] = TeacherResult(**_known(TeacherResult, reason.values), predicted=values["by_teacher"])
    return Result(**_known(Result, values | parts))


def _request_in(stored: dict[str, Any]) -> RunRequest | None:
    if not stored:
        return None
    parts = {"pixels": Pixels(**stored["pixels"]), "images": GivenImages(**stored.get("images", {}))}
    return RunRequest(**_known(RunRequest, stored | parts))


def _known(kind: type, values: dict[str, Any]) -> dict[str, Any]:
    """Those of the values that are fields of this dataclass."""
    return {field.name: values[field.name] for field in fields(kind) if field.name in values}


def _outline(arrays: dict[str, np.ndarray]) -> int:
    """A checksum of the facts and of which arrays there are. The archive has its own for each array's values."""
    shapes = sorted((name, array.shape) for name, array in arrays.items())
    return zlib.crc32(repr(shapes).encode() + arrays["facts"].item())
