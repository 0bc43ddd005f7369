"""What `adapt` returns, and the models and records that it saves."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acclimate._auto.job import Job
from acclimate._auto.profiling import with_site
from acclimate._auto.results import Models
from acclimate._fitting.fit import Data
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.storage import write_model
from acclimate._models.trained_on import with_images
from acclimate._report import wording
from acclimate._result import Result
from acclimate._workflows.guard import ReadFromFiles
from acclimate._workflows.model import Model
from acclimate._workflows.output import BEST_GUESS, UNADAPTED
from acclimate._workflows.predictions import Predictions


@dataclass(frozen=True, eq=False)
class Run(ReadFromFiles):
    """The result of `adapt`.

    Attributes:
        verdict: What was done and why, in plain words.
        details: The content of run.json.
        path: The folder that it was saved in, if any.
        best_guess: Where the decision is "unsure", the adapted model that was not adopted.
    """

    model: Model
    predictions: Predictions
    verdict: str
    warnings: list[str]
    details: dict[str, Any] = field(repr=False)
    path: Path | None
    _result: Result = field(default=None, repr=False)  # type: ignore[assignment]
    best_guess: Model | None = None

    @property
    def decision(self) -> str:
        """One of "adopt", "keep" and "unsure". Unless it is "adopt", `model` is the one that was given."""
        return str(self.details["decision"])

    @property
    def unreliable(self) -> bool:
        """Whether `model` is probably poor on these images, even if it is better than before."""
        return bool(self.details["unreliable"])

    @property
    def estimated_accuracy(self) -> dict[str, float] | None:
        """With a profile, "before" and "after", from 0 to 1. These are estimates made without labels."""
        return self.details["estimated_accuracy"]

    def _files_read(self) -> list[Path]:
        return self.model._files_read()


def summary(result: Result, data: Data) -> dict[str, Any]:
    sets = [data.target, *(part.images for part in (data.source, data.labelled) if part)]
    return {
        "decision": result.decision,
        "unreliable": result.unreliable,
        "estimated_accuracy": {when: result.estimates[when] for when in ("before", "after")}
        if result.estimates
        else None,
        "verdict": wording.verdict(result),
        "warnings": wording.warnings(result),
        "images": len(data.target),
        "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
        "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
        "candidates": wording.candidate_rows(result),
        "history": result.history,
        "prior": None if data.prior is None else dict(zip(result.classes, data.prior.tolist(), strict=False)),
    }


def models_to_save(
    bench: Workbench, given: Model, models: Models, result: Result, data: Data, job: Job | None
) -> dict[str, Model]:
    """By the name of each one's folder, with the records that travel with it."""
    start, teacher = given._classifier, job.teacher if job else None
    profile = job.profile if job and job.profile and teacher else given._profile
    labelled = [key for part in (data.source, data.labelled) if part for key in part.images.hashes]
    learned = with_images(given._training, labelled=labelled, unlabelled=data.target.hashes)

    def settled_in(classifier: Classifier, estimate: str) -> Model:
        site = profile and with_site(bench, profile, classifier, data.target, teacher, result.estimates.get(estimate))
        return Model(classifier, given._training if classifier is start else learned, profile=site)

    unadapted = Model(start, given._training, profile=profile)
    if models.best_guess:
        return {"model": unadapted, BEST_GUESS: settled_in(models.best_guess, "best_guess")}
    return {"model": settled_in(models.chosen, "after")} | ({} if models.chosen is start else {UNADAPTED: unadapted})


def write_models(folder: Path, models: dict[str, Model]) -> None:
    for name, model in models.items():
        write_model(model._classifier, folder / name, model._training, model._profile)
