"""How far the opinions bear each other out: the grounds for doubt, and for an estimate of the accuracy."""

import copy
from collections.abc import Iterator
from functools import cached_property
from itertools import combinations

import torch
from torch import Tensor

from acclimate._auto.pool import MODEL, NAMER, PROFILE, PROFILE_AS_IS, Pool
from acclimate._auto.regroup import shared_with_neighbours
from acclimate._auto.rule import Rule
from acclimate._auto.scorers import agreement, kappa
from acclimate._auto.vote import vote, witnesses
from acclimate._result import Reason

# Shares of the way from chance to certainty.
_GUESSING, _MODEST = 0.2, 0.5
# Shares of the images.
_MANY, _MOSTLY = 0.2, 0.8
_SUREST_ESTIMATE = 0.99
_MARGIN_SCALE, _HALF_TRUSTED = 0.2, 3


def accuracy_from_agreement(same: float, right: float, classes: int) -> float:
    """Right with a reference where they agree, and on some of the reference's mistakes where they do not."""
    return same * right + (1 - same) * (1 - right) / min(3, classes - 1)


class Evidence:
    """`reference` is the best labelling that the opinions give, before any is held against the model."""

    def __init__(self, pool: Pool, reference: Tensor, rule: Rule) -> None:
        self._pool, self._reference, self._rule = pool, reference, rule
        self._heard = {name: self._shared(logits) for name, logits in witnesses(pool).items()}
        self._kappas = {pair: kappa(*(self._heard[name] for name in pair)) for pair in combinations(self._heard, 2)}

    def _shared(self, logits: Tensor) -> Tensor:
        return shared_with_neighbours(self._pool.space, logits, self._rule)

    def _above_chance(self, share: float) -> float:
        chance = 1 / self._pool.class_count
        return (share - chance) / (1 - chance)

    @cached_property
    def corroboration(self) -> float:
        """The agreement of the two opinions that agree best. A third that knows nothing takes nothing from it."""
        kappas = {pair: max(0.0, value) for pair, value in self._kappas.items()}
        if self._pool.facts.get("same_space") and (MODEL, PROFILE) in kappas:
            # Two classifiers of the same features share their mistakes.
            kappas[MODEL, PROFILE] = kappas[MODEL, PROFILE] ** 2 if len(kappas) == 1 else 0.0
        return max(kappas.values(), default=max(0.0, kappa(self._heard[MODEL], self._reference)) ** 2)

    @cached_property
    def _reference_accuracy(self) -> float:
        if self._is_back_home and "profile_error" in self._pool.facts:
            return min(1 - self._pool.facts["profile_error"], _SUREST_ESTIMATE)
        steadiness = agreement(self._reference, vote(self._pool, self._rule))
        estimate = steadiness * (self._rule.accuracy_floor + self._rule.accuracy_slope * self.corroboration)
        return min(estimate, _SUREST_ESTIMATE)

    def with_labels(self, corrected: Tensor) -> "Evidence":
        """Labels move the reference away from the vote, so its own margins take over as the sign of its accuracy."""
        best, runner_up = corrected.topk(2).values.T
        by_margins = 1 - float(torch.exp((runner_up - best) / _MARGIN_SCALE).mean())
        share = len(self._pool.labels) / (len(self._pool.labels) + _HALF_TRUSTED)
        changed = copy.copy(self)
        changed._reference = corrected
        changed._reference_accuracy = min(share * by_margins + (1 - share) * self._reference_accuracy, _SUREST_ESTIMATE)
        return changed

    def accuracy_of(self, predicted: Tensor) -> float:
        same = float((predicted == self._reference.argmax(1)).float().mean())
        return accuracy_from_agreement(same, self._reference_accuracy, self._pool.class_count)

    @property
    def _model_support(self) -> float:
        """Whether the model knows these classes at all: from the source if possible, or else from the others."""
        if "source_accuracy" in self._pool.facts:
            return self._above_chance(self._pool.facts["source_accuracy"])
        others = [value for pair, value in self._kappas.items() if MODEL in pair]
        return max(others, default=self.corroboration)

    @property
    def _sureness(self) -> float:
        return self._above_chance(float(self._pool.opinions[MODEL].softmax(1).max(1).values.mean()))

    @property
    def _has_record(self) -> bool:
        """Whether it did well on held-out images when it was trained."""
        return self._above_chance(1 - self._pool.facts.get("held_out_error", 1)) > _GUESSING

    @property
    def model_is_unsupported(self) -> bool:
        # A random network names clear groups too. With no record and no second opinion, only its sureness tells.
        is_unvouched = not (self._pool.has_second_opinion or self._has_record) and self._sureness < _MODEST
        return is_unvouched or (self._model_support < _GUESSING and not self._is_back_home)

    @property
    def model_guesses(self) -> bool:
        is_timid = self._sureness < _GUESSING and self._model_support < _MODEST
        return not self._has_record and (is_timid or self._model_support < self._rule.least_agreement)

    @property
    def _is_back_home(self) -> bool:
        """Whether the images are like the source, and the model is not. The profile then needs no second voice."""
        facts = self._pool.facts
        return facts.get("shift", 1) < self._rule.small_shift < facts.get("model_shift", 0)

    def doubts(self, probabilities: Tensor) -> Iterator[Reason]:
        """Why a candidate that scores above the model may still be no better."""
        pool, rule = self._pool, self._rule
        if self._is_back_home:
            return
        if self.model_guesses:
            yield Reason("model-guesses")
        elif not pool.has_second_opinion:
            return
        elif self.corroboration < rule.least_agreement:
            yield Reason("opinions-disagree")
        elif self._overrules_a_lean(probabilities) and self._lean_is_backed():
            yield Reason("shares-may-differ")

    def cautions(self, probabilities: Tensor) -> Iterator[Reason]:
        """What falls short of a doubt, but makes a result unreliable."""
        least = _MOSTLY if self._has_two_views else self._rule.unanimous
        if self._pool.has_second_opinion and self._overrules_a_lean(probabilities) and self._unanimity > least:
            yield Reason("shares-assumed")

    def _overrules_a_lean(self, probabilities: Tensor) -> bool:
        return self._pool.prior is None and agreement(probabilities, self._pool.opinions[MODEL]) < 1 - _MANY

    @cached_property
    def _as_is(self) -> dict[str, Tensor]:
        opinions = self._pool.opinions
        return {name: self._shared(opinions[name]) for name in (MODEL, PROFILE_AS_IS, NAMER) if name in opinions}

    @property
    def _has_two_views(self) -> bool:
        """One shift pushes two classifiers of the same features the same way, so their agreement says less."""
        return NAMER in self._pool.opinions or not self._pool.facts.get("same_space")

    @property
    def _unanimity(self) -> float:
        votes = torch.stack([each.argmax(1) for each in self._as_is.values()])
        return float((votes == votes[0]).all(0).float().mean())

    def _lean_is_backed(self) -> bool:
        """A lean towards some classes is either the shift's doing or the truth about the new site."""
        as_is, model = self._as_is, self._pool.opinions[MODEL]
        if self._has_two_views and self._unanimity > self._rule.unanimous:
            return True
        # The namer never saw the source, so a lean that it shares with the model is not from the move away from it.
        is_shared = NAMER in as_is and agreement(as_is[NAMER], model) > agreement(as_is[NAMER], self._reference) + _MANY
        return is_shared and self._kappas.get((PROFILE, NAMER), 1) < self._rule.least_agreement
