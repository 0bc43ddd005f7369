"""`diagnose`: how a model sees a set of images. Labels given here are for scoring, and never reach a saved model."""

import dataclasses
import io
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._analysis.diagnostics import (
    MAP_IMAGES,
    bounded_noise,
    early_time_steps,
    evenly_spaced,
    neighbour_agreement,
    neighbour_noise,
    proxy_a_distance,
    score_trace,
)
from acclimate._analysis.metrics import class_shares
from acclimate._analysis.tsne import tsne
from acclimate._api.served_outputs import served_network, served_outputs
from acclimate._data.images import Images, open_images
from acclimate._data.labels.labelled import Labelled, open_labelled
from acclimate._data.labels.target_labels import rules_like
from acclimate._data.pixels.versions import restarting_without_lost_images
from acclimate._data.reading import Reading, refuse_unmatched
from acclimate._engine.component import Batch
from acclimate._engine.neighbours import all_nearest
from acclimate._errors import UsageError
from acclimate._files import StrPath, write_bytes, write_json
from acclimate._fitting.fit import Data, fit_target
from acclimate._fitting.plan import ComponentSpec, Plan, Request, check_groups, only_groups, plan_adaptation
from acclimate._fitting.workbench import Workbench
from acclimate._groups import are_alone
from acclimate._loading.load import as_model
from acclimate._loading.model import Model
from acclimate._methods.pseudo_labels import GivenLabels
from acclimate._models.classifier import Classifier
from acclimate._output.folder import Output, resumable
from acclimate._progress import is_first_process
from acclimate._report import plots

_NEIGHBOURS = 2
_QUERY_ROWS = 256
_FILES = (
    "class-shares.png",
    "confidence.png",
    "neighbours.png",
    "domains.png",
    "curves.png",
    "curves.npz",
    "diagnosis.json",
)
_CONTROL = "CE, bounded noise"
_ELR_ALONE = "ELR alone"
# The title of each early-time curve, and its method with any plug-ins.
_CURVES = {
    "CE": "self-train",
    "GCE": "self-train+gce",
    "SL": "self-train+sl",
    "GJS": "self-train+gjs",
    "PLC": "self-train+plc",
    "CE + ELR": "self-train+elr",
    _ELR_ALONE: "elr",
    _CONTROL: "self-train",
}
# Against a full-weight cross-entropy, the paper uses ELR at this strength.
_CURVE_DEFAULTS = {"CE + ELR": {"elr.beta": 0.9, "elr.weight": 3}}

# The content of each file to write, by its name.
Files = dict[str, bytes]


