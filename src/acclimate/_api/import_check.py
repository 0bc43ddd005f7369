"""`import --check`: prove a model's preprocessing on a few labelled images, or find a better one."""

import numpy as np

from acclimate._data.labels.labelled import Labelled
from acclimate._data.preprocessing import Preprocessing
from acclimate._engine.runtime import get_runtime
from acclimate._errors import UsageError, listing
from acclimate._models.importing.conventions import changed_settings, difference
from acclimate._models.importing.settings import CHECK_ORDER, Hints, Imported, Statement
from acclimate._models.importing.trial import BalancedAccuracy, Trial
from acclimate._progress import say

_SHOWN = 6
# With fewer images of each class, some order of the classes fits any answers.
_FEWEST_FOR_AN_ORDER = 3


def checked_on(labelled: Labelled, imported: Imported, hints: Hints) -> Imported:
    """With a clear winner's preprocessing, if there is one. What the flags set is kept."""
    if len(np.unique(labelled.labels)) < 2 or not labelled.images.are_pictures:
        raise UsageError(
            f"--check needs pictures of two or more classes, since a model that gives only one answer would pass on "
            f"one. Add some to {labelled.origin}."
        )
    classifier, start = imported.classifier, imported.classifier.preprocessing
    trial = Trial(classifier, labelled.images, labelled.labels, get_runtime("auto").device)
    kept = {name: getattr(start, name) for name in hints.flags.settings}
    if kept.keys() & {"squash", "pad"}:
        kept |= {"squash": start.squash, "pad": start.pad}
    guessed = {name for name, source in imported.sources.items() if source.is_guess}
    taken = trial.winner(start, kept)
    stated = {name: getattr(taken, name) for name in ("resize", "squash", "pad") if name not in guessed}
    taken = trial.best_crop(taken, stated)
    unbound = trial.winner(taken, {}) if kept else taken
    say(_scores(trial, start, taken, unbound))
    if hints.check_order is not False:
        _refuse_wrong_order(trial, classifier.classes)
    if unbound != taken:
        say(
            f"Warning: your flags are kept, but they lose. The model scores {trial.score(taken):.1%} with them, and "
            f"{trial.score(unbound):.1%} with {difference(unbound, taken)}. To take that, import again without them."
        )
    elif trial.is_near_chance(taken):
        say(
            f"Warning: The model is near chance on these images, at {trial.score(taken):.1%}, and no usual "
            "preprocessing helps. Check the order of the classes and the architecture, and that the images are like "
            "those that it was trained on."
        )
    elif rivals := _rivals(trial, taken, guessed):
        say(
            f"These images do not rule out {listing(rivals, _SHOWN)}. Other images may get other answers that way, so "
            "look in the training code, and give the right flags."
        )
    elif taken == start:
        say("Keeping the preprocessing as it was, since no other is clearly better on these images.")
    found = Statement(f"the check, on {len(trial.marking.labels)} images")
    sources = {**imported.sources, **dict.fromkeys(set(changed_settings(taken, start)) - kept.keys(), found)}
    return Imported(classifier.changed(preprocessing=taken).cpu(), sources)


def _rivals(trial: Trial, taken: Preprocessing, guessed: set[str]) -> list[str]:
    """The flags of other ways that did about as well, and differ only in what no flag or file has stated."""
    rivals = []
    for other in sorted(trial.runs.logits, key=trial.loss):
        changed = set(changed_settings(other, taken))
        is_tied = trial.score(other) >= trial.score(taken) and not trial.fits_better(taken, other)
        # A model often does as well, or better, with another crop than its own.
        is_close_crop = changed <= {"resize", "squash"} and not trial.beats(taken, other)
        if changed and changed <= guessed and (is_tied or is_close_crop):
            rivals.append(f"`{difference(other, taken)}` ({trial.score(other):.1%})")
    return list(dict.fromkeys(rivals))


def _scores(trial: Trial, start: Preprocessing, taken: Preprocessing, unbound: Preprocessing) -> str:
    tried = dict.fromkeys([taken, unbound, start, *trial.runs.logits])
    ranked = sorted(tried, key=lambda each: (-trial.score(each), trial.loss(each)))
    rows: list[str] = []
    losses = set()
    for each in ranked:
        # Ways that give these pictures the same pixels have the same loss, and take one row.
        if each in (start, taken, unbound) or (len(rows) < _SHOWN and trial.loss(each) not in losses):
            mark, text = "*" if each == taken else " ", difference(each, start) or "as it was imported"
            rows.append(f"{mark} {trial.score(each):6.1%}  {text}, with a loss of {trial.loss(each):.3g}")
            losses.add(trial.loss(each))
    title = (
        f"The mean accuracy of the classes on {len(trial.marking.labels)} labelled images, where chance is "
        f"{trial.marking.chance:.1%}. Of the {len(ranked)} ways that were tried, * is taken:"
    )
    is_outscored = trial.score(ranked[0]) > trial.score(unbound)
    return "\n".join([title, *rows, *["On so few images, the higher scores may be luck."] * is_outscored])


def _refuse_wrong_order(trial: Trial, classes: list[str]) -> None:
    """Refuse the classes if another order of them is good, and clearly beats this one under any preprocessing.

    A wrong order also misleads the search, so every preprocessing that was tried counts.
    """
    marking = trial.marking
    if len(marking.labels) < _FEWEST_FOR_AN_ORDER * len(classes):
        return
    tried = [trial.predicted(preprocessing) for preprocessing in trial.runs.logits]
    best = max(tried, key=marking.score)
    reordered = [(_fitting_order(marking, predicted, len(classes)), predicted) for predicted in tried]
    order, predicted = max(reordered, key=lambda pair: marking.score(pair[0][pair[1]]))
    renamed = order[predicted]
    if marking.score(renamed) <= (1 + marking.chance) / 2 or not marking.is_clearly_better(renamed, best):
        return
    # A sound model may take one class for another that has no images here.
    moved = order[order != np.arange(len(classes))]
    if np.isin(moved, marking.labels).all() or marking.is_near_chance(predicted):
        raise UsageError(
            f"The model scores at most {marking.score(best):.1%} on these images, and {marking.score(renamed):.1%} if "
            f"its classes are in this order: {listing([classes[place] for place in order], 40)}.\n"
            "Import it again with --classes in that order, or correct the labels. To keep the order as it is, add "
            f"--arch-option {CHECK_ORDER}=false."
        )


def _fitting_order(marking: BalancedAccuracy, predicted: np.ndarray, classes: int) -> np.ndarray:
    """The class for each of the model's outputs that best fits the labels, by linear assignment."""
    from scipy.optimize import linear_sum_assignment

    # Where the images do not decide, a class keeps its place.
    agreement = 1e-6 * np.eye(classes)
    np.add.at(agreement, (predicted, marking.labels), marking.weights)
    return linear_sum_assignment(agreement, maximize=True)[1]
