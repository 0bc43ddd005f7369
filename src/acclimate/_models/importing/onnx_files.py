"""A classifier from an ONNX file.

Reading one needs no torch, unless a transformers image processor lies beside it, which transformers must run.
"""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acclimate._data.limits import MAX_ONNX_BYTES
from acclimate._data.preprocessing import Preprocessing
from acclimate._data.reading import Pixels
from acclimate._errors import UsageError, first_line
from acclimate._models.alarm import Alarm
from acclimate._models.description import Description
from acclimate._models.importing.behaviour import TRAINING_MODE, Ask, always_sorts, one_by_one, takes_batches
from acclimate._models.importing.contradictions import refuse_other_orders, refuse_other_settings
from acclimate._models.importing.conventions import ZERO_TO_255, usual_preprocessing
from acclimate._models.importing.onnx_graphs import refuse_training_mode, rounds_inside, scaling_inside
from acclimate._models.importing.onnx_metadata import statements_in
from acclimate._models.importing.onnx_outputs import OUTPUT, Scores, chosen_scores, expose_scores, possible_scores
from acclimate._models.importing.settings import (
    Hints,
    Imported,
    Settled,
    Statement,
    chosen_classes,
    refuse_multi_label,
    refuse_stated_multi_label,
)
from acclimate._models.importing.statements import folder_of, statements_beside, table_in
from acclimate._models.lineage import ID_KEY, short_id, weights_hash
from acclimate._models.onnx_asking import Asking
from acclimate._models.onnx_preprocessing import EMBEDDINGS
from acclimate._models.onnx_runtime import fixed_batch, input_type, open_session
from acclimate._models.probes import probe_inputs
from acclimate._models.processors import as_size
from acclimate._models.review import REVIEW_KEY, Review

# A graph that says it takes any batch may keep, somewhere inside, the size that it was traced with.
_TRACED_BATCHES = (2, 3, 4, 5, 8, 10, 16, 32)
_UNSTEADY = f"{TRAINING_MODE} If it is meant to see one image at a time, export it with a fixed batch of one."


class _Layout(NamedTuple):
    """One way to read the axes of a graph's input."""

    channels_last: bool
    channels: int
    # None where the graph takes any size.
    size: int | tuple[int, int] | None


@dataclass(frozen=True)
class OnnxFile:
    """An ONNX file as a black box, which is ready to run.

    Attributes:
        content: The graph that the `session` was opened from.
        config: `OnnxNetwork`'s arguments: the fields of `Asking`, and the length of the content.
        head: The weights of a layer with no bias, which passes the graph's logits on.
        sources: Where each setting of its preprocessing came from.
    """

    name: str
    content: bytes
    session: Any
    config: dict[str, Any]
    head: np.ndarray
    description: Description
    sources: Mapping[str, Statement]

    def imported(self) -> Imported:
        """The file as a classifier in torch, which can be stored and adapted from."""
        import torch

        from acclimate._models.architectures import Architecture
        from acclimate._models.classifier import Classifier
        from acclimate._models.onnx_network import OnnxNetwork
        from acclimate._models.top import Top
        from acclimate._models.trunk import Trunk

        network = OnnxNetwork(**self.config)
        network.graph = torch.frombuffer(bytearray(self.content), dtype=torch.uint8)
        network.session = self.session
        trunk = Trunk(network, Architecture(library="onnx", name=self.name, config=self.config, origin=self.name))
        top = Top.from_linear(torch.from_numpy(self.head), None)
        own = self.description
        classifier = Classifier(trunk, top, own.classes, own.preprocessing, own.pixels, own.find, own.review)
        return Imported(classifier, self.sources)

    @property
    def model_id(self) -> str:
        """The ID that it states, or else the start of the `Classifier.fingerprint` that it has once it is imported."""
        if stated := self.session.get_modelmeta().custom_metadata_map.get(ID_KEY):
            return stated
        graph = np.frombuffer(self.content, np.uint8)
        trunk = weights_hash(f"onnx {self.name} {sorted(self.config.items())}", [("graph", graph.shape, graph)])
        layer = {"head.weight": self.head, "head.bias": np.zeros(len(self.head), np.float32)}
        name = f"custom {self.description.classes} {self.description.preprocessing} []"
        top = weights_hash(name, [(key, values.shape, values) for key, values in layer.items()])
        return short_id(trunk[:8] + top)


