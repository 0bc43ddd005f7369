"""The `Result` that every kind of run ends in: its evidence, as arrays and facts."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any

import numpy as np

from acclimate._groups import each_alone

UNCHANGED = "unchanged"
ADOPT = "adopt"
KEEP = "keep"
UNSURE = "unsure"
# The reason that a run has once its owner has chosen which model it hands over.
OWNER_CHOSE = "owner-chose"
# The reason that every run on a detector's boxes has.
BOXES = "boxes"
# The loss of accuracy at an earlier site that is worth a warning.
MUCH_LOST = 0.03
# Under this accuracy or recall, a model is said to do badly.
POOR = 2 / 3


@dataclass(frozen=True)
class Reason:
    """Something that a run found. `_report.notes` has a sentence for each code, which `values` fill in."""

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


class Aspect(StrEnum):
    """What can change in how images look."""

    BRIGHTNESS = "brightness"
    CONTRAST = "contrast"
    SHARPNESS = "sharpness"
    COLOUR = "colour"
    SIZE = "size"


class CameraFault(StrEnum):
    """What is wrong with a frame that shows nothing, or nothing new."""

    BLACK = "black"
    BLANK = "blank"
    FROZEN = "frozen"


@dataclass(frozen=True)
class Change:
    """One way in which images look different from a site's.

    Attributes:
        aspect: "brightness", "contrast", "sharpness", "colour" or "size".
        direction: What they now are, such as "darker", "blurrier" or "bluer".
        ratio: Now over before. For a tint, it is the gain of the channel that rose most over the one that fell most.
    """

    aspect: Aspect
    direction: str
    ratio: float


@dataclass(frozen=True)
class Spread:
    """One measure, for a box plot: its 5th, 25th, 50th, 75th and 95th percentile at a site `before`, and `now`."""

    aspect: Aspect
    title: str
    before: list[float]
    now: list[float]


@dataclass(frozen=True)
class AppearanceShift:
    """How some images look, beside those of the site with this name."""

    site: str
    changes: list[Change]
    spreads: list[Spread]


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The part of a `Result` that only `--find` has.

    Attributes:
        classes: Those to catch.
        false_alarms: The rate that the threshold was set for.
        found: How many of the `labels` name such a class. `caught` of those raise an alarm, scored as if unseen.
        scenes: How many distinct images there are.
        scores: Each image's score, as if it were unseen. Over zero is an alarm.
        teacher_scores: The same by `teacher-model`, if that may be recommended and has scored every image.
        trade: The operating points: for each of several rates, the alarms and the finds that are caught.
    """

    classes: list[str]
    false_alarms: float
    found: int
    caught: int
    labels: int
    scenes: int
    scores: np.ndarray
    trade: list[dict[str, float]]
    teacher_scores: np.ndarray | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("scores", "teacher_scores")}


@dataclass(frozen=True, eq=False)
class TeacherResult:
    """What a `Result` knows of `teacher-model`.

    Attributes:
        backbone: The teacher's name.
        work: Its computation for an image, as a multiple of the owner's model's.
        can_replace: Whether it is another network than the adapted model, and serves every site as well.
        accuracy: As estimated. `gain` is that less the estimate for RUN/model. A search has neither.
        found: In a search, the labelled finds. It catches `caught` of them.
        predicted: Its class for each image, or -1 for one that the teacher has not seen.
    """

    backbone: str
    work: float
    megabytes: int
    own_megabytes: int
    is_expected_better: bool = False
    can_replace: bool = False
    accuracy: float | None = None
    gain: float | None = None
    assumes_shares: bool | None = None
    found: int | None = None
    caught: int | None = None
    predicted: np.ndarray | None = None

    def as_json(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "predicted" and value is not None}


