"""Step one. An opinion gives class probabilities for the target, or the reason why it has none.

Each is a function of the job in a file of its own, whose docstring states its cost and its needs.
"""

from collections.abc import Callable, Iterable

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._auto.opinions import adversarial, model, short_runs
from acclimate._auto.pool import MODEL
from acclimate._result import Reason

Opinion = Callable[[Job, str], Tensor | Reason | None]
OPINIONS: dict[str, Opinion] = {
    MODEL: model.as_it_is,
    "shot": short_runs.shot,
    "aad": short_runs.aad,
    "dann": adversarial.dann,
}
# With this ending, an opinion is that of the model with new BatchNorm statistics.
RESTATED = ", new statistics"


def ask(job: Job, names: Iterable[str] = OPINIONS, ending: str = "") -> tuple[dict[str, Tensor], list[Reason]]:
    answers = {name + ending: OPINIONS[name](job, f"{name}-again" if ending else name) for name in names}
    given = {name: answer.cpu() for name, answer in answers.items() if isinstance(answer, Tensor)}
    return given, [answer for answer in answers.values() if isinstance(answer, Reason)]
