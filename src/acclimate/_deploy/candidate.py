"""A deployment's latest run: what its answers make of it, and what the next run is to know from it."""

import shlex
import time
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import reduce
from itertools import takewhile
from typing import Any, Self

from acclimate._analysis.checks import Judgement
from acclimate._data.images import Images
from acclimate._data.tables.answers import ANSWERS_FILE, CHECK_FILE
from acclimate._data.wording import counted
from acclimate._deploy.folder import Deployment
from acclimate._deploy.gate import losing_sites
from acclimate._errors import UsageError, listing
from acclimate._files import write_text
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.sites import Memory
from acclimate._models.storage import read_classes_and_memory, read_description
from acclimate._output.layout import (
    BEST_GUESS,
    CONFIRM_FILE,
    GIVEN,
    MODEL,
    RESULT_FILE,
    TEACHER_MODEL,
    UNADAPTED,
    stored_id,
)
from acclimate._progress import say
from acclimate._runs.confirm_table import answers_in, record_answers
from acclimate._runs.folder import RunFolder
from acclimate._runs.inheritance import Inheritance
from acclimate._runs.kept_pictures import KeptPictures
from acclimate._runs.tables import questions_text

# A candidate that has had no answer for so long gives way to a new one.
PATIENCE_DAYS = 14
# Besides those that confirm and check it, a run keeps so many pictures that are worth labelling.
_TO_TEACH = 24
_ANSWERS_TEACH = "Your answers are kept, and teach the next candidate."


class Stage(StrEnum):
    """How far a run has got. BLOCKED is confirmed at its site, but would cost another. NOTHING has no question left."""

    WAITING = "waiting"
    IN_SERVICE = "in-service"
    REFUTED = "refuted"
    BLOCKED = "blocked"
    NOTHING = "nothing"


@dataclass(frozen=True)
class Standing:
    """What has come of a run.

    Attributes:
        model: The run's model that this is about, by the name of its folder.
        answers: How many have counted. `waiting` has the pictures to answer next.
    """

    stage: Stage
    verdict: str
    model: str
    answers: int
    waiting: list[str]

    @property
    def confirmed(self) -> bool | None:
        return {Stage.IN_SERVICE: True, Stage.REFUTED: False, Stage.BLOCKED: False}.get(self.stage)


