"""`auto`: make candidates, judge them without target labels, and return one as a model."""

import copy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from torch import Tensor

from acclimate._auto.depth import EPOCHS, STATISTICS_IMAGES, Depth, affordable_depth
from acclimate._auto.judge import Judge, teacher_suits, with_labels
from acclimate._auto.pool import AutoPlan
from acclimate._auto.regroup import ADVERSARIAL, REGROUPINGS, Beliefs, Regrouping, tempered
from acclimate._auto.space import Space
from acclimate._auto.teacher import Teacher
from acclimate._data.images import Images
from acclimate._engine.component import Batch
from acclimate._engine.passes import batch_norms, reestimate_statistics
from acclimate._fitting.fit import Data, Fitted, StoppedError, fit_target
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier

UNCHANGED = "unchanged"
_FEWEST_IMAGES, _FEWEST_FOR_DEPTH = 10, 200
_SAMPLE, _SAMPLE_PER_CLASS = 10_000, 10
_LARGE_SHIFT, _POOR_FIT = 1 / 3, 0.9
_DEPTH_ALLOWANCE = 0.005
_SEED_WEIGHT = 5.0


@dataclass
class Candidate:
    """One set of predictions for the images that were searched on. Only some have a model yet."""

    name: str
    description: str
    predicted: Tensor
    score: float
    changed: int
    labelled_right: int | None = None
    assumes_shares: bool = False
    fitted: Fitted | None = None
    outcome: str = ""


@dataclass
class Selection:
    """`before` and `after` cover the whole target; the candidates cover `searched`."""

    classifier: Classifier
    before: Batch
    after: Batch
    searched: Images
    candidates: list[Candidate]
    chosen: Candidate
    notes: list[str] = field(default_factory=list)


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
            source = tempered(self._logits)
            self._judge = Judge(space, source)
            self._make_candidates(space, source)
            chosen = self._best_model()
            chosen = self._deepen(chosen, has_teacher=space is not own) or chosen
        for candidate in self.candidates:
            if candidate is chosen:
                candidate.outcome = "Chosen."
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
        taught = Space(teacher.features(images, self._start.preprocessing))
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

    def _make_candidates(self, space: Space, source: Tensor) -> None:
        def trained(name: str) -> Tensor:
            fitted = self._fit(name, self._plan.run(name))
            return fitted.after.probabilities.cpu() if fitted else source

        beliefs = Beliefs(source, (trained("shot") + trained("aad")) / 2)
        self.candidates += [self._regrouped(regrouping, space, beliefs) for regrouping in REGROUPINGS]
        if self._data.source:
            self.candidates.append(self._regrouped(ADVERSARIAL, space, replace(beliefs, source=trained("dann"))))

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

    def _best_model(self) -> Candidate:
        """Distil the best labels into the user's architecture. The model itself must then score above zero."""
        for candidate in sorted(self.candidates, key=lambda candidate: -candidate.score):
            if candidate.score <= 0:
                break
            plan = self._plan.distillation(candidate.predicted)
            fitted = self._fit(f"distil-{candidate.name}", plan, with_labels=True)
            if fitted and self._score_model(fitted, candidate) > 0:
                candidate.fitted = fitted
                return candidate
            candidate.outcome = "Your model could not learn these predictions well enough."
        return self.candidates[0]

    def _deepen(self, chosen: Candidate, has_teacher: bool) -> Candidate | None:
        guide = max(self.candidates, key=lambda candidate: candidate.score) if chosen.fitted is None else chosen
        depth = self._depth(guide)
        if depth is None:
            return None
        start = self._with_target_statistics(guide.fitted.classifier if guide.fitted else self._start)
        if depth.tune == "head" and start is None:
            return None
        if has_teacher or not guide.assumes_shares or self._data.labelled:
            plan = self._plan.distillation(guide.predicted, depth.tune, depth.epochs)
        else:
            # Without a teacher the labels are only as good as the frozen features, so the network must find its own.
            plan = self._plan.run("deep-shot", depth.tune, depth.epochs)
        fitted = self._fit("deep", plan, start or (guide.fitted.classifier if guide.fitted else None), with_labels=True)
        if fitted is None:
            return None
        steps = ["new BatchNorm statistics"] * (start is not None) + [f"--tune {depth.tune}"] * (depth.tune != "head")
        deep = self._candidate(
            f"{guide.name}, deeper", f"The same, with {' and '.join(steps)}.", fitted.after.logits.argmax(1).cpu()
        )
        deep = replace(deep, score=self._score_model(fitted, guide), fitted=fitted, labelled_right=None)
        self.candidates.append(deep)
        # A head can memorise the labels and score as well, but features that fit the images carry over to new ones.
        if deep.score <= max(0, self._score_model(chosen.fitted, chosen) - _DEPTH_ALLOWANCE if chosen.fitted else 0):
            return None
        guide.outcome = "Learned again by tuning deeper."
        return deep

    def _depth(self, guide: Candidate) -> Depth | None:
        tune, count = self._plan.request.tune, len(self._source)
        if tune == "head" or guide.score <= 0:
            return None
        if tune is not None:
            return Depth(tune, EPOCHS[tune])  # type: ignore[arg-type]
        learned = guide.fitted.after.logits.argmax(1).cpu() if guide.fitted else self._source
        is_large = guide.changed >= _LARGE_SHIFT * count or (learned == guide.predicted).float().mean() < _POOR_FIT
        if not is_large or count < _FEWEST_FOR_DEPTH:
            return None
        depth = affordable_depth(self._bench.encoder(self._start, "head", self._data.target), count, self._plan.budget)
        if depth is None or depth.tune != "all":
            self.notes.append("The shift is large. A larger --budget would allow tuning deeper, which may help.")
        return depth

    def _with_target_statistics(self, classifier: Classifier) -> Classifier | None:
        if not batch_norms(classifier.trunk):
            return None
        sample = self._data.target.subset(np.arange(min(len(self._source), STATISTICS_IMAGES)))
        encoder, top = self._bench.encoder(classifier, "norm", sample), copy.deepcopy(classifier.top)
        reestimate_statistics(encoder, top, encoder.activations(sample))
        return Classifier(encoder.seam.trunk, top, classifier.classes, classifier.preprocessing)
