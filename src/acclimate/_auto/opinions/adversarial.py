"""DANN with UTEP. Costs a pass of the model over the source and some seconds, and needs the labelled source."""

from torch import Tensor

from acclimate._auto.job import Job
from acclimate._auto.opinions.short_runs import after_run
from acclimate._result import Reason


def dann(job: Job) -> Tensor | Reason | None:
    return after_run(job, "dann") if job.data.source else None
