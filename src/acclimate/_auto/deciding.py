"""Step three: adopt, keep or unsure. A pure function of arrays, so it can be replayed on a saved pool."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from acclimate._auto.evidence import Evidence
from acclimate._auto.judge import GroupingJudge, Judge, SupportJudge, with_labels
from acclimate._auto.logits import tempered
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import VOTE, Candidate
from acclimate._auto.rule import RULE, Rule
from acclimate._result import ADOPT, KEEP, UNCHANGED, UNSURE, Reason, Tried

_LARGE_SHIFT = 1 / 3
_POOR = 2 / 3
# In standard errors of a sign test.
_LABELS_SETTLE_IT = 1.5


@dataclass(frozen=True)
class Decision:
    """`ranked` holds the candidates that beat the unchanged model, best first. `tried` has a row for every one."""

    ranked: list[Candidate]
    tried: dict[str, Tried]
    doubts: list[Reason]
    is_large_shift: bool
    judge: Judge
    evidence: Evidence

    @property
    def outcome(self) -> str:
        return KEEP if not self.ranked else UNSURE if self.doubts else ADOPT

    def score(self, candidate: Candidate) -> float:
        return self.tried[candidate.name].score or 0.0

    def is_unreliable(self, predicted: Tensor) -> bool:
        return self.evidence.accuracy_of(predicted) < _POOR or self.evidence.model_is_unsupported


def decide(pool: Pool, candidates: Sequence[Candidate], rule: Rule = RULE) -> Decision:
    by_name, model = {candidate.name: candidate for candidate in candidates}, tempered(pool.opinions[MODEL])
    judge: Judge = GroupingJudge(pool.space, model)
    is_lost = judge.is_lost  # type: ignore[attr-defined]
    if VOTE in by_name:
        judge = SupportJudge(pool.space, model, by_name[VOTE].probabilities, rule)
    was_right = model.argmax(1)[pool.label_rows] == pool.labels
    tried = {UNCHANGED: unchanged(int(was_right.sum()) if len(was_right) else None)}
    tried |= {candidate.name: _tried(pool, candidate, judge, was_right) for candidate in candidates}
    scores = {name: row.score or 0.0 for name, row in tried.items()}
    ranked = sorted((each for each in candidates if scores[each.name] > 0), key=lambda each: -scores[each.name])
    is_large_shift = is_lost or (bool(ranked) and tried[ranked[0].name].changed >= _LARGE_SHIFT * len(pool))

    reference = by_name.get(VOTE) or by_name["debiased"]
    if VOTE not in by_name and ranked:
        if pool.space.tightness(ranked[0].predicted) >= rule.clear_groups:
            reference = ranked[0]
        else:
            # Where there are no clear groups, the tightest labelling is not the best guess.
            ranked = [reference, *(each for each in ranked if each is not reference)]
    evidence = Evidence(pool, reference.probabilities, rule)
    doubts = list(evidence.doubts(ranked[0].probabilities)) if ranked else []
    if ranked and _labels_settle_it(was_right, ranked[0].unaided == pool.labels):
        doubts = []
    return Decision(ranked, tried, doubts, is_large_shift, judge, evidence)


def _tried(pool: Pool, candidate: Candidate, judge: Judge, was_right: Tensor) -> Tried:
    score, right = judge.score(candidate.predicted), None
    if len(pool.labels):
        right = int((candidate.unaided == pool.labels).sum())
        score = with_labels(score, right - int(was_right.sum()), len(pool.labels))
    changed = int((candidate.predicted != pool.opinions[MODEL].argmax(1)).sum())
    return Tried(
        candidate.name, candidate.description, changed, "outscored" if score > 0 else "not-better", score, right
    )


def _labels_settle_it(was_right: Tensor, is_right: Tensor) -> bool:
    won, lost = int((is_right & ~was_right).sum()), int((was_right & ~is_right).sum())
    return won - lost > _LABELS_SETTLE_IT * math.sqrt(won + lost)


def unchanged(labelled_right: int | None = None) -> Tried:
    return Tried(UNCHANGED, "Your model, as it is.", 0, "baseline", 0.0, labelled_right)
