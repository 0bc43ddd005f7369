"""What `adapt` returns, and the record of it in `run.json`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acclimate._environment import describe_environment
from acclimate._fitting.recipes import Settings
from acclimate._models.storage import FORMAT_VERSION
from acclimate._report import experts, notes
from acclimate._result import Result
from acclimate._workflows.guard import ReadFromFiles
from acclimate._workflows.layout import MODEL, RUN_FILE
from acclimate._workflows.model import Model
from acclimate._workflows.outcome import Outcome
from acclimate._workflows.predictions import Predictions
from acclimate._workflows.problem import RunContext


@dataclass(frozen=True, eq=False)
class Run(ReadFromFiles):
    """The result of `adapt`.

    Attributes:
        model: The model to use. `decision` says whether it is the adapted one.
        predictions: That model's predictions for the images.
        verdict: What was done and why, in plain words.
        details: The content of run.json.
        path: The folder that it was saved in, if any.
        best_guess: The adapted model, where it was not adopted or has been refuted.
        teacher_model: A second model, built on the pretrained network `teacher` and not on your own architecture.
            `recommended` says whether to prefer it.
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
    def recommended(self) -> str:
        """The model to use, by the name of its folder: "model" or "teacher-model"."""
        return str(self.details["recommended"])

    @property
    def confirmed(self) -> bool | None:
        """Whether your answers show that the recommended model is better than yours. See `acclimate.confirm`.

        It is None until they settle that, and where the run made no new model to confirm.
        """
        return self.details["confirmed"]

    @property
    def unreliable(self) -> bool:
        """Whether `model` may well be poor here, is better only if the class shares are as assumed, or is worse."""
        return bool(self.details["unreliable"])

    @property
    def estimated_accuracy(self) -> dict[str, float] | None:
        """The accuracy to expect on later images of the site, "before" and "after", from 0 to 1.

        It is estimated without labels, and is None unless the model has a profile (see `acclimate.profile`).
        """
        return self.details["estimated_accuracy"]

    @property
    def accuracy_range(self) -> dict[str, list[float]] | None:
        """For each of `estimated_accuracy`, the lowest and the highest that it is likely to be."""
        return self.details["accuracy_range"]

    @property
    def measured(self) -> dict[str, Any] | None:
        """What was measured on a sample that you labelled on the page of `acclimate.label`, or None."""
        return self.details["measured"]

    @property
    def site(self) -> str:
        """The name of the site that the images count towards."""
        return str(self.details["site"])

    def _files_read(self) -> list[Path]:
        return self.model._files_read()


def details_of(outcome: Outcome, context: RunContext, settings: Settings, inputs: dict[str, str]) -> dict[str, Any]:
    result, data, step = outcome.result, outcome.solution.data, outcome.models[MODEL]._memory.steps[-1]
    sets = [data.target, *(part.images for part in (context.data.source, context.data.labelled) if part)]
    parts = {"source": context.data.source, "labelled": data.labelled, "labelled unknown": data.unknown}
    inputs = inputs | {name: part.fingerprint for name, part in parts.items() if part}
    if (count := len(result.pool.get("labels", ()))) > len(data.labelled or ()):
        inputs["labelled"] = f"{count} images, {count - len(data.labelled or ())} of them remembered by the model"
    of_source = {each.code: each.values for each in result.reasons if each.code.startswith("source-") and each.values}
    return {
        "format_version": FORMAT_VERSION,
        "model_id": step.id,
        "parent_id": step.parent,
        "model_name": _model_name(context),
        "date": step.date,
        "site": step.site,
        "labels": step.labels,
        "settings": settings | outcome.solution.settings | result.settings,
        "inputs": inputs,
        **{code.replace("-", "_"): values for code, values in of_source.items()},
        "earlier_sites": notes.site_rows(result),
        "find": result.find | {"trade": result.trade} if result.find else None,
        "teacher_model": next((each.values for each in result.reasons if each.code == "teacher-model"), None),
        "images": len(data.target),
        "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
        "candidates": experts.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=False)),
        "pixels": context.student.pixels.model_dump(mode="json"),
        **describe_environment(context.workbench.runtime.device),
    }


def _model_name(context: RunContext) -> str:
    """That of its folder or file, or else of its network. A RUN's model goes by the RUN's name."""
    place = Path(context.parent_folder) if context.parent_folder else context.given._place
    if place is None:
        architecture = context.given._classifier.trunk.architecture
        return architecture.origin or architecture.name
    return place.parent.name if place.name == MODEL and place.with_name(RUN_FILE).is_file() else place.name
