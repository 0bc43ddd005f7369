"""The `Run` that `adapt` returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from acclimate._loading.model import Model
from acclimate._output.guard import ReadFromFiles
from acclimate._output.predictions import Predictions
from acclimate._result import Result


@dataclass(frozen=True, eq=False, kw_only=True)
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
    _result: Result = field(repr=False)
    best_guess: Model | None
    teacher_model: Model | None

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
