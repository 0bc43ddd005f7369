"""All that has been said about a run's images, read from its folder."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE, Answer, AnswerTable
from acclimate._data.tables.text import class_named
from acclimate._result import Result
from acclimate._runs.choices import Choices

SKIPPED = ""


@dataclass(frozen=True)
class Answers:
    """An image is known by its content hash, in hexadecimal. Each mapping has the oldest answer first.

    Attributes:
        given: The page's answers for teaching.
        bulk: Those of them that the user picked out, and was not asked about.
        checked: The page's answers for measuring.
        kept: The labels that the run had from elsewhere.
        problem: Why a row of one of the tables is left out.
    """

    choices: Choices
    given: dict[str, str]
    bulk: frozenset[str]
    checked: dict[str, str]
    kept: dict[str, str]
    problem: str

    @classmethod
    def none(cls) -> Self:
        return cls(Choices(), {}, frozenset(), {}, {}, "")

    @classmethod
    def read(cls, result: Result, folder: Path) -> Self:
        choices, own = Choices.read(folder), set(result.ids)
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

        tables = about_the_run(ANSWERS_FILE), about_the_run(CHECK_FILE)
        given, checked = ({row.content: class_named(row.label, names) for row in rows} for rows in tables)
        bulk = frozenset(row.content for row in tables[0] if row.is_bulk)
        kept = {key: label for _, label, key in result.labels if key in own}
        return cls(choices, given, bulk, checked, kept, next(iter(problems), ""))

    @property
    def taught(self) -> dict[str, str]:
        return self.kept | self.given

    @property
    def asked(self) -> dict[str, str]:
        """`taught`, without the labels in bulk."""
        return {key: label for key, label in self.taught.items() if key not in self.bulk}

    def newer_than(self, result: Result, confirming: Collection[str]) -> int:
        """How many labels have been given, changed or taken back since the run, but for those `confirming` it."""
        now = self.kept | {key: label for key, label in self.given.items() if label}
        # A search learns from its check's answers too. Only one that has changed since makes it out of date.
        now = {key: self.checked[key] for key in result.answered if key in self.checked} | now
        # An earlier release recorded which images were answered, but not how.
        used = self.kept | {key: result.answers.get(key, now.get(key, UNKNOWN)) for key in result.answered}
        return sum(now.get(key) != used.get(key) for key in now | used if key not in confirming)
