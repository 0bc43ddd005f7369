"""A run's evidence, as arrays and facts. Every way to adapt ends in one `Result`, which the RUN keeps."""

import io
import json
import zlib
from dataclasses import asdict, dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from acclimate._errors import UsageError, first_line
from acclimate._files import write_bytes

UNCHANGED = "unchanged"
ADOPT, KEEP, UNSURE = "adopt", "keep", "unsure"
# The reason that a run has once its owner has chosen which model it hands over.
OWNER_CHOSE = "owner-chose"
# The loss of accuracy at an earlier site that is worth a warning.
MUCH_LOST = 0.03
# Under this accuracy or recall, a model is said to do badly.
POOR = 2 / 3


@dataclass(frozen=True)
class Reason:
    """Something that a run found. `_report.wording` has a sentence for each code, which `values` fill in."""

    code: str
    values: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Tried:
    """One candidate, and what became of it. `outcome` is a code."""

    name: str
    description: str
    changed: int
    outcome: str
    score: float | None = None
    labelled_right: int | None = None


@dataclass(frozen=True, eq=False)
class Result:
    """The rows of `hashes`, `before` and `after` are the target's images, in order of content hash.

    Attributes:
        before: The class probabilities of the model that was given; `after` has those of the one that is returned.
        features: What the returned model's head reads, for a fair sample: the first images.
        neighbours: The nearest images to each of that sample, as the given model sees them.
        shares: The class shares, as estimated without assuming any.
        was_judged: Whether the result was compared with the given model.
        estimates: The estimated accuracy "before", "after" and of the "best_guess", where there is a profile.
        ranges: The lowest and the highest that each of those is likely to be.
        recalls: With a profile or labels, each class's estimated recall "before" and "after".
        held_out_rows: The images that the adapted model was not taught, and that the check may ask about.
        held_out: Only in format 1, whose model was taught those images: the probabilities of a copy that was not.
        best_guess: The probabilities of the model that was taught but not adopted.
        expected: For auto, the chance that each prediction of the returned model is right.
        unknown: For auto, which images clearly seem to be of no known class.
        settings: Those that were settled only during the run.
        pool: The arrays that `auto` decided from.
        labels: The path, class and content hash of each label that came with its picture, but for those `answered`.
        answered: The hashes whose labels came only from this RUN's own page, which may take an answer back.
        answers: The label of each of those.
        site: The key of the images' site, in the model's memory.
        request: What is needed to adapt again: the arguments, the images' files and names, and the RUN's own path.
        trace: With `loop.trace`, the predicted classes after each epoch.
        find: With --find, the "classes" and "false_alarms", and how many "labels" were "found", and of those "caught".
        scores: With --find, each image's score as if it were unseen. Over zero is an alarm. `trade` has other rates.
        by_teacher: The class that `teacher-model` gives each image, or -1 where the teacher has not seen it.
        first_decision: The run's own, where answers or the owner have since changed which model it hands over.
    """

    classes: list[str]
    hashes: np.ndarray
    before: np.ndarray
    after: np.ndarray
    features: np.ndarray
    neighbours: np.ndarray
    shares: np.ndarray
    was_judged: bool
    chosen: str
    candidates: list[Tried]
    decision: str = ADOPT
    unreliable: bool = False
    estimates: dict[str, float] = field(default_factory=dict)
    best_guess: np.ndarray | None = None
    expected: np.ndarray | None = None
    unknown: np.ndarray | None = None
    reasons: list[Reason] = field(default_factory=list)
    history: list[dict[str, float]] = field(default_factory=list)
    settings: dict[str, Any] = field(default_factory=dict)
    pool: dict[str, np.ndarray] = field(default_factory=dict)
    labels: list[list[str]] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)
    site: str | None = None
    request: dict[str, Any] = field(default_factory=dict)
    trace: np.ndarray | None = None
    # A method's own columns, as "TABLE/DOMAIN/COLUMN".
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    recalls: dict[str, dict[str, float]] = field(default_factory=dict)
    held_out: np.ndarray | None = None
    held_out_rows: np.ndarray | None = None
    find: dict[str, Any] = field(default_factory=dict)
    scores: np.ndarray | None = None
    trade: list[dict[str, float]] = field(default_factory=list)
    answers: dict[str, str] = field(default_factory=dict)
    by_teacher: np.ndarray | None = None
    first_decision: str | None = None

    @cached_property
    def ids(self) -> list[str]:
        """The hashes, in hexadecimal."""
        return [row.tobytes().hex() for row in self.hashes]

    @property
    def is_adapted(self) -> bool:
        """Whether the model that is returned differs from the one that was given. A new threshold is a difference."""
        return self.best_guess is None and (self.decision == ADOPT or bool(self.find))

    @property
    def has_two_models(self) -> bool:
        return self.is_adapted or self.best_guess is not None

    def named(self, probabilities: np.ndarray) -> np.ndarray:
        """The name of each row's likeliest class."""
        return np.array(self.classes)[probabilities.argmax(1)]

    def reason(self, code: str) -> Reason | None:
        return next((each for each in self.reasons if each.code == code), None)

    @property
    def likeliest(self) -> np.ndarray:
        """The probabilities that the run believes most, whether or not it adopted them."""
        return self.after if self.best_guess is None else self.best_guess

    @property
    def as_if_unseen(self) -> np.ndarray:
        """`likeliest`, with the check's images scored as if they had been kept out of teaching."""
        probabilities = self.likeliest.copy()
        if self.held_out is not None:
            probabilities[self.held_out_rows] = self.held_out
        return probabilities

    def save(self, path: Path) -> None:
        facts: dict[str, Any] = {}
        arrays: dict[str, np.ndarray] = {}
        for name, value in ((each.name, getattr(self, each.name)) for each in fields(self)):
            if name in _GROUPS:
                arrays |= {f"{name}/{key}": array for key, array in value.items()}
            elif isinstance(value, np.ndarray):
                arrays[name] = value
            else:
                facts[name] = value
        content = io.BytesIO()
        arrays["facts"] = np.array(json.dumps(facts, default=asdict).encode())
        np.savez(content, allow_pickle=False, outline=np.array(_outline(arrays)), **arrays)
        write_bytes(path, content.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            with np.load(path) as saved:
                arrays = dict(saved)
            if "outline" in arrays and arrays.pop("outline") != _outline(arrays):
                raise ValueError("it has been changed since it was written")
            values = json.loads(arrays.pop("facts").item()) | {name: {} for name in _GROUPS}
            for key, array in arrays.items():
                name, _, inner = key.partition("/")
                values[name] = values[name] | {inner: array} if inner else array
            values["candidates"] = [Tried(**row) for row in values["candidates"]]
            values["reasons"] = [Reason(**reason) for reason in values["reasons"]]
            return cls(**{each.name: values[each.name] for each in fields(cls) if each.name in values})
        except MemoryError:
            raise
        except Exception as error:
            # The readers of the zip file, of the arrays and of the JSON each have errors of their own.
            raise UsageError(
                f"{path} is damaged or missing: {first_line(error)}. Restore it, or run `adapt` again with --force."
            ) from None


_GROUPS = ("pool", "tables")


def _outline(arrays: dict[str, np.ndarray]) -> int:
    """A checksum of the facts and of which arrays there are. The archive has its own for each array's values."""
    shapes = sorted((name, array.shape) for name, array in arrays.items())
    return zlib.crc32(repr(shapes).encode() + arrays["facts"].item())
