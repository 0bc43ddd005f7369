"""`threshold`: the same model, at another rate of false alarms."""

from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._models.alarm import checked_rate
from acclimate._models.lineage import new_step
from acclimate._output.folder import Output
from acclimate._output.layout import MODEL_FILES


def threshold(
    model: Model | StrPath, output: StrPath | None = None, *, false_alarms: float | str, force: bool = False
) -> Model:
    """Return a model that was adapted with `find`, with its threshold set for another rate. It needs no images.

    Args:
        false_alarms: The share of the other images that may raise an alarm, such as 0.01 or "1%".

    Raises:
        UsageError: The model was adapted to too few images for so low a rate. The message says how many are needed.
    """
    rate = checked_rate(false_alarms)
    folder = None if output is None else Output(output, MODEL_FILES, force, [model])
    given = as_model(model)
    alarm = given._classifier.alarm
    if alarm is None:
        raise UsageError("This model has no threshold. Give it one with `acclimate adapt MODEL IMAGES --find CLASS`.")
    if not alarm.sites:
        raise UsageError(
            "An export lacks the scores that a threshold is set from. Give the model folder that it was exported from."
        )
    alarm = alarm.model_copy(update={"false_alarms": rate})
    classifier = given._classifier.with_alarm(alarm)
    memory = given._memory_with_answers()
    step = new_step(
        "threshold",
        classifier.fingerprint,
        memory.steps[-1],
        parent_folder=str(given._folder) if given._folder else None,
        measurements={"find": alarm.summary},
    )
    return Model(classifier, given._training, memory=memory.with_step(step))._saved_in(folder)
