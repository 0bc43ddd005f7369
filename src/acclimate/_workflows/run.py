"""What `adapt` returns, and the record of it in `run.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acclimate._environment import describe_environment
from acclimate._fitting.recipes import Settings
from acclimate._models.storage import FORMAT_VERSION
from acclimate._report import wording
from acclimate._result import Result
from acclimate._workflows.carrying_out import Outcome
from acclimate._workflows.check import measured
from acclimate._workflows.guard import ReadFromFiles
from acclimate._workflows.layout import MODEL
from acclimate._workflows.model import Model
from acclimate._workflows.predictions import Predictions
from acclimate._workflows.strategies import Setting


@dataclass(frozen=True, eq=False)
class Run(ReadFromFiles):
    """The result of `adapt`.

    Attributes:
        verdict: What was done and why, in plain words.
        details: The content of run.json.
        path: The folder that it was saved in, if any.
        best_guess: Where the decision is "unsure", the adapted model that was not adopted.
        teacher_model: A model on the teacher's backbone, where that is expected to be clearly better.
    """

    model: Model
    predictions: Predictions
    verdict: str
    warnings: list[str]
    details: dict[str, Any] = field(repr=False)
    path: Path | None
    _result: Result = field(default=None, repr=False)  # type: ignore[assignment]
    best_guess: Model | None = None
    teacher_model: Model | None = None

    @property
    def decision(self) -> str:
        """One of "adopt", "keep" and "unsure". Unless it is "adopt", `model` is the one that was given.

        With `find`, "keep" means the given model with a new threshold.
        """
        return str(self.details["decision"])

    @property
    def unreliable(self) -> bool:
        """Whether `model` may well be poor on these images, or is better only if the class shares are as assumed."""
        return bool(self.details["unreliable"])

    @property
    def estimated_accuracy(self) -> dict[str, float] | None:
        """With a profile, "before" and "after", from 0 to 1. These are estimates for later images of the site."""
        return self.details["estimated_accuracy"]

    @property
    def accuracy_range(self) -> dict[str, list[float]] | None:
        """For each of `estimated_accuracy`, the lowest and the highest that it is likely to be."""
        return self.details["accuracy_range"]

    @property
    def measured(self) -> dict[str, Any] | None:
        """The figures of the labelling page's check, if the output folder held answers to it."""
        return self.details["measured"]

    @property
    def site(self) -> str:
        """The name of the site that the images count towards."""
        return str(self.details["site"])

    def _files_read(self) -> list[Path]:
        return self.model._files_read()


def details_of(outcome: Outcome, setting: Setting, settings: Settings, inputs: dict[str, str]) -> dict[str, Any]:
    result, data, step = outcome.result, outcome.solution.data, outcome.models[MODEL]._memory.steps[-1]
    sets = [data.target, *(part.images for part in (setting.data.source, setting.data.labelled) if part)]
    parts = {"source": setting.data.source, "labelled": data.labelled, "labelled unknown": data.unknown}
    inputs = inputs | {name: part.fingerprint for name, part in parts.items() if part}
    if (count := len(result.pool.get("labels", ()))) > len(data.labelled or ()):
        inputs["labelled"] = f"{count} images, {count - len(data.labelled or ())} of them remembered by the model"
    of_source = {each.code: each.values for each in result.reasons if each.code.startswith("source-") and each.values}
    return {
        "format_version": FORMAT_VERSION,
        "model_id": step.id,
        "parent_id": step.parent,
        "date": step.date,
        "site": step.site,
        "labels": step.labels,
        "settings": settings | outcome.solution.settings | result.settings,
        "inputs": inputs,
        **{code.replace("-", "_"): values for code, values in of_source.items()},
        "earlier_sites": wording.site_rows(result),
        "decision": result.decision,
        "unreliable": result.unreliable,
        "estimated_accuracy": {when: result.estimates[when] for when in ("before", "after")}
        if result.estimates
        else None,
        "accuracy_range": {when: result.ranges[when] for when in ("before", "after")} if result.ranges else None,
        "estimated_recall": result.recalls or None,
        "measured": measured(result, Path(setting.run_folder) if setting.run_folder else None),
        "find": result.find | {"trade": result.trade} if result.find else None,
        "teacher_model": next((each.values for each in result.reasons if each.code == "teacher-model"), None),
        "verdict": wording.verdict(result),
        "warnings": wording.warnings(result),
        "images": len(data.target),
        "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
        "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
        "candidates": wording.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=False)),
        "pixels": setting.student.pixels.model_dump(mode="json"),
        **describe_environment(setting.bench.runtime.device),
    }