@restarting_without_lost_images
def diagnose(
    model: Model | StrPath,
    images: Any,
    output: StrPath | None = None,
    *,
    labels: Any = None,
    source: Any = None,
    curves: bool = False,
    methods: Sequence[str] = (),
    tune: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    reading: Reading | None = None,
) -> dict[str, Any]:
    """Measure a model's confidence, its predicted class shares and how well neighbouring images agree.

    It returns the content of diagnosis.json, and writes that with its plots if `output` is given. A deployment is
    measured by the ONNX file that it serves. An image's neighbours are the two nearest outside its own clip or frame.

    Args:
        labels: True labels for some or all of the images, matched to them by content. They add the accuracy, and the
            share of neighbours that are false (of another class) or misleading (predicted as another class).
        source: Source images, for the proxy A-distance, from 0 (alike) to 2, and a t-SNE map of both domains.
        curves: Self-train with each noise loss, and score the early-time curves. The arguments from `tune` to `seed`
            are for these runs.
        methods: Source-free methods to draw in their place, such as ["nrc", "nrc+elr"].
    """
    curves = curves or bool(methods)
    if curves and labels is None:
        raise UsageError("The early-time curves show the accuracy, so --curves needs --labels with the true labels.")
    plans = _curve_plans(Request(tune, recipe, epochs, batch_size, seed, settings or {}), methods)
    folder = None if output is None else Output(output, _FILES, force, [model, images, labels, source])

    workbench = Workbench(device)
    given = as_model(model)
    classifier = given._classifier
    served = served_network(model)
    outputs_for = partial(served_outputs, served) if served else partial(workbench.forward_pass, classifier)
    rules = given._rules(reading, skip_bad, partial(workbench.predict, classifier))
    target = open_images(images, rules)
    source_images = None if source is None else open_images(source, rules.following(classifier.pixels))
    truth = None if labels is None else open_labelled(labels, classifier.classes, rules_like(target))
    refuse_unmatched(rules, has_labels=labels is not None)
    if folder:
        folder.spare([target, source_images, truth])
    if truth is not None:
        truth = _labelled_among(target, truth)

    identity: dict[str, Any] = {
        "model": classifier.fingerprint,
        "images": target.fingerprint,
        "labels": truth.fingerprint if truth else None,
    }
    identity |= {f"{name}: {key}": value for name, plan in plans.items() for key, value in plan.describe().items()}
    files: Files = {}
    with resumable(folder, workbench, identity):
        outputs = outputs_for(target)
        result = _without_labels(outputs, target.groups, classifier.classes, files) | {"skipped": target.skipped}
        if truth:
            result |= _with_labels(outputs_for(truth.images), truth, files)
        if source_images:
            groups = source_images.groups, target.groups
            result |= _domains(outputs_for(source_images), outputs, groups, files)
        if truth and curves:
            result["curves"] = _run_curves(workbench, classifier, truth, plans, files)
        if folder and is_first_process():
            for name, content in files.items():
                write_bytes(folder.staging / name, content)
            write_json(folder.staging / _FILES[-1], result)
    return result


def _labelled_among(target: Images, truth: Labelled) -> Labelled:
    """The labelled images that are among those to diagnose."""
    matched = truth.subset(np.flatnonzero(target.positions_of(truth.images) >= 0))
    if not matched:
        raise UsageError(
            "None of the labelled images is among the images to diagnose. Give --labels for those same images."
        )
    return matched


