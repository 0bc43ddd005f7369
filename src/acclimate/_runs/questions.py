"""Which images to ask about: those that settle the class shares, cover the target, and would change the most."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from acclimate._analysis.checks import check_rows, reserved_rows
from acclimate._core.config import CONFIG
from acclimate._core.deciding import decide, label_regression
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.false_boxes import false_chance
from acclimate._core.labels import MOST_LABELS
from acclimate._core.logits import log_of
from acclimate._core.space import Space
from acclimate._core.unknown import typicality_of, unknown_chance
from acclimate._frozen.near_duplicates import mean_distance
from acclimate._result import Result

# How many scenes the questions are chosen among.
_SAMPLE = 1500
_SAMPLE_PER_CLASS = 3
_MOST_SAMPLE = 3000
# Until there are so many labels, the questions mainly cover the images, and each image has at least this weight.
_COVERING = 6
_COVERING_WEIGHT = 0.3
_DOUBT_SCALE = 0.4
# A share of the mean distance between two images.
_TOO_ALIKE = 0.1
# How far another class's score must be over an answer's, on a scale where certainty is 1.
_CONTRADICTING_MARGIN = 0.6
# After so many answers of "none of these" in a row, an image with this chance of another one has to wait.
_MOST_NONES = 2
_MAY_BE_NONE = 0.15
SUGGESTIONS = 9


@dataclass(frozen=True)
class Question:
    """An image to ask about.

    `index` is a row of the `Result`, and `suggestions` holds the likeliest classes, the best first.
    """

    index: int
    suggestions: list[int]


class Questions:
    """Chooses the images to label: active learning on a Gaussian process, with our own heuristics.

    Each question is the image whose answer would most reduce the posterior variance of the doubtful images. Images are
    named by their hashes. A label past the model's last class says that the image is of none.
    """

    def __init__(self, result: Result) -> None:
        whole, self._rows = _evidence_of(result)
        labelled = whole.split_by_bulk()[0]
        evidence = labelled.without_labels()
        decision = decide(evidence)
        self._evidence = evidence
        self._corrector = label_regression(decision)
        # Where the result rests on the class shares, the images that the hypotheses dispute settle them.
        said = torch.stack([hypothesis.probabilities.argmax(1) for hypothesis in decision.hypotheses])
        self._is_disputed = (said != said[0]).any(0) & (decision.rests_on is not None)
        self._all = torch.arange(len(evidence))
        self._classes = evidence.class_count
        self._kernel = self._corrector.kernel(self._all, self._all)
        plain = evidence.space.plain
        self._is_alike = 1 - plain @ plain.T <= _TOO_ALIKE * mean_distance(plain) + 1e-6
        self._index = {row.tobytes(): index for index, row in enumerate(result.hashes)}
        self._for_check = {result.hashes[index].tobytes() for index in check_rows(result)}
        self._reserved = {result.hashes[index].tobytes() for index in reserved_rows(result)}
        # The labels of the site's other images, which no answer here repeats.
        given = dict(zip(labelled.label_rows.tolist(), labelled.labels.tolist(), strict=True))
        given |= dict.fromkeys(labelled.unknown_rows.tolist(), self._classes)
        here = {row for key, row in self._rows.items() if key in self._index}
        self._earlier = {key: given[row] for key, row in self._rows.items() if row in given and row not in here}

    @cached_property
    def _fit(self) -> Tensor:
        return typicality_of(self._evidence)

    def _with_answers(self, answers: Mapping[bytes, int]) -> Evidence:
        pairs = [
            (self._rows[key], label) for key, label in (self._earlier | dict(answers)).items() if key in self._rows
        ]
        rows, labels = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        is_known = labels < self._classes
        return replace(self._evidence, label_rows=rows[is_known], labels=labels[is_known], unknown_rows=rows[~is_known])

    def contradicted(self, answers: Mapping[bytes, int]) -> dict[bytes, int]:
        """The answers that the opinions and the other answers speak against, with the class that they favour."""
        evidence = self._with_answers(answers)
        if len(evidence.labels) < CONFIG.enough_labels:
            return {}
        scores = self._corrector.out_of_fold_scores(evidence.label_rows, evidence.labels)
        best, rivals = scores.max(1)
        is_doubted = best - scores.gather(1, evidence.labels[:, None])[:, 0] > _CONTRADICTING_MARGIN
        doubted = dict(zip(evidence.label_rows[is_doubted].tolist(), rivals[is_doubted].tolist(), strict=True))
        found = {key: doubted[self._rows[key]] for key in answers if self._rows.get(key) in doubted}
        return {key: rival for key, rival in found.items() if rival != answers[key]}

    def next(
        self, answers: Mapping[bytes, int], count: int, passed: Collection[bytes] = (), gone: Collection[bytes] = ()
    ) -> list[Question]:
        """The next `count` images to ask about.

        Those in `passed` are not asked, nor any that look just like them. For one that is `gone`, another image of its
        scene may be.
        """
        evidence = self._with_answers(answers)
        answers = self._earlier | dict(answers)
        labelled = torch.cat([evidence.label_rows, evidence.unknown_rows])[:MOST_LABELS]
        is_covering = len(labelled) < _COVERING
        scores = self._corrector.scores(evidence.label_rows, evidence.labels, self._all)
        rivals = self._with_none(scores, evidence)
        covariance = self._posterior_covariance(labelled)
        doubt = _doubt(rivals, covariance, is_covering)

        askable, is_open, is_covered = self._candidates(answers, passed, gone)
        if evidence.dropped is None and min(list(answers.values())[-_MOST_NONES:], default=0) >= self._classes:
            # Odd images are the most doubtful, and would otherwise crowd out the classes.
            is_covered |= rivals[:, -1] > _MAY_BE_NONE

        questions: list[Question] = []
        for _ in range(min(count, int(is_open.count_nonzero()))):
            # How much an answer would lessen the variance of the doubtful images.
            gain = (doubt @ covariance.square()) / (covariance.diag() + CONFIG.label_noise)
            if not is_covering:
                gain = gain * doubt
            may_settle = len(labelled) + len(questions) < CONFIG.enough_labels
            is_first = self._first_in_line(is_open, is_covered, may_settle)
            row = int(gain.masked_fill(~is_first, -1).argmax())
            suggestions = scores[row].topk(min(SUGGESTIONS, scores.shape[1])).indices.tolist()
            questions.append(Question(self._index[askable[row]], suggestions))

            # The next question is chosen as if this one were answered.
            noisy_variance = covariance[row, row] + CONFIG.label_noise
            covariance = covariance - torch.outer(covariance[row], covariance[row]) / noisy_variance
            is_covered = is_covered | self._is_alike[row]
            is_open[row] = False
        return questions

    def _with_none(self, scores: Tensor, evidence: Evidence) -> Tensor:
        """The scores with one more answer to be in doubt about: a false box, or "none of these" once that was given."""
        if evidence.dropped is not None:
            chance = false_chance(evidence)[:, None]
        elif len(evidence.unknown_rows):
            chance = unknown_chance(evidence, self._fit)[:, None]
        else:
            return scores
        return torch.cat([(1 - chance) * scores, chance], 1)

    def _posterior_covariance(self, labelled: Tensor) -> Tensor:
        gram = self._kernel[labelled][:, labelled] + CONFIG.label_noise * torch.eye(len(labelled))
        return self._kernel - self._kernel[:, labelled] @ torch.linalg.solve(gram, self._kernel[labelled])

    def _candidates(
        self, answers: Mapping[bytes, int], passed: Collection[bytes], gone: Collection[bytes]
    ) -> tuple[dict[int, bytes], Tensor, Tensor]:
        """An image for each scene that has one to ask about, which scenes are open, and which are better avoided."""
        unasked = [key for key in self._rows if key in self._index and key not in answers and key not in passed]
        askable = {self._rows[key]: key for key in unasked if key not in self._reserved and key not in gone}
        done = [self._rows[key] for key in (*answers, *passed) if key in self._rows]
        is_open = torch.zeros(len(self._all), dtype=torch.bool)
        is_open[list(askable)] = True
        is_open[done] = False
        is_covered = self._is_alike[done].any(0)
        # A label for another frame of its scene would take an image out of the check.
        is_covered[[self._rows[key] for key in self._for_check if key in self._rows]] = True
        return askable, is_open, is_covered

    def _first_in_line(self, is_open: Tensor, is_covered: Tensor, may_settle: bool) -> Tensor:
        """The scenes to choose from: disputed ones while that helps, else those not covered, else any that is open."""
        is_fresh = is_open & ~is_covered
        is_settling = is_fresh & self._is_disputed
        if may_settle and is_settling.any():
            return is_settling
        return is_fresh if is_fresh.any() else is_open


def _doubt(scores: Tensor, covariance: Tensor, is_covering: bool) -> Tensor:
    """How much each image is in doubt, from the margin between its two best scores."""
    best, runner_up = scores.topk(2).values.T
    if is_covering:
        return _COVERING_WEIGHT + (1 - (best - runner_up)).clamp_min(0)
    return torch.exp((runner_up - best) / (_DOUBT_SCALE * covariance.diag().clamp_min(1e-6).sqrt()))


def _evidence_of(result: Result) -> tuple[Evidence, dict[bytes, int]]:
    """The run's evidence, cut to a size that keeps each question quick, and the row of each image that it holds."""
    if result.evidence:
        evidence = Evidence.from_arrays(result.evidence.arrays)
        stored = result.evidence
        hashes = stored.hashes
        rows = stored.rows
    else:
        # A named method leaves no evidence, so its model is the only opinion.
        rows = list(range(len(result.features)))
        hashes = list(map(bytes, result.hashes[rows]))
        opinion = Opinion("model", log_of(torch.tensor(result.after[rows])), "model")
        evidence = Evidence((opinion,), Space(torch.tensor(result.features)))
    size = min(max(_SAMPLE, _SAMPLE_PER_CLASS * evidence.class_count), _MOST_SAMPLE)
    kept: Tensor = torch.cat([torch.arange(min(len(evidence), size)), evidence.label_rows[:size]]).unique()
    sample = evidence.subset(kept)
    places = {row: place for place, row in enumerate(kept.tolist())}
    found = {key: places[row] for key, row in zip(hashes, rows, strict=True) if row in places}
    return sample, found
