"""The one description of a run: what the command parses, resuming compares, the page runs again and `history` shows."""

import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

from acclimate._data.reading import LABEL_OPTIONS, Reading, as_reading
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._files import StrPath
from acclimate._fitting.plan import Request
from acclimate._fitting.registry import AUTO
from acclimate._report.status import GivenImages


class RunKind(StrEnum):
    """The kinds of run. Each has a strategy of its own."""

    AUTO = "auto"
    FIND = "find"
    METHOD = "method"


@dataclass(frozen=True)
class RunSpec:
    """The arguments of `adapt` but its data. `source` is None where those images were in memory."""

    method: str = "auto"
    plugins: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    site: str | None = None
    source: str | None = None
    teacher: str | None = DEFAULT_TEACHER
    namer: str | None = DEFAULT_NAMER
    describe: StrPath | Mapping[str, str] | None = None
    unknown: bool = False
    keep_source: bool | None = None
    budget: float = DEFAULT_BUDGET
    prior: StrPath | Mapping[str, float] | None = None
    tune: str | None = None
    recipe: str | None = None
    epochs: int | None = None
    batch_size: int | None = None
    seed: int = 0
    backbone: str | None = None
    reading: Reading = field(default_factory=Reading)
    skip_bad: bool = False
    find: list[str] = field(default_factory=list)
    false_alarms: float | None = None

    @property
    def is_auto(self) -> bool:
        return self.method == AUTO

    @property
    def kind(self) -> RunKind:
        if not self.is_auto:
            return RunKind.METHOD
        return RunKind.FIND if self.find else RunKind.AUTO

    @property
    def request(self) -> Request:
        """The options of the training loop."""
        request = Request(self.tune, self.recipe, self.epochs, self.batch_size, self.seed, self.settings)
        return replace(request, tune="head") if self.keep_source else request

    @property
    def tunes_backbone(self) -> bool:
        """Whether the user asked for more than the head to be trained."""
        return self.tune not in (None, "head")

    @property
    def keeps_source(self) -> bool:
        """Whether the model must keep its other sites. That is the default, as far as --tune allows."""
        return self.keep_source is not False

    @property
    def teacher_name(self) -> str | None:
        """The teacher to load, or None for a run that uses none."""
        return self.teacher if self.is_auto and self.teacher != "none" else None

    @property
    def stated_prior(self) -> StrPath | Mapping[str, float] | None:
        """The prior that the user gave, or None if it only spells out what the method would assume anyway."""
        assumed = "estimate" if self.is_auto else "uniform"
        return None if self.prior == assumed else self.prior

    def as_json(self) -> dict[str, Any]:
        """The spec as it is stored. Its paths are absolute, so that it holds in any working folder."""
        places = {name: _located(getattr(self, name)) for name in ("source", "teacher", "namer", "backbone")}
        reading = self.reading.model_dump(mode="json", exclude={"boxes"})
        reading["image_folder"] = _located(self.reading.image_folder)
        if isinstance(self.reading.boxes, str | os.PathLike):
            reading["boxes"] = _located(self.reading.boxes) if self.reading._gives_boxes else self.reading.boxes
        whole = {option.name: getattr(self, option.name) for option in fields(self)} | places | {"reading": reading}
        whole |= {"plugins": list(self.plugins), "settings": dict(self.settings)}
        return json.loads(json.dumps(whole, default=str))

    def given_images(self, images: Any, matched: Collection[str]) -> GivenImages:
        """How these images were given. Of the reading options only the `matched` applied to them, and not to others."""
        reading = self.as_json()["reading"]
        names = {"boxes", *matched} - {*LABEL_OPTIONS}
        options = {name: value for name, value in reading.items() if name in names and value is not None}
        if self.reading._gives_boxes:
            # They may have been in memory.
            options.setdefault("boxes", "BOXES")
        if self.skip_bad:
            options["skip_bad"] = True
        return GivenImages(_located(images) if isinstance(images, str | os.PathLike) else None, options)

    @classmethod
    def from_json(cls, content: Mapping[str, Any]) -> Self:
        return replace(cls(**content), reading=as_reading(content.get("reading")))


def name_of(given: Any) -> str | None:
    """A path or a hub name as text, or the name of a network that is loaded already."""
    return os.fspath(given) if isinstance(given, str | os.PathLike) else getattr(given, "name", None)


def _located(given: StrPath | None) -> str | None:
    """The absolute path of a file or folder that exists. Anything else, such as a hub name, stays as it is."""
    if given is None:
        return None
    path = Path(given).expanduser()
    return str(path.absolute()) if path.exists() else str(given)