def _as_arrays(outputs: Batch, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each image's nearest neighbours, its predicted class and its confidence."""
    confidence, predicted = outputs.probabilities.max(1)
    neighbours = _nearest_in_other_groups(outputs.features, groups)
    return neighbours.numpy(force=True), predicted.numpy(force=True), confidence.numpy(force=True)


def _nearest_in_other_groups(features: Tensor, groups: np.ndarray) -> Tensor:
    """Each image's neighbours outside its own clip or frame, since the next frame would agree with it on anything."""
    if are_alone(groups):
        return all_nearest(features, _NEIGHBOURS)[1]
    _, sizes = np.unique(groups, return_counts=True)
    count = min(_NEIGHBOURS, len(groups) - int(sizes.max()))
    unit = functional.normalize(features.cpu())
    numbers = torch.from_numpy(groups)
    blocks = []
    for rows in torch.arange(len(unit)).split(_QUERY_ROWS):
        similarity = (unit[rows] @ unit.T).masked_fill(numbers[rows, None] == numbers, -torch.inf)
        blocks.append(similarity.topk(count).indices)
    return torch.cat(blocks)


def _without_labels(outputs: Batch, groups: np.ndarray, classes: list[str], files: Files) -> dict[str, Any]:
    """The figures that need no labels. Their plots are added to `files`."""
    neighbours, predicted, confidence = _as_arrays(outputs, groups)
    shares = class_shares(predicted, len(classes)).tolist()
    files["class-shares.png"] = plots.class_bars(classes, {"predicted": shares}, "share of the images")
    files["confidence.png"] = plots.confidence_histogram(confidence)
    return {
        "images": len(predicted),
        "mean_confidence": float(confidence.mean()),
        "neighbour_agreement": neighbour_agreement(neighbours, predicted),
        "class_shares": dict(zip(classes, shares, strict=True)),
    }


def _with_labels(outputs: Batch, truth: Labelled, files: Files) -> dict[str, Any]:
    """The accuracy, and how often an image's neighbours are wrong. Their plot is added to `files`."""
    neighbours, predicted, confidence = _as_arrays(outputs, truth.images.groups)
    noise = neighbour_noise(neighbours, predicted, confidence, truth.labels)
    by_class = {
        truth.classes[label]: {kind: float(shares[truth.labels == label].mean()) for kind, shares in noise.items()}
        for label in np.unique(truth.labels)
    }
    series = {kind.replace("_", " "): [entry[kind] for entry in by_class.values()] for kind in noise}
    files["neighbours.png"] = plots.class_bars(list(by_class), series, "share of the neighbours")
    return {
        "labelled_images": len(truth),
        "accuracy": float((predicted == truth.labels).mean()),
        "neighbours": {kind: float(shares.mean()) for kind, shares in noise.items()},
        "neighbours_per_class": by_class,
    }


def _domains(source: Batch, target: Batch, groups: Sequence[np.ndarray], files: Files) -> dict[str, Any]:
    """The proxy A-distance between the domains. A t-SNE plot of both is added to `files`."""
    features = [domain.features.numpy(force=True) for domain in (source, target)]
    samples = [rows[evenly_spaced(len(rows), MAP_IMAGES)] for rows in features]
    is_target = np.repeat([False, True], [len(sample) for sample in samples])
    files["domains.png"] = plots.domain_map(tsne(np.concatenate(samples)), is_target)
    return {"proxy_a_distance": proxy_a_distance(features[0], features[1], groups)}


def _curve_plans(request: Request, methods: Sequence[str]) -> dict[str, Plan]:
    """The training plan of each curve, by its title. Each takes only the settings of its own components."""
    specs = {spec: spec for spec in methods} or _CURVES
    check_groups(request.settings, ["loop", *(name for spec in specs.values() for name in spec.split("+"))])
    plans = {}
    for title, spec in specs.items():
        method, *plugins = spec.split("+")
        settings = _CURVE_DEFAULTS.get(title, {}) | only_groups(request.settings, ["loop", method, *plugins])
        if title == _ELR_ALONE:
            settings = {key: value for key, value in settings.items() if key not in ("elr.weight", "elr.lambda")}
        plans[title] = plan_adaptation(method, plugins, dataclasses.replace(request, settings=settings))
    return plans


def _run_curves(
    workbench: Workbench, classifier: Classifier, truth: Labelled, plans: dict[str, Plan], files: Files
) -> dict[str, dict[str, list[float]]]:
    """Train by each plan, and score its predictions at each early step. The curves are added to `files`."""
    source_labels = workbench.predict(classifier, truth.images)
    saved: dict[str, Any] = {"labels": truth.labels, "source model": source_labels}
    curves: dict[str, dict[str, Any]] = {}
    for number, (title, plan) in enumerate(plans.items()):
        given = source_labels
        if title == _CONTROL:
            given = bounded_noise(source_labels, truth.labels, len(truth.classes), plan.seed)
            control = ComponentSpec(GivenLabels, GivenLabels.Options(), {"labels": torch.from_numpy(given)})
            plan = dataclasses.replace(plan, choices=[control])
        fitted = fit_target(workbench, classifier, Data(truth.images), plan, f"curve-{number}", early_time_steps)
        steps = list(fitted.record.trace)
        predictions = torch.stack(list(fitted.record.trace.values())).numpy()
        saved["steps"] = steps
        saved[title] = predictions
        curves[title] = {"steps": steps, **score_trace(predictions, given, truth.labels)}
    content = io.BytesIO()
    np.savez_compressed(content, **saved)
    files["curves.npz"] = content.getvalue()
    files["curves.png"] = plots.early_time_curves(curves, float((source_labels == truth.labels).mean()))
    return curves
