"""What the owner has chosen on the page, for the next update."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, ValidationError

from acclimate._data.labels.labelled import known_classes
from acclimate._errors import UsageError
from acclimate._files import write_json
from acclimate._fitting.registry import AUTO
from acclimate._result import Result
from acclimate._runs.result_file import RunRequest
from acclimate._runs.spec import RunSpec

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
