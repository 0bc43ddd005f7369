"""`RunRecord`: all that a run records beside its models, and the view that a person's answers give of it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from acclimate._data.images import Images, absolute_name
from acclimate._data.pixels.sources import files_named
from acclimate._data.places import Place
from acclimate._deployment_layout import RUN_PREFIX, deployment_around
from acclimate._models.description import Description
from acclimate._output.layout import GIVEN, TEACHER_MODEL
from acclimate._output.predictions import Predictions
from acclimate._report.deployed import DeployedView, Service
from acclimate._report.status import GivenImages, RunStatus
from acclimate._report.view import View
from acclimate._result import Result
from acclimate._runs.answers import Answers
from acclimate._runs.confirming import Disagreements
from acclimate._runs.kinds import Kind, kind_of
from acclimate._runs.result_file import Listed, RunRequest
from acclimate._runs.spec import RunSpec
from acclimate._runs.switching import is_against_answers, moves_of, switched

AnyModel = TypeVar("AnyModel")


def listed(images: Images) -> Listed:
    """The images' names and rows, in the order in which they were given."""
    names = images.names
    return [(names[row], row) for row in images.given_order.tolist()]


@dataclass(frozen=True)
class RunRecord:
    """A run in memory, whether it is new or was read from its folder. It touches none of the run's files.

    Attributes:
        details: The content of `run.json`.
        request: How to make the run again, or None for a run that is not saved.
    """

    result: Result
    details: dict[str, Any]
    request: RunRequest | None
    disagreements: Disagreements

    @classmethod
    def of(cls, result: Result, details: dict[str, Any], request: RunRequest | None = None) -> Self:
        return cls(result, details, request, Disagreements(result))

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.result)

    @property
    def facts(self) -> dict[str, Any]:
        """The model's identity, the settings and the versions, which the report's appendix lists."""
        return {"model": self.details["model_id"]} | self.details["settings"] | self.details["versions"]

    def with_request(
        self,
        spec: RunSpec,
        target: Images,
        given: GivenImages,
        rows: Listed,
        automatic: Sequence[int],
        path: Path,
        choices: Mapping[str, Any],
    ) -> Self:
        """Add what it takes to label the run and to make it again, for a run that is to be saved at `path`."""
        names = list(map(absolute_name, target.names))
        places = [(name, Place.of(name)) for name in sorted(names)]
        request = RunRequest(
            arguments=spec.as_json(),
            choices=dict(choices),
            files=sorted(str(file) for file in files_named(names) if file.is_absolute()),
            pixels=target.scale.pixels,
            run=str(path.absolute()),
            listed=rows,
            questions={target.hashes[row].hex(): names[row] for row in self.disagreements.rows},
            images=given,
            automatic=automatic,
            boxes=[name for name, place in places if place.box],
            frames=[name for name, place in places if place.is_timed and not place.box],
        )
        return replace(self, request=request)

    def switched(self, by_owner: bool) -> Self:
        """The same run, handing over the other of its two models."""
        result = switched(self.result, by_owner)
        # The models differ on the same images as before, but the owner's choice changes what the answers settle.
        disagreements = Disagreements(result) if by_owner else self.disagreements
        return replace(self, result=result, disagreements=disagreements)

    def as_answers_say(self, models: dict[str, AnyModel], answers: Answers | None) -> tuple[Self, dict[str, AnyModel]]:
        """A new run and its models, by their folders' names, switched if the answers favour the other model."""
        if not is_against_answers(self.result, self.disagreements.judge(answers)):
            return self, models
        moves = moves_of(self.result, has_given=GIVEN in models)
        moved = {new: models[old] for new, old in moves.items()}
        if TEACHER_MODEL in models:
            moved[TEACHER_MODEL] = models[TEACHER_MODEL]
        return self.switched(by_owner=False), moved

    def predictions(
        self, rows: Listed, model: Description, automatic: Sequence[int], skipped: dict[str, str]
    ) -> Predictions:
        """The predictions of the `model` that is handed over, whose classes may lack some of the result's.

        Only the given model can have thresholds for review, and they keep the `automatic` rows from it. A model that
        has taken its place sends every image.
        """
        names = [name for name, _ in rows]
        order = [row for _, row in rows]
        columns = list(map(self.result.classes.index, model.classes))
        probabilities = self.result.after[order].take(columns, axis=1)
        sought = model.find.classes if model.find else ()
        review = None
        if model.review:
            review = np.isin(order, automatic if model.review.rules else (), invert=True)
        return Predictions._of(names, probabilities, model.classes, skipped, find=sought, review=review)

    def view(self, folder: Path | None, answers: Answers | None, gone: Collection[str] = ()) -> View:
        """What to tell the owner, given the answers so far. The images that are `gone` will never be asked about."""
        answered = answers or Answers.none()
        sample = self.kind.sample
        judgement = self.disagreements.judge(answers, gone)
        closed = {*gone, *(key for key, label in (answered.taught | answered.checked).items() if label)}
        status = RunStatus(
            folder=folder.absolute() if folder else None,
            model=self.details["model_name"],
            site=self.details["site"],
            date=self.details["date"][:10],
            labels=self.details["labels"],
            judgement=judgement,
            can_check=bool(set(sample.to_ask(answered)) - closed),
            can_teach=bool(set(self.result.ids) - closed - set(sample.reserved)),
            check=sample.measure(answers, gone) if answers else None,
            newer_answers=answers.newer_than(self.result, judgement.used) if answers else 0,
            has_newer_choices=bool(self.request and answered.choices.newer_than(self.request)),
            images=self.request.images if self.request else GivenImages(),
        )
        if status.folder and status.folder.name.startswith(RUN_PREFIX) and deployment_around(status.folder):
            return DeployedView(self.result, status, Service(status.folder.parent))
        return View(self.result, status)

    def details_in(self, view: View) -> dict[str, Any]:
        """The parts of `run.json` that say what the view says, and so may change with each answer."""
        result = self.result
        check = view.status.check
        return {
            "decision": result.decision,
            "confirmed": view.status.judgement.confirmed,
            "recommended": view.recommended,
            "unreliable": view.advice.is_unreliable,
            "estimated_accuracy": _before_and_after(result.estimates),
            "accuracy_range": _before_and_after(result.ranges),
            "estimated_recall": result.recalls or None,
            "measured": self.kind.sample.as_json(check) if check else None,
            "out_of_date": bool(view.staleness),
            "verdict": view.verdict,
            "warnings": view.warnings,
            "notes": view.notes,
            "changed": int((result.before.argmax(1) != result.after.argmax(1)).sum()),
        }


def _before_and_after(figures: Mapping[str, Any]) -> dict[str, Any] | None:
    return {when: figures[when] for when in ("before", "after")} if figures else None