@dataclass(frozen=True, eq=False)
class StoredEvidence:
    """The arrays that `auto` decided from, as a run stores them. Reading them needs no tensors.

    A row of the evidence is a scene: one image, which stands for its near-duplicates. The images are the run's own and
    those that the model remembers of the site. A named method leaves no evidence, and so has no images or scenes.
    """

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return bool(self.arrays)

    @cached_property
    def hashes(self) -> list[bytes]:
        """The content hash of each image."""
        return list(map(bytes, self.arrays.get("hashes", ())))

    @cached_property
    def rows(self) -> list[int]:
        """The scene of each of `hashes`."""
        return self.arrays["rows"].tolist() if self.arrays else []

    @cached_property
    def scenes(self) -> dict[bytes, int]:
        """The scene of each image, by its hash."""
        return dict(zip(self.hashes, self.rows, strict=True))

    @property
    def features(self) -> np.ndarray:
        """A row for each scene."""
        return self.arrays["features"]

    @property
    def feature_space(self) -> str:
        """The identity of the network that gave the features."""
        return self.arrays["feature_space"].item()

    @property
    def label_count(self) -> int:
        return len(self.arrays.get("labels", ()))

    @property
    def bulk_rows(self) -> set[int]:
        """The scenes that the user picked out to label, and was not asked about."""
        return set(np.ravel(self.arrays.get("bulk_rows", ())).tolist())

    @property
    def prior(self) -> np.ndarray | None:
        """The class shares, if the user gave them."""
        return self.arrays.get("prior")

    @property
    def usual_shares(self) -> np.ndarray | None:
        """The source's class shares, if they are known."""
        return self.arrays.get("usual_shares")

    def has_opinion(self, name: str) -> bool:
        return f"opinions/{name}" in self.arrays

    @property
    def search_prefixes(self) -> list[str]:
        """With --find, where the `RankingData` of each network is stored."""
        return list(dict.fromkeys(key.rpartition("/")[0] for key in self.arrays if key.startswith("search/")))

    @property
    def search_labels(self) -> list[int]:
        """With --find, each scene's label as `RankingData` has it."""
        return self.arrays["search/own/labels"].tolist()


@dataclass(frozen=True, eq=False)
class Result:
    """All that one run found: both models' predictions, the decision, and the evidence for it.

    The rows of `hashes`, `before` and `after` are the target's images, in order of content hash.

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
        held_out: If the model was taught those images after all, the probabilities of a copy that was not.
        best_guess: The probabilities of the model that was taught but not adopted.
        expected: For auto, the chance that each prediction of the returned model is right.
        unknown: For auto, which images clearly seem to be of no known class.
        settings: Those that were settled only during the run.
        labels: The path, class and content hash of each label that came with its picture, but for those `answered`.
        answered: The hashes whose labels came only from this RUN's own page, which may take an answer back.
        answers: The label of each of those.
        site: The key of the images' site, in the model's memory.
        trace: With `loop.trace`, the predicted classes after each epoch.
        first_decision: The run's own, where answers or the owner have since changed which model it hands over.
        appearance: How the images look beside the nearest site's, if that is known.
        groups: For boxes and video, a number for each image. Those with the same stay on one side of any split.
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
    evidence: StoredEvidence = field(default_factory=StoredEvidence)
    labels: list[list[str]] = field(default_factory=list)
    answered: list[str] = field(default_factory=list)
    site: str | None = None
    trace: np.ndarray | None = None
    # A method's own columns, as "TABLE/DOMAIN/COLUMN".
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    ranges: dict[str, list[float]] = field(default_factory=dict)
    recalls: dict[str, dict[str, float]] = field(default_factory=dict)
    held_out: np.ndarray | None = None
    held_out_rows: np.ndarray | None = None
    find: SearchResult | None = None
    answers: dict[str, str] = field(default_factory=dict)
    teacher: TeacherResult | None = None
    first_decision: str | None = None
    appearance: AppearanceShift | None = None
    groups: np.ndarray | None = None

    @cached_property
    def row_groups(self) -> np.ndarray:
        """`groups`, where other images are each alone."""
        return each_alone(len(self.hashes)) if self.groups is None else self.groups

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
        """Whether there is an adapted model beside the given one, whichever of them is handed over."""
        return self.is_adapted or self.best_guess is not None

    @property
    def has_boxes(self) -> bool:
        """Whether its images are a detector's boxes, among which `(unknown)` means a false detection."""
        return self.reason(BOXES) is not None

    def named(self, probabilities: np.ndarray) -> np.ndarray:
        """The name of each row's likeliest class."""
        return np.array(self.classes)[probabilities.argmax(1)]

    def reason(self, code: str) -> Reason | None:
        """The first reason with this code, if there is one."""
        return next((reason for reason in self.reasons if reason.code == code), None)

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
