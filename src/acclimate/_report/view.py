"""The one view of a run, which the page, `report.html`, `run.json` and the command all show."""

import os
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from acclimate._analysis.checks import Check, Winner
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._errors import listing
from acclimate._report import check_wording, experts, find_wording, notes, wording
from acclimate._report.class_figures import ClassFigure, ConfidenceFigure, class_figures, confidence_figures
from acclimate._report.standing import Action, Advice, Standing
from acclimate._result import UNCHANGED, Result

_WEAK_CLASSES_SHOWN = 5
# What stands for the model and the site in the run of an earlier release.
_UNNAMED = "unnamed"
_SERVING_COSTS = (
    "It takes {work:.1f} times the computation for each image, and its weights are {megabytes} MB against "
    "{own_megabytes} MB."
)
_OTHER_MODEL = "A model with another architecture should do better here. It was saved too, and is described below."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class View:
    result: Result
    standing: Standing

    @cached_property
    def measured_advice(self) -> Advice | None:
        return check_wording.advice(self.result, self.standing.check)

    @cached_property
    def advice(self) -> Advice:
        """A measurement overrules an estimate. Only a model that is known to be worse is more urgent than an update."""
        is_search = self.result.find and self.result.is_adapted
        advice = self.measured_advice or (find_wording if is_search else wording).advice(self.result)
        if self.staleness and advice.action is not Action.KEEP_ORIGINAL:
            return replace(advice, action=Action.UPDATE, step="update the model")
        return advice

    @property
    def subject(self) -> str:
        standing = self.standing
        used = counted(standing.labels, "label") if standing.labels else "no labels"
        images = counted(len(self.result.hashes), "image")
        is_named = {standing.model, standing.site} != {_UNNAMED}
        what = f"Model “{standing.model}” at the site “{standing.site}”," if is_named else "This run was made"
        return f"{what} on {standing.date}, with {images} and {used}."

    @property
    def staleness(self) -> str:
        newer = [counted(self.standing.newer_answers, "newer answer")] if self.standing.newer_answers else []
        newer += ["newer options"] if self.standing.has_newer_choices else []
        return f"This result is out of date: it was made without your {' and '.join(newer)}." if newer else ""

    @property
    def grounds(self) -> str:
        if self.result.find and self.result.is_adapted:
            return find_wording.grounds(self.result)
        is_settled = self.measured_advice or self.result.reason(wording.OWNER_CHOSE)
        other = _OTHER_MODEL if self.teacher_model and not self.result.is_adapted else ""
        return " ".join(filter(None, ["" if is_settled else wording.grounds(self.result), other]))

    @property
    def _truth(self) -> dict[int, str]:
        return dict(check.truth) if isinstance(check := self.standing.check, Check) else {}

    @cached_property
    def classes(self) -> list[ClassFigure]:
        return class_figures(self.result, self._truth)

    @property
    def confidences(self) -> list[ConfidenceFigure]:
        return confidence_figures(self.result, self._truth)

    @property
    def has_expected_accuracy(self) -> bool:
        """Where the accuracy of all the images cannot be estimated, that of the surer ones cannot be either."""
        return bool(self.result.estimates) and self.result.expected is not None

    @property
    def weaknesses(self) -> list[str]:
        """A sentence for each class that does badly, and one for the images that are of none."""
        weak = [each for each in self.classes if each.does_badly]
        shown = weak[:_WEAK_CLASSES_SHOWN]
        sentences = [_measured_weakness(each) for each in shown if each.is_measured]
        if estimated := [f"{each.recall:.0%} for “{each.name}”" for each in shown if not each.is_measured]:
            sentences.append(f"It may do badly on some classes. Its estimated recall is {listing(estimated)}.")
        if rest := weak[_WEAK_CLASSES_SHOWN:]:
            sentences.append(f"It also does badly on {listing(f'“{each.name}”' for each in rest)}.")
        named = set(self.result.answers.values()) - {UNKNOWN, *(each.name for each in weak)}
        if unlearned := [f"“{each.name}”" for each in self.classes if each.name in named and not each.after]:
            sentences.append(
                f"It has not learned {listing(unlearned)} from your answers. Label more such images, or choose the "
                "class under Options as a rare one to catch."
            )
        if self.result.reason("seem-unknown") and self.result.unknown is not None:
            odd = counted(int(self.result.unknown.sum()), "image")
            sentences.append(
                f"{odd} seem to be of no known class. The model still gives each a class, and no estimate counts those "
                "mistakes."
            )
        return sentences

    @property
    def next_step(self) -> str:
        if self.standing.folder is None:
            remedy = "" if self.advice.action is Action.TAKE else " For that, give `adapt` an output folder."
            return f"Next: {self.advice.step}.{remedy}"
        return f"Next: {self.advice.step}: `{self.next_command}`"

    @property
    def next_command(self) -> str:
        if self.advice.action is Action.TAKE:
            return self.serving_command
        return shlex.join(["acclimate", "label", str(self.standing.folder)])

    @property
    def serving_command(self) -> str:
        """It names the run's own images, if their files are still there, so that it runs as it stands."""
        files = self.result.request.get("files", [])
        is_there = len({Path(file).anchor for file in files}) == 1 and Path(files[0]).exists()
        images = os.path.commonpath(files) if is_there else "images"
        return shlex.join(["acclimate", "predict", self.place("model"), images, "-o", "predictions.csv"])

    @property
    def export_command(self) -> str:
        return shlex.join(["acclimate", "export", self.place("model"), "-o", "model.onnx"])

    def place(self, name: str) -> str:
        return str(self.standing.folder / name) if self.standing.folder else f"run.{name.replace('-', '_')}"

    @property
    def served(self) -> str:
        """Which model the run hands over."""
        result, place = self.result, self.place("model")
        if not result.is_adapted:
            own = "only imitates your model." if result.reason("imitation") else "is your model, unchanged."
            other = f" The adapted one is {self.place('best-guess')}." if result.has_two_models else ""
            return f"{place} {own}{other}"
        if result.chosen == UNCHANGED and not result.reason(wording.OWNER_CHOSE):
            return f"{place} is your model, with " + (
                "a new threshold." if result.find else f"the class {UNKNOWN} added."
            )
        return f"{place} is the adapted model."

    @property
    def teacher_model(self) -> str:
        """It learned the same labels as the adapted model, so it is not offered once that has been turned down."""
        result, check = self.result, self.standing.check
        is_beaten = isinstance(check, Check) and check.winner is Winner.ORIGINAL
        is_declined = result.reason(wording.OWNER_CHOSE) and not result.is_adapted
        reason = result.reason("teacher-model")
        if reason is None or is_beaten or is_declined or self.advice.action is Action.KEEP_ORIGINAL:
            return ""
        values = reason.values
        if self.result.find:
            gain = "should catch more at the same rate of false alarms."
            gain += " It catches {caught} of the {found} finds.".format(**values) if values["found"] else ""
        else:
            gain = f"should be about {100 * values['gain']:.0f} points more accurate."
            gain += " It is better only if the class shares are as the run assumed." if values["assumes_shares"] else ""
        built = f"{self.place('teacher-model')}, which is built on {values['backbone']},"
        return f"{built} {gain} {_SERVING_COSTS.format(**values)}"

    @property
    def remarks(self) -> list[str]:
        result = self.result
        rare = find_wording.suggestion(result) if result.was_judged and not result.find else ""
        return list(filter(None, [rare, notes.old_site(result), notes.other_sites(result)]))

    @cached_property
    def warnings(self) -> list[str]:
        return notes.warnings(self.result)

    @property
    def verdict(self) -> str:
        """The report's first screen, a line for each part. After a blank line comes the rest."""
        advice = self.advice
        first = [advice.headline, self.subject, self.staleness, advice.figure, self.grounds, *self.weaknesses]
        rest = [self.served, self.teacher_model, *self.remarks, *experts.details(self.result)]
        return "\n\n".join("\n".join(filter(None, lines)) for lines in ([*first, self.next_step], rest))


def _measured_weakness(figure: ClassFigure) -> str:
    right, checked = figure.said[figure.name], figure.said.total()
    if figure.name == UNKNOWN:
        return f"It gives a class to {checked - right} of the {checked} checked images that are of no known class."
    return (
        f"It does badly on “{figure.name}”: it finds {right} of the {checked} that you checked, and most often "
        f"mistakes it for “{figure.mistaken_for}”."
    )
