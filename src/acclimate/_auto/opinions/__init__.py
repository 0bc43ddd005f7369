"""Step one. An opinion gives class logits for the target, or the reason why it has none.

Each is a function of the job in a file of its own, whose docstring states its cost and its needs.
"""

from collections.abc import Callable, Iterable

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._auto.opinions import model, names, profile, short_runs
from acclimate._auto.pool import MODEL, NAMER, PROFILE, PROFILE_AS_IS
from acclimate._result import Reason

OPINIONS: dict[str, Callable[[Job], Tensor | Reason | None]] = {
    MODEL: model.as_it_is,
    "shot": short_runs.shot,
    "aad": short_runs.aad,
    PROFILE: profile.standardised,
    PROFILE_AS_IS: profile.as_it_is,
    NAMER: names.by_name,
}


def ask(job: Job, asked: Iterable[str] = OPINIONS) -> tuple[dict[str, Tensor], list[Reason]]:
    answers = {name: OPINIONS[name](job) for name in asked}
    given = {name: answer.cpu() for name, answer in answers.items() if isinstance(answer, Tensor)}
    return given, [answer for answer in answers.values() if isinstance(answer, Reason)]
