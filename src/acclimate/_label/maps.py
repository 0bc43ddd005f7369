"""The heat maps of the labelling page: which images may have one, and making it when it is asked for."""

from functools import lru_cache
from pathlib import Path

from torch import nn

from acclimate._engine.heat_maps import picture_map
from acclimate._engine.runtime import get_runtime
from acclimate._errors import UsageError
from acclimate._label.asking import is_confirming
from acclimate._label.opened import OpenRun
from acclimate._loading.load import load
from acclimate._models.classifier import Classifier
from acclimate._output.layout import MODEL, is_wrapped
from acclimate._publishing import Version
from acclimate._report import pictures
from acclimate._report.view import View
from acclimate._runs.answers import Answers

_SIDE = 512


def refuse_if_swaying(run: OpenRun, answers: Answers, view: View, image: str) -> None:
    """Refuse the map of an image whose answer measures or confirms a model.

    A search's check draws on the same likeliest finds as Teach. Those that Teach has suggested a class for are
    allowed, since an answer there takes them out of the check.
    """
    to_confirm = run.request.questions if is_confirming(view) else ()
    may_be_asked = {*run.sample.reserved, *run.sample.to_ask(answers), *view.status.judgement.waiting}
    if image in answers.checked or image in to_confirm or (image in may_be_asked and image not in run.suggested):
        raise UsageError("This image is kept for testing the model, so it has no heat map: one would sway your answer.")


def model_to_map(run: OpenRun, view: View) -> str:
    """The model that is handed over, whose classes the page shows, or for a search the one that is recommended."""
    return view.recommended if run.result.find else MODEL


class Maps:
    """Makes maps with a run's models. A model is loaded for its first map, and kept until the run changes."""

    def __init__(self, module: nn.Module | None, device: str) -> None:
        self._module = module
        self._device = device
        self._classifier = lru_cache(maxsize=1)(self._loaded)

    def _loaded(self, folder: Path, _: Version) -> Classifier:
        return load(folder, module=self._module if is_wrapped(folder) else None)._classifier

    def layer(self, run: OpenRun, model: str, image: str) -> dict[str, str]:
        """An image's map, as JSON: a transparent picture of the image's shape, and what it shows."""
        images = run.pictures.images
        index = run.pictures.places[image]
        classifier = self._classifier(run.path / model, run.version)
        found = picture_map(classifier, images, index, get_runtime(self._device).device)
        layer = pictures.map_layer(found, pictures.at_side(images, index, _SIDE).size)
        return {"layer": pictures.data_url(layer, "png"), "caption": pictures.map_caption(found.classes)}
