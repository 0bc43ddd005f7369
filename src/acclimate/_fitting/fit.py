"""Carrying out a plan: source training, and adaptation by one method."""

import copy
import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass

import torch
from torch import Tensor

from acclimate._data.images import Images
from acclimate._data.labels import Labelled
from acclimate._engine.activations import Encoder
from acclimate._engine.component import Batch, Component, Setup
from acclimate._engine.forward import Stream, Streams
from acclimate._engine.loop import Loop, Record
from acclimate._engine.passes import batch_norms, survey, trunk_features
from acclimate._engine.schedule import Schedule
from acclimate._errors import DivergedError
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._methods.adversarial import Adversarial
from acclimate._methods.supervised import GatedSourceTraining, LabelledTarget
from acclimate._models.classifier import Classifier
from acclimate._models.top import Top, TopShape
from acclimate._progress import say

_NECK_WIDTH = 256
_NECK_SAMPLE = 512
_UNCERTAINTY_PASSES = 10


@dataclass(frozen=True)
class Data:
    """What adaptation may see. The target has no labels."""

    target: Images
    source: Labelled | None = None
    labelled: Labelled | None = None
    prior: Tensor | None = None


@dataclass(frozen=True)
class Fitted:
    """A trained classifier. `before` and `after` are how it saw the target.

    Attributes:
        transferability: For an adversarial method, each domain's images with their density ratio and uncertainty.
    """

    classifier: Classifier
    record: Record
    schedule: Schedule
    before: Batch
    after: Batch
    transferability: dict[str, tuple[Images, Tensor, Tensor]]


class StoppedError(DivergedError):
    """Divergence, with the classifier as it was at the start of that epoch."""

    def __init__(self, message: str, last_good: Classifier) -> None:
        super().__init__(message)
        self.last_good = last_good


def fit_source(
    bench: Workbench, start: Classifier, data: Labelled, plan: Plan, name: str = "source"
) -> tuple[Classifier, Record, Labelled]:
    """Train a new neck and head. Returns the held-out images too."""
    (choice,) = plan.choices
    training, held_out = data.split(choice.options.held_out, plan.seed)  # type: ignore[attr-defined]
    encoder = bench.encoder(start, plan.tune, data.images)
    encoder.activations(data.images)
    streams = Streams(_stream(encoder, training))
    gated = choice.kind is GatedSourceTraining
    with bench.runtime.seeded(plan.seed):
        shape = TopShape(inputs=encoder.width, neck=_NECK_WIDTH, head="weight-norm", gate="source" if gated else None)
        top = Top(shape, len(start.classes))
        # The loss applies both gates itself, so the model's own is on only for scoring.
        top.gate = None

        def held_out_score() -> float:
            top.gate = shape.gate
            logits = survey(encoder, top, encoder.activations(held_out.images), with_features=False).logits
            top.gate = None
            return float((logits.argmax(1).cpu().numpy() == held_out.labels).mean())

        components = [choice.build(Setup(len(training), len(start.classes), top.width))]
        loop = Loop(encoder, top, components, streams, _with_trunk_rate(plan, encoder), plan.seed)

        def result() -> Classifier:
            top.gate = shape.gate
            return Classifier(encoder.seam.trunk, top, start.classes, start.preprocessing)

        try:
            record = loop.run("Training", bench.checkpoint(name), (), held_out_score if len(held_out) else None)
        except DivergedError as error:
            raise StoppedError(str(error), result()) from None
    return result(), record, held_out


