"""Step three: which candidates beat the model. A pure function of arrays, so it can be replayed on a saved pool."""

from collections.abc import Sequence
from dataclasses import dataclass

from acclimate._auto.judge import Judge, with_labels
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.proposals import Candidate
from acclimate._result import UNCHANGED, Tried

_LARGE_SHIFT = 1 / 3


@dataclass(frozen=True)
class Decision:
    """`ranked` holds the candidates that beat the unchanged model, best first. `tried` has a row for every one."""

    ranked: list[Candidate]
    tried: dict[str, Tried]
    is_large_shift: bool
    judge: Judge

    def score(self, candidate: Candidate) -> float:
        return self.tried[candidate.name].score or 0.0


def decide(pool: Pool, candidates: Sequence[Candidate]) -> Decision:
    judge, source = Judge(pool.space, pool.opinions[MODEL]), pool.opinions[MODEL].argmax(1)
    labelled = len(pool.labels)
    right_before = int((source[pool.label_rows] == pool.labels).sum())
    tried = {UNCHANGED: unchanged(right_before if labelled else None)}
    for candidate in candidates:
        score, right = judge.score(candidate.predicted), None
        if labelled:
            right = int((candidate.unaided == pool.labels).sum())
            score = with_labels(score, right - right_before, labelled)
        changed, outcome = int((candidate.predicted != source).sum()), "outscored" if score > 0 else "not-better"
        tried[candidate.name] = Tried(candidate.name, candidate.description, changed, outcome, score, right)
    scores = {name: row.score or 0.0 for name, row in tried.items()}
    # No score can tell which names are right, so the sounder vote of a model with new statistics goes first.
    ranked = sorted(
        (candidate for candidate in candidates if scores[candidate.name] > 0),
        key=lambda candidate: (not candidate.is_restated, -scores[candidate.name]),
    )
    best = tried[max(scores, key=scores.__getitem__)]
    return Decision(ranked, tried, judge.is_lost or best.changed >= _LARGE_SHIFT * len(pool), judge)


def unchanged(labelled_right: int | None = None) -> Tried:
    return Tried(UNCHANGED, "Your model, as it is.", 0, "outscored", 0.0, labelled_right)
