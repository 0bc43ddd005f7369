"""What a strategy is given, what it returns, and what it must be able to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from acclimate._auto.recall import Recalled
from acclimate._auto.results import RunModels
from acclimate._auto.teacher import Teacher
from acclimate._engine.component import Component
from acclimate._fitting.fit import Data
from acclimate._fitting.recipes import Settings
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.original import Original
from acclimate._models.sites import Memory, Site
from acclimate._result import Result
from acclimate._workflows.model import Model
from acclimate._workflows.spec import RunSpec
from acclimate._workflows.starting import Start


@dataclass(frozen=True)
class RunContext:
    """All that has been read and loaded. `given` comes back if nothing is adopted, and `student` is trained from."""

    spec: RunSpec
    workbench: Workbench
    start: Start
    given: Model
    student: Classifier
    original: Original
    data: Data
    memory: Memory
    teacher: Teacher | None
    namer: Any
    descriptions: Mapping[str, str]
    parent_folder: str | None
    run_folder: str | None


@dataclass(frozen=True)
class Problem(RunContext):
    """The same once the site is known: `data` has only that site's labels, and `recalled` its earlier images."""

    site: Site
    recalled: Recalled | None = None
    bulk: frozenset[bytes] = frozenset()


@dataclass(frozen=True)
class Solution:
    """`data` is what was learned from."""

    models: RunModels
    result: Result
    data: Data
    settings: Settings = field(default_factory=dict)


class Strategy(Protocol):
    @property
    def uses_memory(self) -> bool:
        """Whether a site's earlier images and labels count. A named method is a baseline, and sees only its own."""

    @property
    def assumed_prior(self) -> str:
        """The `--prior` that changes nothing."""

    @property
    def teacher(self) -> str | None: ...

    @property
    def components(self) -> Sequence[type[Component]]: ...

    @property
    def needs_source(self) -> bool: ...

    @property
    def has_new_top(self) -> bool: ...

    def describe(self) -> Settings: ...

    def classes(self, student: Classifier) -> list[str]:
        """Those that labels and shares may name."""

    def checked(self, start: Start, has_source: bool) -> "Strategy":
        """Refuse what cannot be done with this model, before any long work."""

    def with_source(self, context: RunContext) -> Memory:
        """The memory, with whatever is learned from the source images before the target is looked at."""

    def solve(self, problem: Problem) -> Solution: ...
