"""Step two: opinions, combined and regrouped into candidates."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from acclimate._auto.opinions import RESTATED
from acclimate._auto.pool import MODEL, Pool
from acclimate._auto.regroup import ADVERSARIAL, REGROUPINGS, Beliefs, Regrouping

_SEED_WEIGHT = 5.0


@dataclass(frozen=True, eq=False)
class Candidate:
    """`unaided` holds the labelled images' classes, each as predicted without its own label."""

    name: str
    description: str
    probabilities: Tensor
    unaided: Tensor
    assumes_shares: bool = False
    is_restated: bool = False

    @property
    def predicted(self) -> Tensor:
        return self.probabilities.argmax(1)


def propose(pool: Pool) -> list[Candidate]:
    def beliefs(ending: str) -> Beliefs:
        source = pool.opinions[MODEL + ending]
        shot, aad = (pool.opinions.get(name + ending, source) for name in ("shot", "aad"))
        return Beliefs(source, (shot + aad) / 2)

    found = [_regrouped(pool, regrouping, beliefs("")) for regrouping in REGROUPINGS]
    if "dann" in pool.opinions:
        found.append(_regrouped(pool, ADVERSARIAL, replace(beliefs(""), source=pool.opinions["dann"])))
    if MODEL + RESTATED in pool.opinions:
        description = "The same, from the model with BatchNorm statistics re-estimated on these images."
        again = (_regrouped(pool, regrouping, beliefs(RESTATED)) for regrouping in REGROUPINGS)
        found += [replace(each, name=each.name + RESTATED, description=description, is_restated=True) for each in again]
    return found


def _regrouped(pool: Pool, regrouping: Regrouping, beliefs: Beliefs) -> Candidate:
    def knowing(known: Tensor) -> Tensor:
        rows, given = pool.label_rows[known], functional.one_hot(pool.labels[known], beliefs.source.shape[1]).float()
        seeded = Beliefs(*(values.index_copy(0, rows, _SEED_WEIGHT * given) for values in vars(beliefs).values()))
        return regrouping.run(pool.space, seeded).index_copy(0, rows, given)

    # Each half of the labelled images is predicted with the help of the other half alone.
    every, unaided = torch.arange(len(pool.labels)), pool.labels.clone()
    if len(every):
        for held, known in ((every[1::2], every[::2]), (every[::2], every[1::2])):
            unaided[held] = knowing(known)[pool.label_rows[held]].argmax(1)
    return Candidate(regrouping.name, regrouping.description, knowing(every), unaided, regrouping.assumes_shares)