def fit_target(
    bench: Workbench,
    start: Classifier,
    data: Data,
    plan: Plan,
    name: str = "adapt",
    trace: Callable[[int, int], Collection[int]] | None = None,
) -> Fitted:
    """Adapt a copy of `start`.

    Args:
        trace: From the steps in an epoch and in all, the steps after which predictions are recorded.
    """
    encoder = bench.encoder(start, plan.tune, data.target)
    source, labelled = data.source, data.labelled
    if not plan.needs("source"):
        source = None
    elif source is None:
        source, labelled = labelled, None
    target = encoder.activations(data.target)
    views = []
    if plan.needs("views"):
        # Pixels are augmented anew at each step; behind a frozen trunk, two fixed views are cached.
        is_live = encoder.seam.position == "pixels"
        views = [target if is_live else encoder.activations(data.target, n, plan.schedule.augmentation) for n in (1, 2)]
    source_stream, labelled_stream = (_stream(encoder, part) if part else None for part in (source, labelled))
    streams = Streams(Stream(target), source_stream, labelled_stream, views)
    before = survey(encoder, start.top, target)

    with bench.runtime.seeded(plan.seed):
        top = _starting_top(start.top, plan, encoder, streams)
        setup = Setup(len(data.target), len(start.classes), top.width, len(source or ()), data.prior)
        method = plan.choices[0].build(setup)
        components: list[Component] = [method]
        components += [choice.build(dataclasses.replace(setup, method=method)) for choice in plan.choices[1:]]
        if labelled:
            components.append(LabelledTarget(None, setup))
        schedule = _with_trunk_rate(plan, encoder)
        loop = Loop(encoder, top, components, streams, schedule, plan.seed)

        def result() -> Classifier:
            return Classifier(encoder.seam.trunk, top.finished(), start.classes, start.preprocessing)

        is_same_top = start.top.shape.neck and not plan.new_top and top.gate == start.top.gate
        steps = trace(loop.steps_per_epoch, loop.total_steps) if trace else ()
        try:
            record = loop.run(
                f"Adapting ({plan.name})", bench.checkpoint(name), steps, None, before if is_same_top else None
            )
        except DivergedError as error:
            raise StoppedError(str(error), result()) from None
        after = loop.survey("target")
        transferability = {}
        if isinstance(method, Adversarial) and source:
            for domain, images, seen in (
                ("source", source.images, loop.survey("source")),
                ("target", data.target, after),
            ):
                with torch.no_grad():
                    uncertainty = method.uncertainty(seen, _UNCERTAINTY_PASSES)
                    transferability[domain] = (images, method.density_ratio(seen).cpu(), uncertainty.cpu())
    return Fitted(result(), record, schedule, before, after, transferability)


def _stream(encoder: Encoder, data: Labelled) -> Stream:
    return Stream(encoder.activations(data.images), torch.from_numpy(data.labels))


def _starting_top(given: Top, plan: Plan, encoder: Encoder, streams: Streams) -> Top:
    if plan.new_top:
        return Top(TopShape(inputs=encoder.width, **plan.new_top), given.class_count)
    top = copy.deepcopy(given)
    if not top.shape.neck:
        # The head was fitted to the source's statistics, so those are the ones to keep where they are known.
        rows = (streams.source if streams.source and plan.schedule.domain_statistics else streams.target).activations
        sample = trunk_features(encoder, rows, torch.arange(min(len(rows), _NECK_SAMPLE)))
        top.add_identity_neck(sample, encoder.seam.trunk.architecture.head_bias)
    if plan.provides("gates"):
        if top.gates is None:
            say("This model has no gates, so G-SFDA uses its neighbour loss alone. `train --gates` learns them.")
        else:
            top.gate = "target"
    return top


def _with_trunk_rate(plan: Plan, encoder: Encoder) -> Schedule:
    schedule, trunk = plan.schedule, encoder.seam.trunk
    if schedule.trunk_lr or not encoder.seam.tuned:
        return schedule
    if schedule.trunk_optimiser == "sgd":
        rate = schedule.lr / 10
    elif trunk.architecture.library == "acclimate":
        rate = 1e-3
    else:
        # Networks without BatchNorm, which are mostly transformers, forget at a tenth of the rate.
        rate = (1e-4 if batch_norms(trunk) else 1e-5) * (10 if plan.tune == "norm" else 1)
    return schedule.model_copy(update={"trunk_lr": rate})
