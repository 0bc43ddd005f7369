"""The ONNX file that a deployment serves: in int8 where the model's labels hold, and otherwise in fp32."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.tensors import canvas, centre
from acclimate._deployment_layout import ONNX_FILE
from acclimate._engine.onnx_export.rounding import Rounding, session_with_features
from acclimate._engine.onnx_export.writing import OnnxOptions, write_onnx
from acclimate._errors import UsageError
from acclimate._files import write_bytes
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.profiling import own_space
from acclimate._loading.export_check import ExportCheck
from acclimate._loading.model import Model
from acclimate._models.classifier import Classifier
from acclimate._models.onnx_network import OnnxNetwork
from acclimate._models.onnx_preprocessing import IMAGES
from acclimate._models.review import REVIEW_KEY, Review

# The share of a site's labels that int8 may be expected to change. Those are images near a tie, so few are lost.
_MOST_CHANGED = 0.03
# How many times its rate a threshold's false alarms may reach.
_ALARM_LEEWAY = 1.25
# Fewer images than this say too little of a share.
_FEWEST_IMAGES = 30
_MOST_IMAGES = 64

ServedPrecision = Literal["int8", "fp32", "as given"]


def write_served(model: Model, folder: Path, images: Images | None = None) -> ServedPrecision:
    """Write the file to serve, from preprocessed `images` to `logits` and `embeddings`. It is checked as any export is.

    int8's error is measured on some of the `images`, or without them on the test pictures. It is then tried on those
    images, and on each site's stored features. The head was fitted to the latter, so they understate the change: they
    catch a head that magnifies the error, and not a site with many images near a tie.
    """
    path = folder / ONNX_FILE
    check = ExportCheck(model, path)
    if isinstance(network := model._classifier.trunk.network, OnnxNetwork):
        # `predict` runs this very graph, so there is nothing to compare.
        write_bytes(path, _stating(model._classifier.review, network.graph.numpy().tobytes()))
        return "as given"
    write = partial(write_onnx, model._classifier, model.id, path)

    def prove_int8(file: Path) -> None:
        _refuse_unless_labels_hold(model, file, check.of_int8(file), images)

    with suppress(UsageError):
        write(OnnxOptions(int8=True, with_embeddings=True), prove_int8)
        return "int8"
    write(OnnxOptions(with_embeddings=True), check.of_onnx)
    return "fp32"


def _stating(review: Review | None, content: bytes) -> bytes:
    """An ONNX file with the model's thresholds for review, in the place of any that it was exported with."""
    if review is None:
        return content
    graph = onnx.load_from_string(content)
    metadata = {entry.key: entry.value for entry in graph.metadata_props}
    onnx.helper.set_model_props(graph, metadata | {REVIEW_KEY: review.model_dump_json()})
    return graph.SerializeToString()


def _refuse_unless_labels_hold(model: Model, file: Path, on_probes: Rounding, images: Images | None) -> None:
    """Raise UsageError if an int8 file changes too many labels, or if that cannot be told."""
    rounding = on_probes
    sites = _stored_features(model)
    if images is not None and len(images) >= _FEWEST_IMAGES:
        sample = images.subset(np.arange(min(len(images), _MOST_IMAGES)))
        rounding = _rounding_of(model._classifier, file, sample)
        rounding.check_threshold(_ALARM_LEEWAY)
        sites.append(rounding.exact)
    elif model._classifier.alarm:
        raise UsageError(f"It takes {_FEWEST_IMAGES} new images to show that a threshold holds in int8.")
    if not sites:
        raise UsageError("There are too few images, given or remembered, to show that its labels hold in int8.")
    if max(map(rounding.changed_share, sites)) > _MOST_CHANGED:
        raise UsageError(f"int8 changes over {_MOST_CHANGED:.0%} of a site's labels.")


def _stored_features(model: Model) -> list[Tensor]:
    """The features in the model's backbone of each site that it serves, and remembers enough of."""
    classifier = model._classifier
    spaces = [own_space(classifier)]
    if classifier.trunk.architecture.was_teacher and not classifier.trunk.architecture.pools_patches:
        # A model on the teacher has them under the teacher's name.
        spaces.append(classifier.trunk.identity())
    found = []
    for sample in (site.sample for site in model._memory.sites if site.is_served):
        space = max(spaces, key=lambda name: int(sample.has(name).sum()))
        seen = sample.seen_in(space)
        if len(seen) >= _FEWEST_IMAGES:
            found.append(seen.features[space].float())
    return found


def _rounding_of(classifier: Classifier, file: Path, images: Images) -> Rounding:
    session = session_with_features(file)
    rounded = []
    for index in range(len(images)):
        inputs = centre(canvas(images, index, classifier.preprocessing)[None], classifier.preprocessing)
        rounded.append(torch.from_numpy(session.run(None, {IMAGES: inputs.contiguous().numpy()})[-1]))
    return Rounding(classifier, Workbench("cpu").features(classifier, images), torch.cat(rounded))
