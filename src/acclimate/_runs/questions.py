"""Which images to ask about: those that settle the class shares, cover the target, and would change the most."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from acclimate._analysis.check_sample import (
    check_rows,
)
from acclimate._core.config import CONFIG
from acclimate._core.deciding import corrector_for, decide
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.labels import MOST_LABELS
from acclimate._core.logits import log_of
from acclimate._core.space import Space
from acclimate._core.unknown import unaided_fit, unknown_chance
from acclimate._frozen.near_duplicates import mean_distance
from acclimate._result import Result

_SAMPLE, _SAMPLE_PER_CLASS, _MOST_SAMPLE = 1500, 3, 3000
_COVERING, _COVERING_WEIGHT, _DOUBT_SCALE = 6, 0.3, 0.4
# A share of the mean distance between two images.
_TOO_ALIKE = 0.1
# How far another class's score must be over an answer's, on a scale where certainty is 1.
_CONTRADICTING_MARGIN = 0.6
# After so many answers of "none of these" in a row, an image with this chance of another one has to wait.
_MOST_NONES, _MAY_BE_NONE = 2, 0.15
SUGGESTIONS = 9


@dataclass(frozen=True)
class Question:
    """`index` is a row of the `Result`, and `suggestions` holds the likeliest classes, the best first."""

    index: int
    suggestions: list[int]


class Questions:
    """Images are named by their hashes. A label past the model's last class says that the image is of none."""

    def __init__(self, result: Result) -> None:
        whole, self._rows = _evidence_of(result)
        labelled = whole.split_by_bulk()[0]
        decision = decide(evidence := labelled.without_labels())
        self._pool, self._corrector = evidence, corrector_for(decision)
        # Where the result rests on the class shares, the images that the explanations dispute settle them.
        said = torch.stack([each.probabilities.argmax(1) for each in decision.hypotheses])
        self._is_disputed = (said != said[0]).any(0) & (decision.rests_on is not None)
        self._all, self._classes = torch.arange(len(evidence)), evidence.class_count
        self._kernel = self._corrector.kernel(self._all, self._all)
        plain = evidence.space.plain
        self._is_alike = 1 - plain @ plain.T <= _TOO_ALIKE * mean_distance(plain) + 1e-6
        self._index = {row.tobytes(): index for index, row in enumerate(result.hashes)}
        self._for_check = {result.hashes[index].tobytes() for index in check_rows(result)}
        # The labels of the site's other images, which no answer here repeats.
        given = dict(zip(labelled.label_rows.tolist(), labelled.labels.tolist(), strict=True))
        given |= dict.fromkeys(labelled.unknown_rows.tolist(), self._classes)
        here = {row for key, row in self._rows.items() if key in self._index}
        self._earlier = {key: given[row] for key, row in self._rows.items() if row in given and row not in here}

    @cached_property
    def _fit(self) -> Tensor:
        return unaided_fit(self._pool)

    def _with_answers(self, answers: Mapping[bytes, int]) -> Evidence:
        pairs = [
            (self._rows[key], label) for key, label in (self._earlier | dict(answers)).items() if key in self._rows
        ]
        rows, labels = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T
        is_known = labels < self._classes
        return replace(self._pool, label_rows=rows[is_known], labels=labels[is_known], unknown_rows=rows[~is_known])

    def contradicted(self, answers: Mapping[bytes, int]) -> dict[bytes, int]:
        """The answers that the opinions and the other answers speak against, with the class that they favour."""
        evidence = self._with_answers(answers)
        if len(evidence.labels) < CONFIG.enough_labels:
            return {}
        scores = self._corrector.unaided_scores(evidence.label_rows, evidence.labels)
        best, rivals = scores.max(1)
        is_doubted = best - scores.gather(1, evidence.labels[:, None])[:, 0] > _CONTRADICTING_MARGIN
        doubted = dict(zip(evidence.label_rows[is_doubted].tolist(), rivals[is_doubted].tolist(), strict=True))
        found = {key: doubted[self._rows[key]] for key in answers if self._rows.get(key) in doubted}
        return {key: rival for key, rival in found.items() if rival != answers[key]}

    def next(self, answers: Mapping[bytes, int], count: int, passed: Collection[bytes] = ()) -> list[Question]:
        """Those in `passed` are not asked, nor any that look just like them."""
        evidence = self._with_answers(answers)
        answers, rows = (
            self._earlier | dict(answers),
            torch.cat([evidence.label_rows, evidence.unknown_rows])[:MOST_LABELS],
        )
        scores = rivals = self._corrector.scores(evidence.label_rows, evidence.labels, self._all)
        if len(evidence.unknown_rows):
            # "None of these" is then one more answer to be in doubt about.
            chance = unknown_chance(evidence, self._fit)[:, None]
            rivals = torch.cat([(1 - chance) * scores, chance], 1)
        gram = self._kernel[rows][:, rows] + CONFIG.label_noise * torch.eye(len(rows))
        covariance = self._kernel - self._kernel[:, rows] @ torch.linalg.solve(gram, self._kernel[rows])
        best, runner_up = rivals.topk(2).values.T
        if len(rows) < _COVERING:
            doubt = _COVERING_WEIGHT + (1 - (best - runner_up)).clamp_min(0)
        else:
            doubt = torch.exp((runner_up - best) / (_DOUBT_SCALE * covariance.diag().clamp_min(1e-6).sqrt()))

        # An image of each scene that can be asked.
        is_open = [key for key in self._rows if key in self._index and key not in answers and key not in passed]
        askable = {self._rows[key]: key for key in is_open if key not in self._for_check}
        rank = torch.zeros(len(self._all))
        rank[list(askable)] = 1
        done = [self._rows[key] for key in (*answers, *passed) if key in self._rows]
        is_covered = self._is_alike[done].any(0)
        # A label for another frame of its scene would take an image out of the check.
        is_covered[[self._rows[key] for key in self._for_check if key in self._rows]] = True
        rank[done] = 0
        if min(list(answers.values())[-_MOST_NONES:], default=0) >= self._classes:
            # Odd images are the most doubtful, and would otherwise crowd out the classes.
            is_covered |= rivals[:, -1] > _MAY_BE_NONE
        questions: list[Question] = []
        for _ in range(min(count, int(rank.count_nonzero()))):
            # How much an answer would lessen the variance of the doubtful images.
            gain = (
                (doubt @ covariance.square())
                / (covariance.diag() + CONFIG.label_noise)
                * (doubt if len(rows) >= _COVERING else 1)
            )
            is_settling = self._is_disputed & (len(rows) + len(questions) < CONFIG.enough_labels)
            tier = rank + (rank > 0) * ~is_covered * (1 + is_settling.int())
            row = int(gain.masked_fill(tier < tier.max(), -1).argmax())
            suggestions = scores[row].topk(min(SUGGESTIONS, scores.shape[1])).indices.tolist()
            questions.append(Question(self._index[askable[row]], suggestions))
            covariance = covariance - torch.outer(covariance[row], covariance[row]) / (
                covariance[row, row] + CONFIG.label_noise
            )
            is_covered, rank[row] = is_covered | self._is_alike[row], 0
        return questions


def _evidence_of(result: Result) -> tuple[Evidence, dict[bytes, int]]:
    """A pool of a size that keeps each question quick, and the row of each image that it holds."""
    if result.evidence:
        evidence, hashes, rows = (
            Evidence.from_arrays(result.evidence),
            result.evidence["hashes"],
            result.evidence["rows"].tolist(),
        )
    else:
        # A named method leaves no pool, so its model is the only opinion.
        hashes, rows = result.hashes[: len(result.features)], list(range(len(result.features)))
        evidence = Evidence(
            (Opinion("model", log_of(torch.tensor(result.after[rows])), "model"),), Space(torch.tensor(result.features))
        )
    size = min(max(_SAMPLE, _SAMPLE_PER_CLASS * evidence.class_count), _MOST_SAMPLE)
    kept: Tensor = torch.cat([torch.arange(min(len(evidence), size)), evidence.label_rows[:size]]).unique()
    sample = evidence.subset(kept)
    places = {row: place for place, row in enumerate(kept.tolist())}
    found = {key.tobytes(): places[row] for key, row in zip(hashes, rows, strict=True) if row in places}
    return sample, found
