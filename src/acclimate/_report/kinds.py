"""The words that differ between the kinds of run: classifying, finding, and correcting a detector's boxes."""

from collections.abc import Mapping
from dataclasses import replace

from acclimate._analysis.checks import Check, FindCheck, Judgement
from acclimate._data.labels.labelled import UNKNOWN, is_one_class
from acclimate._report import check_wording, experts, find_wording, notes, wording
from acclimate._report.check_wording import FigureTable
from acclimate._report.class_figures import losing_classes
from acclimate._report.status import LABEL_FALSE, Advice
from acclimate._result import OWNER_CHOSE, Result, SearchResult


class ClassifyingWords:
    """What to say of a run whose model is judged by its accuracy.

    Attributes:
        noun: What it calls one image. Several may be `of_no_class`.
        addition: What a model has gained if it is adapted although no candidate was chosen.
        has_grounds_in_verdict: Whether `grounds` belongs on the first screen, and not only in the notes.
    """

    noun = "image"
    of_no_class = "of no known class"
    addition = f"the class {UNKNOWN} added"
    has_grounds_in_verdict = False

    def __init__(self, result: Result) -> None:
        self._result = result

    def name_of(self, label: str) -> str:
        """What a person calls a class."""
        return label

    def advice(self, judgement: Judgement, check: Check | FindCheck | None) -> Advice:
        """The verdict and the next step. `check` is given only once it has enough answers to go by."""
        return wording.advice(self._result, judgement, check if isinstance(check, Check) else None)

    def grounds(self, is_settled: bool) -> str:
        """What the decision rests on. That no longer matters once answers have settled it, or the owner has chosen."""
        return "" if is_settled or self._result.reason(OWNER_CHOSE) else wording.grounds(self._result)

    def losing_classes(self, truth: Mapping[int, str]) -> list[str]:
        return losing_classes(self._result, truth)

    def suggestion(self) -> str:
        """A hint to use --find, if a class seems rare."""
        return find_wording.suggestion(self._result) if self._result.was_judged else ""

    def share_warnings(self) -> list[str]:
        return notes.share_warnings(self._result)

    def figure_table(self, check: Check | FindCheck | None) -> FigureTable:
        """The check's figures for the page. It has the same rows before the first answer as after."""
        return check_wording.accuracy_table(self._result, check if isinstance(check, Check) else None)

    def details(self) -> list[str]:
        """How the model was made, for experts."""
        return experts.details(self._result, experts.method(self._result))

    def score_meaning(self) -> str:
        return experts.score_meaning(self._result)


class BoxWords(ClassifyingWords):
    """What to say of a run on a detector's boxes, among which `(unknown)` means a false detection."""

    noun = "box"
    of_no_class = "false detections"
    addition = f"the class {UNKNOWN} for the false detections that it drops"

    def name_of(self, label: str) -> str:
        return "false detection" if label == UNKNOWN else label

    def advice(self, judgement: Judgement, check: Check | FindCheck | None) -> Advice:
        """Only labels teach a model to drop boxes, so one that has had none is sent for those."""
        result = self._result
        advice = super().advice(judgement, check)
        has_nothing_to_judge = not (result.has_two_models or judgement.needs_answers or check)
        if not has_nothing_to_judge or result.reason("camera-fault") or UNKNOWN in result.named(result.after):
            return advice
        action, step = LABEL_FALSE
        return replace(advice, headline=f"{advice.headline} It drops no box yet.", action=action, step=step)

    def suggestion(self) -> str:
        return "" if is_one_class(self._result.classes) else super().suggestion()

    def share_warnings(self) -> list[str]:
        return [] if is_one_class(self._result.classes) else super().share_warnings()


class FindingWords(ClassifyingWords):
    """What to say of a run with --find. While it hands over the given model, the advice is as for any other run."""

    addition = "a new threshold"
    has_grounds_in_verdict = True

    def __init__(self, result: Result, search: SearchResult) -> None:
        super().__init__(result)
        self._search = search

    def advice(self, judgement: Judgement, check: Check | FindCheck | None) -> Advice:
        measured = (
            check_wording.advice_to_find(self._result, judgement, check) if isinstance(check, FindCheck) else None
        )
        if measured:
            return measured
        if self._result.is_adapted:
            return find_wording.advice(self._result, self._search, judgement)
        return super().advice(judgement, None)

    def grounds(self, is_settled: bool) -> str:
        if self._result.is_adapted:
            return find_wording.grounds(self._result, self._search)
        return super().grounds(is_settled)

    def losing_classes(self, truth: Mapping[int, str]) -> list[str]:
        return []

    def suggestion(self) -> str:
        return ""

    def share_warnings(self) -> list[str]:
        """Those are about one class being nearly all, which is what --find expects."""
        return []

    def figure_table(self, check: Check | FindCheck | None) -> FigureTable:
        return check_wording.recall_table(self._search, check if isinstance(check, FindCheck) else None)

    def details(self) -> list[str]:
        return experts.details(self._result, "")

    def score_meaning(self) -> str:
        return find_wording.SCORE_MEANING


def words_for(result: Result) -> ClassifyingWords:
    if result.find:
        return FindingWords(result, result.find)
    return BoxWords(result) if result.has_boxes else ClassifyingWords(result)