def read_stated_onnx(path: Path) -> OnnxFile:
    """Read an ONNX file that is used with no import, and so must leave nothing to guess."""
    found = read_onnx(path, Hints())
    if any(found.sources[name].is_guess for name in ("size", "mean")):
        raise UsageError(
            f"{path} does not state its preprocessing. Import it once, and use MODEL from then on:\n"
            f"  acclimate import {shlex.quote(str(path))} -o MODEL --check LABELLED"
        )
    return found


def read_onnx(path: Path, hints: Hints) -> OnnxFile:
    """Work out how to feed an ONNX file and read its answers.

    Its classes and preprocessing come from what it states. Its layout, its output of scores and the batches that it
    takes are found by running it on made-up pictures.
    """
    model = _loaded(path)
    refuse_training_mode(model, path)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    mapped = expose_scores(model)
    content = model.SerializeToString()
    session = open_session(content)
    own, pixels, alarm = _as_exported(metadata, path)
    config: dict[str, Any] = {"length": len(content), "gives_probabilities": False}
    layouts = _layouts(session, path)
    if own and input_type(session) is np.uint8:
        config["served"] = Preprocessing(**own.settings).model_dump(mode="json")
        layouts = [_Layout(True, len(own.settings["mean"]), own.settings["size"])]
    statements = [own] if own else [mapped, *_statements(model, session, metadata, layouts[0], path, hints)]
    # An export is written among the user's files, which say nothing of it.
    names = _class_names(path, None if own else path.parent, statements, hints)

    outputs = possible_scores(model, session, hints.options.get(OUTPUT), path)
    if own:
        outputs = [scores for scores in outputs if scores.output != EMBEDDINGS] or outputs
    config, settled, widths = _first_that_runs(session, config, layouts, outputs, statements, hints)
    inputs = probe_inputs(settled.preprocessing)
    scores = chosen_scores(_without_sorted(session, config, widths, inputs, path), len(names), path)
    if scores.ending == "Sigmoid" and widths[scores] > 1:
        refuse_multi_label(path, "the sigmoid on each of its outputs", hints)
    config = _as_it_behaves(session, config, scores, inputs, rounds_inside(model), path)

    is_as_exported = own is not None and (names, dict(settled.preprocessing)) == (own.classes, own.settings)
    review = _review_in(metadata, path, is_as_exported)
    width = widths[scores]
    if review and review.rules and any(output.name == EMBEDDINGS for output in session.get_outputs()):
        config["with_embeddings"] = True
        width = _ask(session, config)(inputs[:1]).shape[1]
    head = np.eye(widths[scores], width, dtype=np.float32)
    if len(head) == 1:
        # A single logit z becomes the pair (0, z).
        head = np.vstack([np.zeros_like(head), head])
    if alarm and not set(alarm.classes) < set(names):
        alarm = None
    description = Description(
        classes=names, preprocessing=settled.preprocessing, pixels=pixels, find=alarm, review=None if alarm else review
    )
    return OnnxFile(path.name, content, session, config, head, description, settled.sources)


def _ask(session: Any, config: Mapping[str, Any]) -> Ask:
    """Ask the graph in this way. Each row has the logits, and then any embeddings."""
    asking = Asking(**config)
    return lambda inputs: np.hstack(asking.logits(session, inputs))


def _class_names(path: Path, folder: Path | None, statements: Sequence[Statement], hints: Hints) -> list[str]:
    refuse_stated_multi_label(path, statements, hints)
    refuse_other_orders(path, folder, statements, hints)
    names = chosen_classes(hints.classes, statements)
    if not names:
        raise UsageError(
            f"{path} does not state its classes. Give them once, and use MODEL from then on:\n"
            f"  acclimate import {shlex.quote(str(path))} --classes FILE -o MODEL"
        )
    return names


