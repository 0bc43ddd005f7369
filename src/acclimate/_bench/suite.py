"""What a suite is, what it is given, and what it gives back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from acclimate import UsageError
from acclimate._bench.cases import Case, field_cases
from acclimate._bench.datasets import SOURCE_BACKBONES
from acclimate._bench.image_sets import Reader
from acclimate._bench.runner import Runner
from acclimate._bench.variants import Request, Variant

Cases = TypeVar("Cases")


@dataclass(frozen=True)
class Options:
    """The arguments of `bench` that the suites read. `name` is the suite's, and `request` has the training options."""

    name: str
    root: Path
    setting: str
    seeds: list[int]
    pairs: Sequence[str]
    classes: object
    max_images: int | None
    unseen: float
    labels: Sequence[int]
    oracle: bool
    find: Sequence[str]
    backbone: str | None
    image_size: int | None
    teacher: str
    namer: str
    budget: float
    request: Request
    device: str

    @property
    def label_counts(self) -> list[int]:
        """The numbers of labels in rising order, each once."""
        return sorted(set(self.labels))


@dataclass(frozen=True)
class Benchmark:
    """One call of `bench`, once its options are checked.

    Attributes:
        variants: The rows of the table.
        folder: Where the results, the source models and the predictions are kept.
        backbone: That of the source models, unless the suite has its own.
    """

    options: Options
    variants: list[Variant]
    folder: Path
    backbone: str
    read: Reader

    @property
    def backbone_by_part(self) -> dict[str, str]:
        """For a suite that spans several data sets, the backbone of the source models in each folder of the root."""
        return {part: self.options.backbone or default for part, default in SOURCE_BACKBONES.items()}

    def runner(self, backbone: str | None = None, source_epochs: int | None = None) -> Runner:
        """A new runner, which trains its source models on this backbone."""
        options = self.options
        backbone = backbone or self.backbone
        return Runner(options.device, self.folder, backbone, options.image_size, options.request, source_epochs)


@dataclass(frozen=True)
class Findings:
    """What a suite measured.

    Attributes:
        results: Its part of results.json. `rows` and `cases` are always there.
        tables: The body of results.md.
        backbones: Those of its source models, for the heading.
        plots: The content of each PNG file, by its name.
    """

    results: dict[str, Any]
    tables: str
    backbones: Sequence[str]
    plots: Mapping[str, bytes] = field(default_factory=dict)

    @classmethod
    def of_cases(cls, backbone: str, records: list[dict[str, Any]], tables: str) -> "Findings":
        """For a suite that has a record for each case, and no summary rows."""
        return cls({"backbone": backbone, "rows": [], "cases": records}, tables, [backbone])


@dataclass(frozen=True)
class Suite(Generic[Cases]):
    """One thing that `bench` can measure.

    Attributes:
        open_cases: Opens every input, so that a mistake in one shows before any long work.
        run: Runs and scores the cases that `open_cases` gave.
        rows: The methods that it compares where none is named. With `--labels`, they are `rows_with_labels`.
        check: Refuses the options that it cannot follow.
        takes_labels: Whether it accepts `--labels`. `takes_find` says the same of `--find`.
        classes: The only classes that it reads, unless the user names others.
    """

    open_cases: Callable[[Benchmark], Cases]
    run: Callable[[Benchmark, Cases], Findings]
    rows: Sequence[str] = ("shot+elr",)
    rows_with_labels: Sequence[str] = ("auto",)
    check: Callable[[Options], None] | None = None
    takes_labels: bool = False
    takes_find: bool = False
    classes: Sequence[str] = ()


def check_plain_auto(options: Options) -> None:
    """The check of a suite that measures `auto` with its teacher, in the unsupervised setting."""
    if options.setting != "uda" or options.oracle or options.teacher == "none":
        raise UsageError(
            f"`bench {options.name}` works with none of --teacher none, --setting and --oracle. Leave them out."
        )


def open_fields(benchmark: Benchmark, unseen: float = 0) -> list[Case]:
    """The cases of a suite whose root is laid out as SET/DOMAIN/CLASS."""
    options = benchmark.options
    return field_cases(options.root, benchmark.read, options.seeds, options.pairs, options.setting, unseen)
