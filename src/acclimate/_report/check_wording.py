"""What a check has measured, in plain words."""

from collections.abc import Callable
from dataclasses import dataclass

from acclimate._analysis.checks import Alarms, Check, FindCheck, Judgement
from acclimate._analysis.strata import Figure
from acclimate._models.alarm import FEWEST_FINDS, percent
from acclimate._report.find_wording import sought
from acclimate._report.status import GO_ON, KEEP_ORIGINAL, TAKE, TEACH, Advice
from acclimate._result import Result, SearchResult

# With fewer answers, an interval runs nearly from 0 to 100%.
FEWEST_ANSWERS = 10
_IS_WORSE = "Keep your original model: the check shows that the adapted model is worse."


@dataclass(frozen=True)
class FigureTable:
    """The check's figures as text. Each row has its title, a value and that value's interval."""

    title: str
    rows: list[tuple[str, str, str]]


def is_telling(check: Check | FindCheck | None) -> bool:
    """Whether the check has enough answers to go by."""
    if isinstance(check, FindCheck):
        return check.images >= FEWEST_ANSWERS and check.found >= FEWEST_FINDS
    return check is not None and (check.images >= FEWEST_ANSWERS or not (check.left or check.skipped))


def accuracy_of_recommended(result: Result, judgement: Judgement, check: Check) -> Figure:
    if judgement.prefers_teacher and check.teacher:
        return check.teacher
    return check.after if result.is_adapted else check.before


def accuracies(result: Result, judgement: Judgement, check: Check) -> str:
    """The measured accuracy of each model, as a sentence."""
    figures = [f"{_with_range(check.before)} for your model"]
    if result.has_two_models:
        figures.append(f"{_with_range(check.after)} for the adapted one")
    if judgement.prefers_teacher and check.teacher:
        figures.append(f"{_with_range(check.teacher)} on the teacher")
    return f"Measured accuracy on {check.images} images: {', '.join(figures)}. {skips(check)}".strip()


def skips(check: Check | FindCheck | None) -> str:
    """What the skipped images do to the figures, if there are any."""
    if check is None or not check.skipped:
        return ""
    return f"That leaves out the {check.skipped} that you skipped, so the ranges are wider."


def advice_to_find(result: Result, judgement: Judgement, check: FindCheck) -> Advice | None:
    """The advice on a search, from its measured recall and false alarms. None until both are measured."""
    assert result.find
    own = check.after if result.is_adapted else check.before
    subject = "it"
    if judgement.prefers_teacher and check.teacher_model:
        own = check.teacher_model
        subject = "the model on the teacher"
    rate = result.find.false_alarms
    if not (own.recall and own.false_alarms):
        return None
    names = sought(result.find.classes)
    figure = (
        f"Measured with {check.images} answers: {subject} catches {_with_range(own.recall)} of {names}, and raises an "
        f"alarm on {_with_range(own.false_alarms, _tenths)} of the other images. {skips(check)}"
    ).strip()
    if result.is_adapted and check.before.beats(own, rate):
        return Advice(_IS_WORSE, figure, True, *KEEP_ORIGINAL)
    if own.false_alarms.is_surely_over(rate):
        headline = f"The check shows more than the {percent(rate)} of false alarms that you allowed. Do not rely on it."
        return Advice(headline, figure, True, *TEACH)
    if own.recall.is_surely_under(1 / 2):
        return Advice(f"The check shows that it misses most of {names}. Do not rely on it yet.", figure, True, *TEACH)
    if own.recall.is_surely_over(1 / 2):
        return Advice(f"Use it: the check shows that it catches most of {names}.", figure, False, *TAKE)
    return Advice(f"The check does not show yet whether it catches most of {names}.", figure, result.unreliable, *GO_ON)


def waiting(check: Check | FindCheck | None) -> str:
    """What the check says while it has too few answers to go by."""
    if isinstance(check, FindCheck) and check.found < FEWEST_FINDS:
        return f"Too few were found to know the recall: {check.found} so far."
    return "The check needs about ten answers before it can say anything."


def accuracy_table(result: Result, check: Check | None) -> FigureTable:
    rows = [_row("Your original model", check.before if check else None, _whole)]
    if result.has_two_models:
        rows.append(_row("The adapted model", check.after if check else None, _whole))
        rows.append(_row("Difference, in points", check.difference if check else None, _points))
    if result.teacher and result.teacher.predicted is not None:
        rows.append(_row("On the teacher", check.teacher if check else None, _whole))
    return FigureTable("Accuracy", rows)


def recall_table(search: SearchResult, check: FindCheck | None) -> FigureTable:
    unmeasured = Alarms(None, None)
    models = {"original": check.before if check else unmeasured, "adapted": check.after if check else unmeasured}
    if search.teacher_scores is not None:
        models["on the teacher"] = (check.teacher_model if check else None) or unmeasured
    rows = [_row(f"Recall, {name}", alarms.recall, _whole) for name, alarms in models.items()]
    rows += [_row(f"False alarms, {name}", alarms.false_alarms, _tenths) for name, alarms in models.items()]
    return FigureTable("Measure", rows)


def _points(value: float) -> str:
    return f"{round(100 * value):+d}"


def _whole(value: float) -> str:
    return f"{value:.0%}"


def _tenths(value: float) -> str:
    return f"{value:.1%}"


def _row(title: str, figure: Figure | None, shown: Callable[[float], str]) -> tuple[str, str, str]:
    return (title, shown(figure.value), " to ".join(map(shown, figure.interval))) if figure else (title, "–", "–")


def _with_range(figure: Figure, shown: Callable[[float], str] = _whole) -> str:
    _, value, interval = _row("", figure, shown)
    return f"{value} ({interval})"