def _loaded(path: Path) -> Any:
    """Read the graph, with any weights that lie beside it."""
    import onnx

    too_large = UsageError(f"{path} is past the limit of 2 GB for an ONNX model. Give a table of its predictions.")
    if path.stat().st_size > MAX_ONNX_BYTES:
        raise too_large
    beside = []
    try:
        model = onnx.load(path, load_external_data=False)
        beside = [entry for tensor in model.graph.initializer for entry in tensor.external_data]
        external_bytes = sum(int(entry.value) for entry in beside if entry.key == "length")
        if path.stat().st_size + external_bytes <= MAX_ONNX_BYTES:
            onnx.load_external_data_for_model(model, str(path.parent))
            return model
    except Exception as error:
        _refuse_linked_weights(path, sorted({entry.value for entry in beside if entry.key == "location"}))
        raise UsageError(
            f"Cannot read {path} as ONNX: {first_line(error)[:200]}\nCopy or export it again, together with any file "
            "of weights that lay beside it."
        ) from None
    raise too_large


def _refuse_linked_weights(path: Path, names: Sequence[str]) -> None:
    """Explain a failure to read weights through a link.

    The onnx library follows no link, since one could lead a graph to any file.
    """
    for file in (path.parent / name for name in names):
        if file.is_file() and (file.is_symlink() or file.stat().st_nlink > 1):
            copying = shlex.join(["cp", "-RL", str(folder_of(path.absolute())), "NEW_FOLDER"])
            raise UsageError(
                f"The weights of {path} are in {file.name}, which is a link, as files in Hugging Face's cache are. "
                f"ONNX reads only real files. Copy those, and use the copy of {path.name}:\n  {copying}"
            ) from None


def _as_exported(metadata: Mapping[str, str], path: Path) -> tuple[Statement | None, Pixels, Alarm | None]:
    """What acclimate's own export states. Another exporter may use one of its keys for something else."""
    if not {"classes", "preprocessing"} <= metadata.keys():
        return None, Pixels(), None
    try:
        preprocessing = Preprocessing.model_validate_json(metadata["preprocessing"])
        classes = [*json.loads(metadata["classes"])]
        pixels = Pixels.model_validate_json(metadata.get("pixels", "{}"))
        alarm = Alarm.model_validate_json(metadata["find"]) if "find" in metadata else None
    except (ValueError, TypeError) as error:
        if "pixels" not in metadata:
            return None, Pixels(), None
        raise _damaged_metadata(path, error) from None
    return Statement("the file's metadata", dict(preprocessing), classes), pixels, alarm


def _review_in(metadata: Mapping[str, str], path: Path, is_as_exported: bool) -> Review | None:
    """Its thresholds hold only with the classes and the preprocessing that they were set with."""
    if REVIEW_KEY not in metadata:
        return None
    try:
        return Review.model_validate_json(metadata[REVIEW_KEY]) if is_as_exported else Review()
    except ValueError as error:
        raise _damaged_metadata(path, error) from None


def _damaged_metadata(path: Path, error: Exception) -> UsageError:
    return UsageError(f"The metadata of {path} is damaged: {first_line(error)}\nExport the model again.")


def _statements(
    model: Any, session: Any, metadata: Mapping[str, str], layout: _Layout, path: Path, hints: Hints
) -> list[Statement]:
    """What the graph, the files beside it and its metadata state. The weakest come first."""
    # Custom Vision repeats its metadata in a file, which outlives a conversion.
    in_metadata = statements_in(table_in(path.with_name("metadata_properties.json")) | dict(metadata), path)
    places = [list(scaling_inside(model)), list(statements_beside(path)), list(in_metadata)]
    of_bytes = ZERO_TO_255 if input_type(session) is np.uint8 else {}
    settled = [*hints.flags.settings, *of_bytes]
    if layout.size:
        settled.append("size")
    refuse_other_settings(path, places, settled)
    stated = [statement for place in places for statement in place]
    return [*stated, Statement("the graph's input, which is of bytes", of_bytes)]


