"""The one view of a run, which the page, `report.html`, `run.json` and the command all show."""

import shlex
from dataclasses import dataclass, replace
from functools import cached_property

from acclimate._analysis.checks import Check
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.wording import counted
from acclimate._errors import listing
from acclimate._report import appearance_wording, charts, check_wording, notes
from acclimate._report.class_figures import (
    ClassFigure,
    ConfidenceFigure,
    class_figures,
    confidence_figures,
)
from acclimate._report.kinds import ClassifyingWords, words_for
from acclimate._report.status import ADAPT, TAKE, TEACH, Action, Advice, NextStep, RunStatus
from acclimate._result import OWNER_CHOSE, UNCHANGED, UNSURE, Result

_LOSING_CLASSES_NAMED = 3
_SOURCE_UNKNOWN = "Nothing is known of the images that your model was trained on, so the new one may do worse on those."


@dataclass(frozen=True)
class View:
    """All that is said of a run, from its result and where it stands. A sentence that does not apply is empty.

    Attributes:
        can_adapt: Whether the owner may make the run again, with options of their own.
    """

    result: Result
    status: RunStatus

    template = "report.html"
    can_adapt = True
    to_learn_a_class = "Label more such images, or choose the class under Options as a rare one to catch."

    @cached_property
    def words(self) -> ClassifyingWords:
        return words_for(self.result)

    @property
    def identity(self) -> object:
        """What it depends on beside its result."""
        return self.status

    @property
    def is_measured(self) -> bool:
        """Whether the check has enough answers to go by."""
        return check_wording.is_telling(self.status.check)

    @cached_property
    def advice(self) -> Advice:
        """The verdict and the one next step, for every screen and file."""
        advice = self.words.advice(self.status.judgement, self.status.check if self.is_measured else None)
        action, step = self._possible_step(advice)
        return replace(advice, action=action, step=step)

    @property
    def conclusion(self) -> str:
        """What the answers have settled, if anything."""
        return self.advice.headline if self.status.judgement.confirmed is not None else ""

    def _possible_step(self, advice: Advice) -> NextStep:
        """The advised step, or another if the run is out of date or that step's screen would be empty.

        Only a model that is known to be worse is more urgent than an update.
        """
        status = self.status
        step = (advice.action, advice.step)
        if self.staleness and advice.action is not Action.KEEP_ORIGINAL:
            return Action.UPDATE, "update the model"
        if advice.action is Action.CHECK and not status.can_check:
            is_in_doubt = advice.is_unreliable or (self.result.is_adapted and not status.judgement.confirmed)
            step = TEACH if is_in_doubt else TAKE
        return ADAPT if step[0] is Action.TEACH and not status.can_teach else step

    @property
    def recommended(self) -> str:
        """The model to use, by the name of its folder."""
        return "teacher-model" if self.status.judgement.prefers_teacher else "model"

    @property
    def is_adapted_on_offer(self) -> bool:
        """Whether the adapted model is handed over, or may yet be."""
        result = self.result
        is_open = self.status.judgement.needs_answers and not result.reason(OWNER_CHOSE)
        return result.is_adapted or (result.has_two_models and is_open)

    @property
    def costs(self) -> str:
        """What the adapted model loses, or may lose. It belongs to the headline."""
        result = self.result
        if not self.is_adapted_on_offer:
            return ""
        losses = [f"at the site “{reason.values['site']}”" for reason in result.reasons if reason.code == "site-lost"]
        if classes := self.words.losing_classes(self._truth):
            losses.append(f"on {listing((f'“{name}”' for name in classes), _LOSING_CLASSES_NAMED)}")
        lost = f"The adapted model seems to lose accuracy {' and '.join(losses)}." if losses else ""
        unknown = _SOURCE_UNKNOWN if result.reason("source-not-kept") else ""
        return " ".join(filter(None, [lost, unknown]))

    @property
    def subject(self) -> str:
        """Which model, site, date and images the run is about."""
        status = self.status
        what = f"Model “{status.model}” at the site “{status.site}”," if status.model else "This run was made"
        return f"{what} on {status.date}, with {self.made_with}."

    @property
    def made_with(self) -> str:
        used = counted(self.status.labels, "label") if self.status.labels else "no labels"
        return f"{counted(len(self.result.hashes), self.words.noun)} and {used}"

    @property
    def staleness(self) -> str:
        """Why the result is out of date, or nothing if it is not."""
        newer = []
        if self.status.newer_answers:
            newer.append(counted(self.status.newer_answers, "newer answer"))
        if self.status.has_newer_choices:
            newer.append("newer options")
        return f"This result is out of date: it was made without your {' and '.join(newer)}." if newer else ""

    @property
    def grounds(self) -> str:
        """What the decision rests on."""
        return self.words.grounds(is_settled=self.status.judgement.confirmed is not None or self.is_measured)

    @property
    def _truth(self) -> dict[int, str]:
        check = self.status.check
        return dict(check.truth) if isinstance(check, Check) else {}

    @cached_property
    def classes(self) -> list[ClassFigure]:
        return class_figures(self.result, self._truth)

    @property
    def confidences(self) -> list[ConfidenceFigure]:
        return confidence_figures(self.result, self._truth)

    @property
    def has_expected_accuracy(self) -> bool:
        """Whether to show the accuracy to expect at each confidence. That takes an estimate for all the images."""
        return bool(self.result.estimates) and self.result.expected is not None

    @property
    def skips(self) -> str:
        check = self.status.check
        if not (check and check.skipped):
            return ""
        return f"It leaves out the {check.skipped} that you skipped, so it may be too high."

    @property
    def weaknesses(self) -> list[str]:
        """The classes that the check shows to do badly, the worst in full, and the images that are of none."""
        weak = [figure for figure in self.classes if figure.does_badly and figure.is_measured]
        sentences = [_measured_weakness(weak[0], self.words)] if weak else []
        if weak[1:]:
            others = (f"“{self.words.name_of(figure.name)}”" for figure in weak[1:])
            sentences.append(f"It also does badly on {listing(others)}.")
        named = set(self.result.answers.values()) - {UNKNOWN, *(figure.name for figure in weak)}
        unlearned = [f"“{figure.name}”" for figure in self.classes if figure.name in named and not figure.after]
        if unlearned and self.result.is_adapted:
            sentences.append(f"It has not learned {listing(unlearned)} from your answers. {self.to_learn_a_class}")
        if self.result.reason("seem-unknown") and self.result.unknown is not None:
            odd = counted(int(self.result.unknown.sum()), self.words.noun)
            sentences.append(
                f"{odd} seem to be {self.words.of_no_class}. The model still gives each a class, and no estimate "
                "counts those mistakes."
            )
        return sentences

    @property
    def drops(self) -> str:
        """How many of the run's boxes the model that is handed over drops."""
        result = self.result
        dropped = int((result.named(result.after) == UNKNOWN).sum())
        return f"The model drops {counted(dropped, 'box')} as false." if result.has_boxes and dropped else ""

    @property
    def next_step(self) -> str:
        if self.status.folder is None:
            remedy = "" if self.advice.action is Action.TAKE else " For that, give `adapt` an output folder."
            return f"Next: {self.advice.step}.{remedy}"
        if self.advice.action is Action.CONFIRM:
            return f"Next: {self.advice.step}, with `{self.next_command}` or in confirm.csv for `acclimate confirm`."
        return f"Next: {self.advice.step}: `{self.next_command}`"

    @property
    def next_command(self) -> str:
        """The shell command that takes the next step."""
        if self.advice.action is Action.TAKE:
            return self.serving_command(self.recommended)
        if self.advice.action is Action.ADAPT:
            images = self.status.images.more
            return shlex.join(["acclimate", "adapt", self.place(self.recommended), *images, "-o", "NEW_RUN"])
        return shlex.join(["acclimate", "label", str(self.status.folder)])

    def serving_command(self, model: str) -> str:
        """A command that predicts with this model. It names the run's images if they are there, and so runs as is."""
        images = self.status.images.same_again
        return shlex.join(["acclimate", "predict", self.place(model), *images, "-o", "predictions.csv"])

    def export_command(self, model: str) -> str:
        return shlex.join(["acclimate", "export", self.place(model), "-o", f"{model}.onnx"])

    def place(self, name: str) -> str:
        """Where a model of the run is: its folder, or for a run that was not saved its attribute of `Run`."""
        return str(self.status.folder / name) if self.status.folder else f"run.{name.replace('-', '_')}"

    @property
    def served(self) -> str:
        """Which model the run hands over."""
        result = self.result
        place = self.place("model")
        if not result.is_adapted:
            own = "only imitates your model." if result.reason("imitation") else "is your model, unchanged."
            other = f" The adapted one is {self.place('best-guess')}." if result.has_two_models else ""
            return f"{place} {own}{other}"
        if result.chosen == UNCHANGED and result.first_decision != UNSURE:
            return f"{place} is your model, with {self.words.addition}."
        return f"{place} is the adapted model."

    @property
    def teacher_model(self) -> str:
        """Where the model on the teacher is, and what it costs. It is not offered once answers have refuted it."""
        teacher = self.result.teacher
        judgement = self.status.judgement
        if teacher is None or (judgement.teacher and judgement.teacher.is_better is False):
            return ""
        built = f"{self.place('teacher-model')} learned the same on {teacher.backbone}"
        built += ", and is the one to prefer." if judgement.prefers_teacher else "."
        caught = f" It catches {teacher.caught} of the {teacher.found} finds." if teacher.found else ""
        return (
            f"{built}{caught} It takes {_computation(teacher.work)} for each image, and its weights are "
            f"{teacher.megabytes} MB against {teacher.own_megabytes} MB."
        )

    @property
    def recommendation(self) -> str:
        """Which model the run hands over, and the one on the teacher if that is to be preferred."""
        teacher = self.result.teacher
        if not (teacher and self.status.judgement.prefers_teacher):
            return self.served
        caught = f"catches {teacher.caught} of the {teacher.found} finds and " if teacher.found else ""
        work = f"which {caught}takes {_computation(teacher.work)}"
        return f"{self.served} Recommended: {self.place('teacher-model')}, {work}."

    @property
    def remarks(self) -> list[str]:
        """Hints about rare classes, and what the adapted model means for the other sites."""
        return list(filter(None, [self.words.suggestion(), *self.other_sites]))

    @property
    def other_sites(self) -> list[str]:
        result = self.result
        elsewhere = [notes.old_site(result), notes.other_sites(result)] if self.is_adapted_on_offer else []
        return list(filter(None, elsewhere))

    @property
    def what_changed(self) -> str:
        """How the images look beside those of the nearest site."""
        shift = self.result.appearance
        return appearance_wording.what_changed(shift) if shift else ""

    @property
    def appearance_plots(self) -> charts.BoxPlots | None:
        shift = self.result.appearance
        return charts.box_plots(shift) if shift else None

    @cached_property
    def warnings(self) -> list[str]:
        return [*notes.warnings(self.result, self.is_adapted_on_offer), *self.words.share_warnings()]

    @property
    def details(self) -> list[str]:
        """The notes for experts."""
        return [*self.words.details(), *notes.notes(self.result, self.can_adapt)]

    @property
    def notes(self) -> list[str]:
        """What the report says under its first screen."""
        return list(filter(None, [self.grounds, self.teacher_model, *self.remarks, self.what_changed, *self.details]))

    @property
    def verdict(self) -> str:
        """The report's first screen, a line for each part."""
        threshold = self.grounds if self.words.has_grounds_in_verdict else ""
        headline = f"{self.advice.headline} {self.costs}".strip()
        lines = [headline, self.subject, self.staleness, self.advice.figure, threshold, " ".join(self.weaknesses)]
        return "\n".join(filter(None, [*lines, self.drops, self.recommendation, self.next_step]))


def _measured_weakness(figure: ClassFigure, words: ClassifyingWords) -> str:
    right = figure.said[figure.name]
    checked = figure.said.total()
    if figure.name == UNKNOWN:
        return f"It gives a class to {checked - right} of the {checked} checked images that are {words.of_no_class}."
    return (
        f"It does badly on “{figure.name}”: it finds {right} of the {checked} that you checked, and most often "
        f"mistakes it for “{words.name_of(figure.mistaken_for or '')}”."
    )


def _computation(ratio: float) -> str:
    return "the same computation" if round(ratio, 1) == 1 else f"{ratio:.1f} times the computation"
