"""All that has been said about a run's images, and chosen for its next update, read from its folder."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from acclimate._data.labels.labelled import UNKNOWN, known_classes
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._files import write_json
from acclimate._fitting.registry import AUTO
from acclimate._result import Result
from acclimate._runs.result_file import RunRequest
from acclimate._runs.spec import RunSpec
from acclimate._runs.training_labels import answers_that_teach

SKIPPED = ""
CHOICES_FILE = "label-choices.json"


class Choices(BaseModel):
    """The options of the page. One that is None stays as the run had it. All but `new_classes` are `adapt`'s."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    unknown: bool | None = None
    keep_source: bool | None = None
    prior: Literal["estimate", "source", "uniform"] | dict[str, NonNegativeFloat] | None = None
    find: list[str] | None = None
    false_alarms: float | None = None
    new_classes: list[str] = []

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / CHOICES_FILE
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise UsageError(
                f"{path} is damaged. Delete it, and choose the options on the labelling page again."
            ) from None

    def write(self, folder: Path) -> None:
        write_json(folder / CHOICES_FILE, self.model_dump(exclude_defaults=True))

    @property
    def arguments(self) -> dict[str, Any]:
        """The arguments of `adapt` that have been chosen."""
        return self.model_dump(exclude={"new_classes"}, exclude_none=True)

    def classes(self, result: Result) -> list[str]:
        """The classes that an answer may name."""
        return list(dict.fromkeys([*known_classes(result.classes), *self.new_classes]))

    def newer_than(self, request: RunRequest) -> dict[str, Any]:
        """The arguments that the run was not made with."""
        was = request.arguments | request.choices
        was |= {"prior": was.get("prior") or "estimate", "find": was.get("find") or []}
        was |= {"keep_source": was.get("keep_source") is not False}
        return {name: value for name, value in self.arguments.items() if value != was.get(name)}

    def applied_to(self, spec: RunSpec, needs_auto: bool) -> RunSpec:
        """The spec for an update. Only `auto` takes these choices, so with one it replaces a named method."""
        spec = replace(spec, **self.arguments)
        if self.find == []:
            spec = replace(spec, false_alarms=None)
        if spec.tune and (spec.keep_source or spec.find):
            spec = replace(spec, tune="head")
        if spec.method != AUTO and (needs_auto or self.unknown or self.keep_source or self.find or self.prior):
            return replace(spec, method=AUTO, plugins=(), settings={}, recipe=None, tune=None, epochs=None)
        return spec


@dataclass(frozen=True)
class Answers:
    """The answers about one run's images, and the options that were chosen on its page.

    An image is known by its content hash, in hexadecimal. Each mapping has the oldest answer first.

    Attributes:
        given: The page's answers for teaching.
        bulk: Those of them that the user picked out, and was not asked about.
        checked: The page's answers for measuring.
        kept: The labels that the run had from elsewhere.
        training: The labels that an update would learn from, with the images that were skipped.
        problem: Why a row of one of the tables is left out.
    """

    choices: Choices
    given: dict[str, str]
    bulk: frozenset[str]
    checked: dict[str, str]
    kept: dict[str, str]
    training: dict[str, str]
    problem: str

    @classmethod
    def none(cls) -> Self:
        return cls(Choices(), {}, frozenset(), {}, {}, {}, "")

    @classmethod
    def read(cls, result: Result, folder: Path, check_teaches: bool) -> Self:
        choices = Choices.read(folder)
        own = set(result.ids)
        problems: list[str] = []
        names = {SKIPPED, UNKNOWN, *choices.classes(result)}

        def about_the_run(name: str) -> list[Answer]:
            # A row of another run's image may have that run's class.
            rows = [row for row in AnswerTable(folder / name).rows() if row.content in own or not row.content]
            strange = [row for row in rows if class_named(row.label, names) not in names]
            problems.extend(
                f"{folder / name}, line {row.line}: the model has no class {row.label!r}." for row in strange
            )
            return [row for row in rows if row.content and row not in strange]

        def by_image(rows: list[Answer]) -> dict[str, str]:
            return {row.content: class_named(row.label, names) for row in rows}

        given = about_the_run(ANSWERS_FILE)
        checked = about_the_run(CHECK_FILE)
        kept = {key: label for _, label, key in result.labels if key in own}
        return cls(
            choices=choices,
            given=by_image(given),
            bulk=frozenset(row.content for row in given if row.is_bulk),
            checked=by_image(checked),
            kept=kept,
            training=kept | by_image(answers_that_teach(given, checked if check_teaches else [])),
            problem=problems[0] if problems else "",
        )

    @property
    def taught(self) -> dict[str, str]:
        """The labels that were given for teaching, on the page or elsewhere."""
        return self.kept | self.given

    @property
    def asked(self) -> dict[str, str]:
        """`taught`, without the labels in bulk."""
        return {key: label for key, label in self.taught.items() if key not in self.bulk}

    def labels_now(self, result: Result) -> dict[str, str]:
        """The labels as they stand, to compare with those that the run used."""
        # A search learns from its check's answers too. Only one that has changed since makes it out of date.
        used_of_check = {key: self.checked[key] for key in result.answered if key in self.checked}
        return used_of_check | self.kept | {key: label for key, label in self.given.items() if label}

    def newer_than(self, result: Result, confirming: Collection[str]) -> int:
        """How many labels have been given, changed or taken back since the run, but for those `confirming` it."""
        now = self.labels_now(result)
        used = self.kept | result.answers
        if result.has_boxes and UNKNOWN not in result.classes:
            # Neither model can drop a false box, so such an answer confirms nothing, and is yet to be learned.
            confirming = [key for key in confirming if now.get(key) != UNKNOWN]
        return sum(now.get(key) != used.get(key) for key in now | used if key not in confirming)
