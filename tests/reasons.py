"""What a run has found, as data, for tests that are not about its wording."""


def reasons_of(run):
    """The values of each of the run's reasons, by its code."""
    return {reason.code: reason.values for reason in run._result.reasons}
