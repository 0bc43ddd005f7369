"""`auto`: make candidates, judge them without target labels, and return one as a model."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.candidates import UNCHANGED, Candidate, Selection
from acclimate._auto.depth import EPOCHS, Depth, affordable_depth, with_target_statistics
from acclimate._auto.judge import Judge, teacher_suits, with_labels
from acclimate._auto.pool import AutoPlan
from acclimate._auto.regroup import ADVERSARIAL, REGROUPINGS, Beliefs, Regrouping, tempered
from acclimate._auto.space import Space
from acclimate._auto.teacher import Teacher
from acclimate._engine.passes import batch_norms
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier

_FEWEST_IMAGES, _FEWEST_FOR_DEPTH = 10, 200
_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10
_LARGE_SHIFT, _POOR_FIT = 1 / 3, 0.9
_CLEARLY_TIGHTER, _DEPTH_ALLOWANCE = 0.03, 0.005
_SEED_WEIGHT = 5.0


def search(bench: Workbench, start: Classifier, data: Data, plan: AutoPlan, teacher: Teacher | None) -> Selection:
    target = data.target
    # Hashing has shuffled the images, so the first are a fair sample.
    searched = target.subset(np.arange(min(len(target), max(_SAMPLE, _SAMPLE_PER_CLASS * len(start.classes)))))
    if data.labelled and (extra := data.labelled.without(searched)):
        searched = searched.joined(extra.images)
    finder = _Search(bench, start, replace(data, target=searched), plan)
    chosen = finder.run(teacher)
    if len(searched) < len(target):
        finder.notes.append(f"The search used a random {len(searched):,} of the {len(target):,} images.")
    before = bench.survey(start, target)
    if chosen.fitted is None:
        return Selection(start, before, before, searched, finder.candidates, chosen, finder.notes)
    is_whole = searched.fingerprint == target.fingerprint
    after = chosen.fitted.after if is_whole else bench.survey(chosen.fitted.classifier, target)
    return Selection(chosen.fitted.classifier, before, after, searched, finder.candidates, chosen, finder.notes)


class _Search:
    def __init__(self, bench: Workbench, start: Classifier, data: Data, plan: AutoPlan) -> None:
        self._bench, self._start, self._data, self._plan = bench, start, data, plan
        self._logits = bench.survey(start, data.target).logits.cpu()
        self._source = self._logits.argmax(1)
        self._label_rows = self._labels = torch.zeros(0, dtype=torch.long)
        if data.labelled:
            self._label_rows = torch.from_numpy(data.target.positions_of(data.labelled.images))
            self._labels = torch.from_numpy(data.labelled.labels)
        self.notes: list[str] = []
        right = self._right(self._source[self._label_rows])
        self.candidates = [Candidate(UNCHANGED, "Your model, as it is.", self._source, 0.0, 0, right)]

    def run(self, teacher: Teacher | None) -> Candidate:
        chosen = unchanged = self.candidates[0]
        if len(self._source) < _FEWEST_IMAGES:
            self.notes.append(f"Fewer than {_FEWEST_IMAGES} images are too few to judge any change by.")
        else:
            space, own = self._spaces(teacher)
            self._judge = Judge(space, tempered(self._logits))
            self.candidates += self._candidates_from(self._start, space)
            if self._is_large_shift() and batch_norms(self._start.trunk) and self._depth():
                self._restart_with_new_statistics(space)
            chosen = self._best_model()
            chosen = self._deepen(chosen, has_teacher=space is not own) or chosen
        for candidate in self.candidates:
            if candidate is chosen:
                candidate.outcome = "Chosen."
            elif not candidate.outcome and chosen.restarted_from and candidate.score > chosen.score:
                candidate.outcome = "Passed over for the model with new statistics, which names groups more soundly."
            elif not candidate.outcome:
                is_better = candidate.score > 0 or candidate is unchanged
                candidate.outcome = "Another scored higher." if is_better else "Not clearly better than your model."
        return chosen

    def _spaces(self, teacher: Teacher | None) -> tuple[Space, Space]:
        """The space to regroup in, and the model's own."""
        images = self._data.target
        own = Space(self._bench.encoder(self._start, "head", images).activations(images)[torch.arange(len(images))])
        if teacher is None:
            return own, own
        if not images.are_pictures:
            self.notes.append("These inputs are not pictures, so the teacher was not used.")
            return own, own
        taught = Space(teacher.features(images, self._start))
        if teacher_suits(taught, own, tempered(self._logits)):
            return taught, own
        self.notes.append(
            f"The teacher ({teacher.name}) groups these images worse than your model does, so it was set aside."
        )
        return own, own

    def _fit(self, name: str, plan: Plan, start: Classifier | None = None, with_labels: bool = False) -> Fitted | None:
        data = self._data if with_labels else replace(self._data, labelled=None)
        try:
            return fit_target(self._bench, start or self._start, data, plan, name)
        except StoppedError:
            self.notes.append(f"A training run ({plan.name}) diverged, and was left out.")
            return None

    def _right(self, predicted: Tensor) -> int | None:
        return int((predicted == self._labels).sum()) if len(self._labels) else None

    def _candidate(self, name: str, description: str, predicted: Tensor, unaided: Tensor | None = None) -> Candidate:
        """`unaided` holds the labelled images' predictions as made without their own labels."""
        score = self._judge.score(predicted)
        right = self._right(predicted[self._label_rows] if unaided is None else unaided)
        if right is not None:
            score = with_labels(score, right - (self.candidates[0].labelled_right or 0), len(self._labels))
        return Candidate(name, description, predicted, score, int((predicted != self._source).sum()), right)

    def _candidates_from(self, start: Classifier, space: Space) -> list[Candidate]:
        source = tempered(self._bench.survey(start, self._data.target).logits.cpu())

        def trained(name: str) -> Tensor:
            fitted = self._fit(name if start is self._start else f"{name}-again", self._plan.run(name), start)
            return fitted.after.probabilities.cpu() if fitted else source

        beliefs = Beliefs(source, (trained("shot") + trained("aad")) / 2)
        found = [self._regrouped(regrouping, space, beliefs) for regrouping in REGROUPINGS]
        if self._data.source and start is self._start:
            found.append(self._regrouped(ADVERSARIAL, space, replace(beliefs, source=trained("dann"))))
        return found

    def _is_large_shift(self) -> bool:
        best = max(self.candidates, key=lambda candidate: candidate.score)
        return self._judge.is_lost or best.changed >= _LARGE_SHIFT * len(self._source)

    def _restart_with_new_statistics(self, space: Space) -> None:
        """A group takes its name from the model's vote. On a large shift, new statistics make that vote far sounder."""
        restated = with_target_statistics(self._bench, self._start, self._data.target)
        predicted = self._bench.survey(restated, self._data.target).logits.argmax(1).cpu()
        if self._judge.tightness(predicted) < self._judge.tightness(self._source) + _CLEARLY_TIGHTER:
            self.notes.append("New BatchNorm statistics did not make the model's own predictions clearly tighter.")
            return
        for candidate in self._candidates_from(restated, space):
            description = "The same, from the model with BatchNorm statistics re-estimated on these images."
            name = f"{candidate.name}, new statistics"
            self.candidates.append(replace(candidate, name=name, description=description, restarted_from=restated))

    def _regrouped(self, regrouping: Regrouping, space: Space, beliefs: Beliefs) -> Candidate:
        def predict(known: Tensor) -> Tensor:
            rows, labels = self._label_rows[known], self._labels[known]
            seeds = _SEED_WEIGHT * torch.nn.functional.one_hot(labels, self._logits.shape[1]).float()
            seeded = Beliefs(*(values.index_copy(0, rows, seeds) for values in vars(beliefs).values()))
            return regrouping.run(space, seeded).argmax(1).index_copy(0, rows, labels)

        # Each half of the labelled images is predicted with the help of the other half alone.
        is_odd, unaided = torch.arange(len(self._labels)) % 2 == 1, self._labels.clone()
        for held in (is_odd, ~is_odd) if len(self._labels) else ():
            unaided[held] = predict(~held)[self._label_rows[held]]
        candidate = self._candidate(regrouping.name, regrouping.description, predict(is_odd | ~is_odd), unaided)
        return replace(candidate, assumes_shares=regrouping.assumes_shares)

    def _score_model(self, fitted: Fitted, taught_by: Candidate) -> float:
        """A model that has learned the labelled images gets only the credit that its teacher earned on them."""
        credit = taught_by.score - self._judge.score(taught_by.predicted)
        return self._judge.score(fitted.after.logits.argmax(1).cpu()) + credit

    def _ranked(self) -> list[Candidate]:
        """Those that beat the unchanged model, best first. No score can tell which names are right, so the sounder
        vote of a model with new statistics goes first."""
        better = [candidate for candidate in self.candidates if candidate.score > 0]
        return sorted(better, key=lambda candidate: (candidate.restarted_from is None, -candidate.score))

    def _best_model(self) -> Candidate:
        """Distil the best labels into the user's architecture. The model itself must then score above zero."""
        for candidate in self._ranked():
            plan = self._plan.distillation(candidate.predicted)
            fitted = self._fit(f"distil-{candidate.name}", plan, candidate.restarted_from, with_labels=True)
            if fitted and self._score_model(fitted, candidate) > 0:
                candidate.fitted = fitted
                return candidate
            candidate.outcome = "Your model could not learn these predictions well enough."
        return self.candidates[0]

    def _deepen(self, chosen: Candidate, has_teacher: bool) -> Candidate | None:
        guide = chosen if chosen.fitted else next(iter(self._ranked()), None)
        if guide is None:
            return None
        learned = guide.fitted.after.logits.argmax(1).cpu() if guide.fitted else self._source
        is_poor_fit = bool((learned == guide.predicted).float().mean() < _POOR_FIT)
        # Where the head has learned a teacher's labels, tuning deeper has nothing more to learn from.
        is_wanted = self._plan.request.tune or is_poor_fit or (self._is_large_shift() and not has_teacher)
        depth = self._depth() if is_wanted else None
        if depth is None or depth.tune == "head":
            if depth:
                self._note_small_budget()
            return None
        if has_teacher or not guide.assumes_shares or self._data.labelled:
            plan = self._plan.distillation(guide.predicted, depth.tune, depth.epochs)
        else:
            # Without a teacher the labels are only as good as the frozen features, so the network must find its own.
            plan = self._plan.run("deep-shot", depth.tune, depth.epochs)
        fitted = self._fit("deep", plan, guide.fitted.classifier if guide.fitted else guide.restarted_from, True)
        if fitted is None:
            return None
        predicted = fitted.after.logits.argmax(1).cpu()
        deep = self._candidate(f"{guide.name}, deeper", f"The same, with --tune {depth.tune}.", predicted)
        deep = replace(deep, score=self._score_model(fitted, guide), fitted=fitted, labelled_right=None)
        deep.restarted_from = guide.restarted_from
        self.candidates.append(deep)
        # A head can memorise the labels and score as well, but features that fit the images carry over to new ones.
        if deep.score <= max(0, self._score_model(chosen.fitted, chosen) - _DEPTH_ALLOWANCE if chosen.fitted else 0):
            return None
        guide.outcome = "Learned again by tuning deeper."
        return deep

    def _depth(self) -> Depth | None:
        tune, count = self._plan.request.tune, len(self._source)
        if tune is not None:
            return None if tune == "head" else Depth(tune, EPOCHS[tune])  # type: ignore[arg-type]
        if count < _FEWEST_FOR_DEPTH:
            return None
        depth = affordable_depth(self._bench.encoder(self._start, "head", self._data.target), count, self._plan.budget)
        if depth is None:
            self._note_small_budget()
        return depth

    def _note_small_budget(self) -> None:
        note = "The shift is large. A larger --budget would allow going deeper, which may help."
        self.notes += [note] * (note not in self.notes)
