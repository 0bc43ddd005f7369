"""What the page's answers teach about classes that the source lacks. The true labels answer, and later images score."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from acclimate._analysis.metrics import h_score, per_class_accuracy
from acclimate._api.classes import with_new_classes
from acclimate._bench.label_curves import one_by_one
from acclimate._bench.runner import Runner
from acclimate._bench.tasks import Task
from acclimate._bench.variants import Variant
from acclimate._data.labels.labelled import UNKNOWN, Labelled
from acclimate._runs.questions import Questions

_LEFT_OUT_CLASSES = 3


class Interview:
    """A plain run, and the answers to its questions. The task's target has the source's classes, and then others."""

    def __init__(self, runner: Runner, task: Task, variant: Variant, seed: int, count: int) -> None:
        self._runner, self._task, self._variant, self._seed = runner, task, variant, seed
        self._model = runner.profiled(task, variant.arguments["teacher"], seed)
        first = runner.adapted(self._model, task.images, variant, seed, unknown=False)
        self._answers = task.target.subset(one_by_one(Questions(first._result), task, count))
        self._known = len(self._model.classes)
        assert task.unseen
        self._later = task.unseen

    def h_score(self) -> float:
        """With every other class answered as "none of these"."""
        labels = np.minimum(self._answers.labels, self._known)
        answers = Labelled(self._answers.images, labels, [*self._model.classes, UNKNOWN])
        predicted = self._predicted(self._model, answers, unknown=True)
        return 100 * (h_score(predicted, np.minimum(self._later.labels, self._known), self._known) or 0.0)

    def recalls(self) -> tuple[float, float]:
        """With every other class named: their mean recall, and that of the source's. One that was never asked has 0."""
        classes = self._answers.classes
        added = [classes[label] for label in np.unique(self._answers.labels) if label >= self._known]
        model = with_new_classes(self._model, added) if added else self._model
        places = np.array(list(map(classes.index, model.classes)))
        predicted = places[self._predicted(model, self._answers.matched_to(model.classes), unknown=False)]
        found = per_class_accuracy(predicted, self._later.labels)
        new, old = (
            [100 * found[label] for label in found if (label >= self._known) == is_new] for is_new in (True, False)
        )
        return float(np.mean(new)), float(np.mean(old))

    def _predicted(self, model: Any, answers: Labelled, unknown: bool) -> np.ndarray:
        run = self._runner.adapted(
            model, self._task.images, self._variant, self._seed, labelled=answers, unknown=unknown
        )
        return self._runner.predicted(run.model, self._later.images)


def without_a_class(task: Task) -> Iterator[Task]:
    """The task with one class left out of its source, for a few classes across the list."""
    classes = task.training.classes
    for place in np.unique(np.linspace(0, len(classes) - 1, _LEFT_OUT_CLASSES).astype(int)) if len(classes) > 2 else ():
        rest = [name for name in classes if name != classes[place]]
        source = task.training.subset(np.flatnonzero(task.training.labels != place)).matched_to(rest)
        target, unseen = (part and part.matched_to([*rest, classes[place]]) for part in (task.target, task.unseen))
        assert target
        yield replace(task, training=source, source=source, target=target, unseen=unseen)
