"""An adapted model of format 1 does not carry its original. The run that first adapted it may still hold that."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from acclimate._errors import UsageError
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.folder_format import MODEL_FILE
from acclimate._models.original import Original, OriginalRecord
from acclimate._models.sites import Status
from acclimate._output.layout import UNADAPTED, run_around
from acclimate._progress import muted


def stored_ancestors(model: Model) -> Iterator[Model]:
    """The trainable models with its classes that its runs started from and still hold, the latest first."""
    steps = model._memory.steps
    classes = model._classifier.known_part().classes
    own_run = run_around(model._folder) if model._folder else None
    earlier_runs = [Path(step.run_folder) for step in reversed(steps) if step.run_folder]
    for run in filter(None, [own_run, *earlier_runs]):
        parent = _unadapted_in(run, model)
        if parent is None or parent._classifier.can_only_be_asked:
            continue
        # An earlier run's folder may hold another run by now.
        is_ancestor = run == own_run or parent.id in {step.id for step in steps}
        if is_ancestor and parent._classifier.known_part().classes == classes:
            yield parent


def stand_in_for_original(model: Model) -> Original:
    """The model itself in the place of an original that is lost, with a record of the sites that it was adapted to."""
    memory = model._memory
    adapted_to = tuple(site.key for site in memory.sites[1:] if site.status is not Status.SEEN)
    record = OriginalRecord(adapted_to=adapted_to, serves_source=memory.source.is_served)
    return Original.of(model._classifier.known_part(), record)


def _unadapted_in(run: Path, model: Model) -> Model | None:
    """The model that a run started from, if it opens. A wrapped one is of the same class as `model`."""
    is_wrapped = model._classifier.trunk.architecture.library == "custom"
    with suppress(UsageError), muted():
        if (run / UNADAPTED / MODEL_FILE).is_file():
            return load(run / UNADAPTED, module=model.unwrap() if is_wrapped else None)
    return None
