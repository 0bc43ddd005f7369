"""`bench find`: how much of a rare class is caught on later images, at the threshold that the model ships with."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from acclimate._api.drift import drift
from acclimate._api.run import Run
from acclimate._api.threshold import threshold
from acclimate._bench.runner import Runner
from acclimate._bench.tables import Record
from acclimate._bench.tasks import Case, Task
from acclimate._bench.variants import Variant
from acclimate._data.labels.labelled import Labelled
from acclimate._errors import UsageError, listing
from acclimate._loading.model import Model
from acclimate._models.alarm import DEFAULT_RATE, scores_of
from acclimate._output.layout import TEACHER_MODEL
from acclimate._progress import muted, say
from acclimate._runs.find_questions import SearchQuestions

SHARES, LOW_RATE, LABELS, AT_A_TIME = (0.05, 0.01), 0.01, 48, 8
_LATER_SHARE = 0.25
_BATCH, _SURGE, _DRAWS = 100, 0.25, 3
_RECORDED = ("surged", "drifted", "sought_share", "sought_interval")


@dataclass(frozen=True)
class RareCase:
    """The later images are a quarter of the target, and all the sought ones that were thinned out of the rest."""

    dataset: str
    task: Task
    sought: list[str]
    share: float
    seed: int

    @property
    def later(self) -> Labelled:
        assert self.task.unseen
        return self.task.unseen

    def is_sought(self, data: Labelled) -> np.ndarray:
        return np.isin(data.classes, self.sought)[data.labels]


def rare_cases(cases: Sequence[tuple[int, Case]], find: Sequence[str], shares: Sequence[float]) -> Iterator[RareCase]:
    known = {name for _, case in cases for name in case.task.training.classes}
    if not find or not known.issuperset(find):
        raise UsageError(
            f"`bench find` needs --find with the rare class of each set, from: {listing(sorted(known), 50)}."
        )
    for seed, case in cases:
        target = case.task.target
        if sought := [name for name in target.classes if name in find]:
            seen = target.split(_LATER_SHARE, seed)[0]
            is_rare = np.isin(seen.classes, sought)[seen.labels]
            common, rare = np.flatnonzero(~is_rare), np.random.default_rng(seed).permutation(np.flatnonzero(is_rare))
            for share in shares:
                some = seen.subset(np.append(common, rare[: max(1, round(len(common) * share / (1 - share)))]))
                task = replace(case.task, images=some.images, target=some, unseen=target.without(some.images))
                yield RareCase(case.dataset, task, sought, share, seed)


def run_find(runner: Runner, cases: Sequence[RareCase], variant: Variant, device: str) -> list[Record]:
    records = []
    for case in cases:
        with muted():
            rows, batches = _scored(runner, case, variant, device)
        facts = {"case": case.task.name, "dataset": case.dataset, "share": case.share, "seed": case.seed}
        records.append(facts | {"rows": rows, "batches": batches})
        say(f"{case.task.name}, {case.share:.0%} rare, seed {case.seed}")
    return records


def _scored(runner: Runner, case: RareCase, variant: Variant, device: str) -> tuple[dict[str, Record], list[Record]]:
    task, teacher = case.task, variant.arguments["teacher"]
    source = runner.profiled(task, teacher, case.seed) if variant.has_profile else runner.source(task, case.seed)
    # --tune and --epochs were for the source model.
    adapted = partial(runner.adapted, source, task.images, variant, case.seed, find=case.sought, tune=None, epochs=None)
    first = adapted()
    second = adapted(labelled=task.target.subset(_searched(first, task.target)))

    def figures(model: Model) -> Record:
        logits = runner.logits(model, case.later.images, source, teacher)
        return _figures(scores_of(logits, np.isin(model.classes, case.sought)) > 0, case)

    rows = {"the source model": figures(source), "by hand, with 48 random labels": _by_hand(runner, source, case)}
    for labels, run in (("no labels", first), (f"{LABELS} labels", second)):
        recommended = run.teacher_model if run.teacher_model and run.recommended == TEACHER_MODEL else run.model
        for name, model in (("own architecture", run.model), ("recommended model", recommended)):
            rows[title := f"{labels}, {name}"] = figures(model) | {
                "decision": run.decision,
                "unreliable": run.unreliable,
            }
            with suppress(UsageError):
                rows[title]["at_low_rate"] = figures(threshold(model, false_alarms=LOW_RATE))
    is_watched = case.share == SHARES[0] and rows[f"{LABELS} labels, own architecture"]["recall"] > 50
    loaded: Any = runner.teacher(teacher)
    batches = []
    for share, batch in _batches(case) if is_watched else ():
        found = drift(second.model, batch.images, teacher=loaded, device=device)
        batches.append({"share": share, "images": len(batch)} | {key: getattr(found, key) for key in _RECORDED})
    return rows, batches


def _searched(run: Run, target: Labelled) -> list[int]:
    """The true labels answer the run's questions, a few at a time."""
    questions, asked = SearchQuestions(run._result), list[int]()
    for _ in range(LABELS // AT_A_TIME):
        heard = {target.images.hashes[row]: int(target.labels[row]) for row in asked}
        asked += [question.index for question in questions.next(heard, AT_A_TIME)]
    return asked


def _figures(is_alarm: np.ndarray, case: RareCase) -> Record:
    is_sought = case.is_sought(case.later)
    return {"recall": 100 * float(is_alarm[is_sought].mean()), "false_alarms": 100 * float(is_alarm[~is_sought].mean())}


def _by_hand(runner: Runner, source: Model, case: RareCase) -> Record:
    """What an owner would do: a new head on the source and some random labels, and a threshold from their ROC curve."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    task = case.task
    given = task.target.subset(np.random.default_rng(case.seed).permutation(len(task.target))[:LABELS])
    features = np.concatenate([runner.features(source, each.images) for each in (task.training, given)])
    labels = np.concatenate([case.is_sought(each) for each in (task.training, given)])
    head, folds = make_pipeline(StandardScaler(), LogisticRegression(C=0.01)), np.arange(len(labels)) % 4
    splits = [(np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)) for fold in range(4)]
    held_out = cross_val_predict(head, features, labels, cv=splits, method="decision_function")[-len(given) :]
    # The lowest threshold on that curve that keeps to the rate.
    others = np.sort(held_out[~case.is_sought(given)])
    scores = head.fit(features, labels).decision_function(runner.features(source, case.later.images))
    own, low = (_figures(scores > others[-1 - int(rate * len(others))], case) for rate in (DEFAULT_RATE, LOW_RATE))
    return own | {"at_low_rate": low}


def _batches(case: RareCase) -> Iterator[tuple[float, Labelled]]:
    """Of later images, with the usual share of the sought class and with much more. Few images make small batches."""
    generator, is_sought = np.random.default_rng(case.seed), case.is_sought(case.later)
    for share in (case.share, _SURGE) * _DRAWS:
        rare, common = (generator.permutation(np.flatnonzero(kind)) for kind in (is_sought, ~is_sought))
        common = common[: round(_BATCH * (1 - share))]
        yield share, case.later.subset(np.append(common, rare[: round(len(common) * share / (1 - share))]))
