"""Putting a model from outside, or an earlier one, into service. The deployment's labels outlive the change."""

from contextlib import suppress
from pathlib import Path

from acclimate._adapt.labels import with_labelled_sites
from acclimate._data.labels.labelled import known_classes
from acclimate._deploy.candidate import Candidate
from acclimate._deploy.folder import Deployment
from acclimate._deploy.state import How
from acclimate._errors import UsageError
from acclimate._files import remove
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._models.sites import Memory
from acclimate._models.storage import read_classes_and_memory, read_description
from acclimate._progress import say
from acclimate._sites.limits import bounded


def replace_model(deployment: Deployment, model: Model, how: How) -> None:
    """Any candidate goes, since it was compared with the model that is leaving. The caller holds the lock."""
    with deployment.answers_locked():
        memory = model._memory_with_answers()
        if evidence := _evidence(deployment):
            classes, known = evidence
            memory = with_labelled_sites(memory, known_classes(model.classes), known, known_classes(classes))
            memory, _ = bounded(memory, memory.source.key)
        # Before the first model, or in a damaged one, there is no column to keep.
        with suppress(UsageError):
            model = model._succeeding(read_description(deployment.current).review)
        deployment.put_in_service(Model(model._classifier, model._training, model._place, memory), how)
    if deployment.table.exists():
        say(
            "The waiting candidate is dropped, since it was made to beat the model that has left. Its answers are kept."
        )
        remove(deployment.table)


def roll_back(deployment: Deployment, earlier: Path) -> None:
    """Put the model in one of the deployment's own folders back into service."""
    with deployment.locked():
        replace_model(deployment, load(earlier, module=deployment.module), "rolled-back")


def _evidence(deployment: Deployment) -> tuple[list[str], Memory] | None:
    """All that the deployment knows. Damage to it must not stand in the way of a model that works."""
    if not deployment.state.promotions:
        return None
    try:
        if candidate := Candidate.of(deployment):
            candidate.read_table(only_new=True)
            return candidate.evidence()
        return read_classes_and_memory(deployment.current)
    except UsageError as error:
        if deployment.table.exists():
            raise
        say(f"The labels in {deployment.path} cannot be read, so the new model does not take them on. {error}")
        return None