class Candidate:
    """A deployment's latest run, which was made from the model in service or else made it."""

    def __init__(self, deployment: Deployment, run: RunFolder) -> None:
        self.deployment = deployment
        self.run = run

    @classmethod
    def of(cls, deployment: Deployment) -> Self | None:
        return cls(deployment, RunFolder.open(deployment.run)) if deployment.run else None

    @property
    def site(self) -> str:
        return str(self.run.record.details["site"])

    @property
    def answered_at(self) -> float:
        """When it last got an answer, or else was made, in seconds since the epoch."""
        files = (self.run.path / name for name in (RESULT_FILE, ANSWERS_FILE, CHECK_FILE))
        return max(file.stat().st_mtime for file in files if file.exists())

    @property
    def is_abandoned(self) -> bool:
        return time.time() - self.answered_at > PATIENCE_DAYS * 24 * 3600

    def keep_pictures(self, images: Images) -> None:
        """Copy those of a new run's images that it may ask about."""
        record = self.run.record
        worth_labelling = (
            record.result.ids[question.index] for question in record.kind.questions().next({}, _TO_TEACH)
        )
        asked = {*self.run.request.questions, *record.kind.sample.to_ask(self.run.answers()), *worth_labelling}
        KeptPictures.write(
            self.run.path, images.subset([row for row, key in enumerate(images.hashes) if key.hex() in asked])
        )
        self.run = RunFolder.open(self.run.path)
        write_text(self.run.path / CONFIRM_FILE, questions_text(self.run.question_paths.values()))

    def read_table(self, table: Any = None, only_new: bool = False) -> None:
        """Record the answers in a table, by default `confirm.csv`. With `only_new`, no earlier answer is replaced."""
        own_table = self.deployment.table
        if table is None and not own_table.is_file():
            return
        answers = answers_in(own_table if table is None else table, self.run, own_table)
        earlier = self.run.answers().given if only_new else {}
        record_answers(self.run, {key: label for key, label in answers.items() if not earlier.get(key)})

    def catch_up(self) -> Standing:
        """Settle it with any new answers in `confirm.csv`. A typing mistake there stops nothing else."""
        try:
            self.read_table(only_new=True)
        except UsageError as error:
            say(f"The answers in {CONFIRM_FILE} were not read. {error}")
        return self.settle()

    def settle(self) -> Standing:
        """Put it into service if its answers and the other sites allow, and keep `confirm.csv` in step."""
        self.run = self.run.as_answers_say()
        judgement = self.run.view(self.run.answers()).status.judgement
        stage, model, verdict = self.outcome_so_far(judgement) or self._promote(judgement)
        table = self.deployment.table
        paths = self.run.question_paths
        if stage is Stage.WAITING and not table.exists():
            write_text(table, questions_text(paths.values()))
        elif stage is not Stage.WAITING and table.exists():
            table.replace(self.run.path / CONFIRM_FILE)
        waiting = [paths[key] for key in judgement.waiting] if stage is Stage.WAITING else []
        return Standing(stage, verdict, model, len(judgement.used), waiting)

    def outcome_so_far(self, judgement: Judgement) -> tuple[Stage, str, str] | None:
        """Its stage, the name of the model that this is about, and the same in words. None if a promotion is due."""
        recommended = TEACHER_MODEL if judgement.prefers_teacher else MODEL
        subject = f"The candidate for “{self.site}”"
        if promoted := self._model_in_service():
            tally = judgement.teacher if promoted == TEACHER_MODEL else judgement.adapted
            words = self._in_service_words() if tally and tally.is_better else self._unconfirmed_words()
            return Stage.IN_SERVICE, promoted, words
        if judgement.needs_answers:
            return Stage.WAITING, recommended, self._waiting_words(judgement)
        if judgement.confirmed:
            return None
        if judgement.confirmed is False:
            return Stage.REFUTED, MODEL, f"{subject} is refuted, so the model in service stays. {_ANSWERS_TEACH}"
        return Stage.NOTHING, MODEL, f"No better model was found for “{self.site}”, so the one in service stays."

    def _promote(self, judgement: Judgement) -> tuple[Stage, str, str]:
        """Put the recommended model into service or, if another site would lose by it, the other confirmed one."""
        tallies = {MODEL: judgement.adapted, TEACHER_MODEL: judgement.teacher}
        names = [TEACHER_MODEL, MODEL] if judgement.prefers_teacher else [MODEL, TEACHER_MODEL]
        confirmed = [name for name in names if (tally := tallies[name]) and tally.is_better]
        serving = self.informed(self.deployment.model())
        losses = {}
        for name in confirmed:
            model = load(self.run.path / name, module=self.deployment.module)
            losses[name] = losing_sites(model, serving, self.run.result.site)
            if not losses[name]:
                successor = model._with_answers()._succeeding(serving._classifier.review)
                self.deployment.put_in_service(successor, "confirmed", self.site, self._pictures_for(model))
                return Stage.IN_SERVICE, name, self._in_service_words()
        name = confirmed[0]
        sites = listing(f"“{site}”" for site in losses[name])
        command = shlex.join(["acclimate", "deploy", str(self.run.path / name), "-o", str(self.deployment.path)])
        return (
            Stage.BLOCKED,
            name,
            (
                f"The candidate is better at “{self.site}”, but would lose accuracy at {sites}, so the model in "
                f"service stays. {_ANSWERS_TEACH} To accept that loss, run: {command}"
            ),
        )

    def _pictures_for(self, model: Model) -> Images | None:
        """Those to try int8 on. They lie near a tie and so overstate its changes, but only they can try a threshold."""
        kept = self.run.kept_pictures
        return kept.opened(self.run.request.rules) if kept and model.find else None

    def _in_service_words(self) -> str:
        deployment = self.deployment
        words = f"The candidate for “{self.site}” is confirmed, and is in service as the model {deployment.model_id}."
        review = read_description(deployment.current).review
        if review and not review.rules:
            words += " It sends every image to review, until `acclimate threshold` gives it a threshold of its own."
        return words

    def _unconfirmed_words(self) -> str:
        """For a model that is in service by answers which have since been taken back or outweighed."""
        deployment = self.deployment
        words = (
            f"The candidate for “{self.site}” is in service as the model {deployment.model_id}, but your answers no "
            "longer confirm it."
        )
        state = deployment.state
        earlier = [step.id for step in takewhile(lambda step: step.id != state.origin_id, state.promotions)]
        if not (earlier and deployment.earlier_model(earlier[-1]).is_dir()):
            return words
        return f"{words} To roll back, run: {deployment.rollback_command(earlier[-1])}"

    def _waiting_words(self, judgement: Judgement) -> str:
        so_far = f", and has {counted(len(judgement.used), 'answer')} so far" if judgement.used else ""
        place = shlex.quote(str(self.deployment.path))
        return (
            f"A candidate for “{self.site}” waits for your answers{so_far}. Until they confirm it, the old model "
            f"serves.\nNext: `acclimate label {place}`, or fill in {self.deployment.table} for "
            f"`acclimate confirm {place}`."
        )

    def _model_in_service(self) -> str | None:
        """Which of the run's models has been promoted, if any."""
        serving = self.deployment.state.origin_id
        names = (name for name in (MODEL, TEACHER_MODEL, BEST_GUESS) if self.run.has_model(name))
        return next((name for name in names if stored_id(self.run.path / name) == serving), None)

    def informed(self, serving: Model) -> Model:
        """The model in service, with all that this run has seen and been told. The next run starts from that."""
        _, memory = self.evidence()
        memory = replace(memory, original=serving._memory.original)
        # Those are the thresholds that were set since the run.
        known = {step.id for step in memory.steps}
        later = takewhile(lambda step: step.id not in known, reversed(serving._memory.steps))
        memory = reduce(Memory.with_step, reversed([step for step in later if step.action == "threshold"]), memory)
        return Model(serving._classifier, serving._training, memory=memory)

    def evidence(self) -> tuple[list[str], Memory]:
        """The classes and the memory of `informed`, which builds no network."""
        promoted = self._model_in_service()
        name = promoted or next(name for name in (UNADAPTED, GIVEN) if self.run.has_model(name))
        classes, memory = read_classes_and_memory(self.run.path / name)
        return classes, Inheritance(self.run, promoted or MODEL).with_answers(memory, classes)
