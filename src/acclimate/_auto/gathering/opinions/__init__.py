"""Each of these gives an `Opinion` of the target, or the reason why it has none.

Each is a function of the job in a file of its own, whose docstring states its cost and its needs.
"""

from collections.abc import Callable, Iterable

from acclimate._auto.core.pool import Opinion
from acclimate._auto.gathering.opinions import model, names, profile
from acclimate._auto.job import Job
from acclimate._result import Reason

Asker = Callable[[Job], Opinion | Reason | None]
# The model's comes first.
OPINIONS: tuple[Asker, ...] = (model.as_it_is, profile.by_likelihood, names.by_name)


def ask(job: Job, askers: Iterable[Asker]) -> tuple[list[Opinion], list[Reason]]:
    answers = [asker(job) for asker in askers]
    opinions = [answer for answer in answers if isinstance(answer, Opinion)]
    return opinions, [answer for answer in answers if isinstance(answer, Reason)]
