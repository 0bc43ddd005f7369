"""What a run has found, as data, for tests that are not about its wording."""

from acclimate._runs.record import RunRecord


def reasons_of(run):
    """The values of each of the run's reasons, by its code."""
    return {reason.code: reason.values for reason in run._result.reasons}


def view_of(run):
    """The run's advice and figures, before any answer."""
    return RunRecord.of(run._result, run.details).view(run.path, None)