def _layouts(session: Any, path: Path) -> list[_Layout]:
    """The layouts that the input's shape allows. An axis with a name in the place of a length may be the channels."""
    inputs = session.get_inputs()
    layouts = []
    if len(inputs) == 1 and len(inputs[0].shape) == 4 and input_type(session):
        lengths: list[Any] = [
            length if isinstance(length, int) and length > 0 else None for length in inputs[0].shape[1:]
        ]
        ways = [(False, lengths[0], lengths[1:]), (True, lengths[2], lengths[:2])]
        # A way whose channels are stated is the likelier.
        for channels_last, stated, sides in sorted(ways, key=lambda way: way[1] is None):
            size = None if None in sides else as_size(*sides)
            layouts += [_Layout(channels_last, channels, size) for channels in (3, 1) if stated in (None, channels)]
    if not layouts:
        takes = ", ".join(f"{taken.name}, a {taken.type} of shape {taken.shape}" for taken in inputs)
        raise UsageError(
            f"{path} must have one input, a batch of grey or colour images. It takes {takes}. Export it with such an "
            "input, or save its predictions as a table and give that to `acclimate adapt`."
        )
    return layouts


def _first_that_runs(
    session: Any,
    config: dict[str, Any],
    layouts: Sequence[_Layout],
    outputs: Sequence[Scores],
    stated: Sequence[Statement],
    hints: Hints,
) -> tuple[dict[str, Any], Settled, dict[Scores, int]]:
    """Try each layout and size of batch, until the graph runs.

    Returns the network's arguments, its preprocessing, and how many values each output gives for an image.
    """
    errors = []
    traced = [] if fixed_batch(session) else [{"batch": size} for size in _TRACED_BATCHES]
    for layout in layouts:
        usual = Settled.of(usual_preprocessing(layout.channels, layout.size or 224), "torchvision's usual", True)
        fixed = [Statement("the graph's input", {"size": layout.size})] if layout.size else []
        try:
            settled = usual.with_stated([*stated, *fixed], hints.flags)
        except UsageError as error:
            errors.append(error)
            continue
        one = probe_inputs(settled.preprocessing)[:1]
        for batch in ({}, *traced):
            tried = config | {"channels_last": layout.channels_last} | batch
            widths = {}
            for scores in outputs:
                try:
                    widths[scores] = _ask(session, tried | {"output": scores.output})(one).shape[1]
                except UsageError as error:
                    errors.append(error)
            if widths:
                return tried, settled, widths
    raise errors[0]


def _without_sorted(
    session: Any, config: dict[str, Any], widths: Mapping[Scores, int], inputs: np.ndarray, path: Path
) -> dict[Scores, int]:
    """Leave out the outputs whose scores always come sorted.

    A model that is sure of its first class gives sorted scores too, but has no step that could sort them.
    """
    suspects = (scores for scores in widths if scores.can_be_sorted)
    ranked = [scores for scores in suspects if always_sorts(_ask(session, config | {"output": scores.output}), inputs)]
    if len(ranked) == len(widths):
        raise UsageError(
            f"The scores of {path} always come sorted, so their places do not stand for classes. Export it again "
            "without the step that ranks them."
        )
    return {scores: width for scores, width in widths.items() if scores not in ranked}


def _as_it_behaves(
    session: Any, config: dict[str, Any], scores: Scores, inputs: np.ndarray, is_rounded: bool, path: Path
) -> dict[str, Any]:
    """The network's arguments, from its answers for these inputs. Answers that cannot be right are refused."""
    config = config | {"output": scores.output}
    answers = one_by_one(_ask(session, config), inputs)
    if not np.isfinite(answers).all():
        raise UsageError(
            f"{path} gives NaN or infinite scores for a test picture. Check --mean and --std. If it was converted to "
            "half precision, export it again in float32."
        )
    if answers.shape[1] > 1 and (answers == answers[0, 0]).all():
        raise UsageError(
            f"{path} gives every class of every test picture the same score. If it ends in a softmax, that must be "
            "over the classes, and not over the batch."
        )
    sums_to_one = bool((answers >= 0).all() and np.allclose(answers.sum(1), 1, atol=1e-2))
    config["gives_probabilities"] = scores.ending in ("Sigmoid", "Softmax") or sums_to_one
    if scores.is_rounded and scores.ending == "Softmax":
        config["is_rounded"] = True
    ask = _ask(session, config)
    alone = one_by_one(ask, inputs) if config["gives_probabilities"] else answers
    if not takes_batches(ask, inputs, alone, path, _UNSTEADY, is_rounded):
        config["alone"] = True
    return config
