"""What a check has measured, in plain words."""

from collections.abc import Callable
from dataclasses import dataclass

from acclimate._analysis.checks import Alarms, Check, FindCheck, Judgement
from acclimate._analysis.strata import Figure
from acclimate._models.alarm import FEWEST_FINDS, percent
from acclimate._report.find_wording import sought
from acclimate._report.standing import Action, Advice
from acclimate._result import Result

# With fewer answers, an interval runs nearly from 0 to 100%.
FEWEST_ANSWERS = 10
_TEACH = Action.TEACH, "teach it, by labelling a few more images, and then update the model"
_GO_ON = Action.CHECK, "go on with the check"
_TAKE = Action.TAKE, "use it on new images"
_KEEP_ORIGINAL = Action.KEEP_ORIGINAL, "put your original model back"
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
    return check is not None and (check.images >= FEWEST_ANSWERS or not check.left)


def accuracy_of_recommended(result: Result, judgement: Judgement, check: Check) -> Figure:
    if judgement.prefers_teacher and check.teacher:
        return check.teacher
    return check.after if result.is_adapted else check.before


def accuracies(result: Result, judgement: Judgement, check: Check) -> str:
    figures = [f"{_with_range(check.before)} for your model"]
    if result.has_two_models:
        figures.append(f"{_with_range(check.after)} for the adapted one")
    if judgement.prefers_teacher and check.teacher:
        figures.append(f"{_with_range(check.teacher)} on the teacher")
    return f"Measured accuracy on {check.images} images: {', '.join(figures)}."


def advice_to_find(result: Result, check: FindCheck) -> Advice | None:
    own, rate = check.after if result.is_adapted else check.before, result.find["false_alarms"]
    if not (own.recall and own.false_alarms):
        return None
    names = sought(result.find["classes"])
    figure = (
        f"Measured with {check.images} answers: it catches {_with_range(own.recall)} of {names}, and raises an alarm "
        f"on {_with_range(own.false_alarms, _tenths)} of the other images."
    )
    if result.is_adapted and check.before.beats(check.after, rate):
        return Advice(_IS_WORSE, figure, True, *_KEEP_ORIGINAL)
    if own.false_alarms.interval[0] > rate:
        headline = f"The check shows more than the {percent(rate)} of false alarms that you allowed. Do not rely on it."
        return Advice(headline, figure, True, *_TEACH)
    if own.recall.value < 1 / 2:
        return Advice(f"The check shows that it misses most of {names}. Do not rely on it yet.", figure, True, *_TEACH)
    if own.recall.interval[0] < 1 / 2:
        return Advice(f"So far the check shows that it catches most of {names}.", figure, result.unreliable, *_GO_ON)
    return Advice(f"Use it: the check shows that it catches most of {names}.", figure, False, *_TAKE)


def waiting(check: Check | FindCheck | None, has_more: bool) -> str:
    """What the check says while it has no advice."""
    remedy = "Go on answering." if has_more else "No image is left, so adapt to more images."
    if isinstance(check, FindCheck) and check.found < FEWEST_FINDS:
        return f"Too few were found to know the recall: {check.found} so far. {remedy}"
    return f"The check needs about ten answers before it can say anything. {remedy}"


def figure_table(result: Result, check: Check | FindCheck | None) -> FigureTable:
    """It has the same rows before the first answer as after."""
    if result.find:
        pair = (check.before, check.after) if isinstance(check, FindCheck) else (Alarms(None, None),) * 2
        models = dict(zip(("original", "adapted"), pair, strict=True))
        rows = [_row(f"Recall, {name}", each.recall, _whole) for name, each in models.items()]
        rows += [_row(f"False alarms, {name}", each.false_alarms, _tenths) for name, each in models.items()]
        return FigureTable("Measure", rows)
    before, after, gain = (check.before, check.after, check.difference) if isinstance(check, Check) else (None,) * 3
    rows = [_row("Your original model", before, _whole), _row("The adapted model", after, _whole)]
    rows.append(_row("Difference, in points", gain, lambda value: f"{round(100 * value):+d}"))
    rows = rows if result.has_two_models else rows[:1]
    if result.by_teacher is not None:
        rows.append(_row("The model on the teacher", check.teacher if isinstance(check, Check) else None, _whole))
    return FigureTable("Accuracy", rows)


def _whole(value: float) -> str:
    return f"{value:.0%}"


def _tenths(value: float) -> str:
    return f"{value:.1%}"


def _row(title: str, figure: Figure | None, shown: Callable[[float], str]) -> tuple[str, str, str]:
    return (title, shown(figure.value), " to ".join(map(shown, figure.interval))) if figure else (title, "–", "–")


def _with_range(figure: Figure, shown: Callable[[float], str] = _whole) -> str:
    return "{1} ({2})".format(*_row("", figure, shown))
