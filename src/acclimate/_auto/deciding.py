"""Step three: adopt, keep or unsure. A pure function of arrays, so it can be replayed on a saved pool."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from acclimate._auto.evidence import Evidence
from acclimate._auto.judge import GroupingJudge, Judge, SupportJudge, with_labels
from acclimate._auto.labels import Corrector
from acclimate._auto.logits import tempered
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import LABELS, VOTE, Candidate
from acclimate._auto.rule import RULE, Rule
from acclimate._auto.scorers import kappa
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, Tried

_LARGE_SHIFT = 1 / 3
_POOR = 2 / 3
_KIN = 0.5
# In standard errors of a sign test.
_CLEAR = 1.5
_ENOUGH_LABELS = 8


@dataclass(frozen=True)
class Decision:
    """`ranked` holds the candidates that beat the unchanged model, best first. `tried` has a row for every one."""

    ranked: list[Candidate]
    tried: dict[str, Tried]
    doubts: list[Reason]
    is_large_shift: bool
    judge: Judge
    evidence: Evidence
    # Whether there are enough labels to speak for the result, whatever the model knew.
    is_vouched_for: bool = False

    @property
    def cautions(self) -> list[Reason]:
        is_open = self.outcome == ADOPT and not self.is_vouched_for
        return list(self.evidence.cautions(self.ranked[0].probabilities)) if is_open else []

    @property
    def outcome(self) -> str:
        return KEEP if not self.ranked else UNSURE if self.doubts else ADOPT

    def score(self, candidate: Candidate) -> float:
        return self.tried[candidate.name].score or 0.0

    def is_unreliable(self, predicted: Tensor) -> bool:
        is_unsupported = self.evidence.model_is_unsupported and not self.is_vouched_for
        return is_unsupported or bool(self.cautions) or self.evidence.accuracy_of(predicted) < _POOR


def decide(pool: Pool, candidates: Sequence[Candidate], rule: Rule = RULE) -> Decision:
    decision = _without_labels(pool, candidates, rule)
    return _with_labels(pool, decision, candidates, rule) if len(pool.labels) else decision


def _without_labels(pool: Pool, candidates: Sequence[Candidate], rule: Rule) -> Decision:
    by_name, model = {candidate.name: candidate for candidate in candidates}, tempered(pool.opinions[MODEL])
    by_groups = GroupingJudge(pool.space, model)
    judge: Judge = SupportJudge(pool.space, model, by_name[VOTE].probabilities, rule) if VOTE in by_name else by_groups
    scores = {candidate.name: judge.score(candidate.predicted) for candidate in candidates}
    tried = {UNCHANGED: unchanged()} | {each.name: _tried(pool, each, scores[each.name]) for each in candidates}
    ranked = sorted((each for each in candidates if scores[each.name] > 0), key=lambda each: -scores[each.name])
    is_large_shift = by_groups.is_lost or (bool(ranked) and tried[ranked[0].name].changed >= _LARGE_SHIFT * len(pool))

    reference = by_name.get(VOTE) or by_name["debiased"]
    is_unclear = VOTE not in by_name and bool(ranked) and not _groups_are_clear(pool, ranked[0], by_name, rule)
    if is_unclear:
        # Where there are no clear groups, the tightest labelling is not the best guess.
        ranked = [reference, *(each for each in ranked if each is not reference)]
    elif VOTE not in by_name and ranked:
        reference = ranked[0]
    evidence = Evidence(pool, reference.probabilities, rule)
    doubts = list(evidence.doubts(ranked[0].probabilities)) if ranked else []
    if is_unclear and not doubts:
        doubts = [Reason("unclear-groups")]
    return Decision(ranked, tried, doubts, is_large_shift, judge, evidence)


def _groups_are_clear(pool: Pool, best: Candidate, by_name: Mapping[str, Candidate], rule: Rule) -> bool:
    """They are tight; or they follow the model's classes, and come out the same whatever shares are assumed."""
    if pool.space.tightness(best.predicted) >= rule.clear_groups:
        return True
    balanced = by_name.get("shot+elr", by_name["balanced groups"])
    is_steady = kappa(by_name["estimated groups"].probabilities, balanced.probabilities) >= rule.steady_groups
    return is_steady and kappa(best.probabilities, pool.opinions[MODEL]) >= _KIN


def corrector_for(pool: Pool, decision: Decision, candidates: Sequence[Candidate], rule: Rule = RULE) -> Corrector:
    """Labels start from what would have been chosen without them."""
    start = decision.ranked[0].probabilities if decision.ranked else tempered(pool.opinions[MODEL])
    return Corrector(pool, start, [each.probabilities for each in candidates if each.assumes_shares], rule)


def _with_labels(pool: Pool, without: Decision, candidates: Sequence[Candidate], rule: Rule) -> Decision:
    """The labels have weighed all the other candidates already, so only the corrected one can be adopted."""
    rows, labels, model = pool.label_rows, pool.labels, tempered(pool.opinions[MODEL])
    corrector = corrector_for(pool, without, candidates, rule)
    candidate = Candidate(LABELS, corrector.corrected(rows, labels))
    was_right, is_right = model.argmax(1)[rows] == labels, corrector.unaided(rows, labels) == labels
    won, lost = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    judge, chance = SupportJudge(pool.space, model, candidate.probabilities, rule), _CLEAR * math.sqrt(won + lost)
    # Labels that contradict a change, and never the model, keep it. A stray one does not.
    is_contradicted = lost > 0 or any((each.predicted[rows] != labels).any() for each in without.ranked[:1])
    is_vetoed = lost - won > chance or (is_contradicted and was_right.all() and len(labels) >= _ENOUGH_LABELS)
    score = with_labels(judge.score(candidate.predicted), won - lost, len(labels), bool(is_vetoed))

    right = {each.name: each.predicted[rows] == labels for each in candidates} | {
        UNCHANGED: was_right,
        LABELS: is_right,
    }
    tried = without.tried | {LABELS: _tried(pool, candidate, score)}
    tried = {name: replace(row, labelled_right=int(right[name].sum())) for name, row in tried.items()}
    evidence = without.evidence.with_labels(candidate.probabilities)
    has_enough = won - lost > chance or len(labels) >= _ENOUGH_LABELS
    ranked, doubts = [candidate] if score > 0 else [], [] if has_enough else without.doubts
    is_vouched_for = len(labels) >= max(_ENOUGH_LABELS, pool.class_count)
    return Decision(ranked, tried, doubts, without.is_large_shift, judge, evidence, is_vouched_for)


def _tried(pool: Pool, candidate: Candidate, score: float) -> Tried:
    changed = int((candidate.predicted != pool.opinions[MODEL].argmax(1)).sum())
    return Tried(candidate.name, candidate.description, changed, "outscored" if score > 0 else "not-better", score)


def unchanged() -> Tried:
    return Tried(UNCHANGED, "Your model, as it is.", 0, "baseline", 0.0)
