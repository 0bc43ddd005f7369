"""Carrying out a plan: source training, and adaptation by one method."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate._analysis.diagnostics import epoch_ends
from acclimate._data.images import Images
from acclimate._data.labels.labelled import Labelled
from acclimate._engine.activations import Activations, Encoder
from acclimate._engine.component import Batch, Capability, Component, Setup
from acclimate._engine.forward import Stream, Streams
from acclimate._engine.loop import Loop, TrainingRecord
from acclimate._engine.passes import batch_norms, forward_pass, trunk_features
from acclimate._engine.schedule import Schedule
from acclimate._errors import DivergedError, StoppedError
from acclimate._fitting.plan import Plan
from acclimate._fitting.workbench import Workbench
from acclimate._methods.supervised import LabelledTarget
from acclimate._models.classifier import Classifier
from acclimate._models.top import Top, TopShape

_NECK_SAMPLE = 512
# By a table's name, then by domain, then by column.
Tables = dict[str, dict[str, dict[str, Tensor]]]


@dataclass(frozen=True)
class Data:
    """What adaptation may see. The target has no labels.

    Attributes:
        unknown: Images that the user labelled as of no class.
        extra: Outputs of a frozen backbone, which are trained on as if they followed the target's.
    """

    target: Images
    source: Labelled | None = None
    labelled: Labelled | None = None
    prior: Tensor | None = None
    unknown: Images | None = None
    extra: Tensor | None = None

    @property
    def fingerprints(self) -> dict[str, str]:
        """Of each labelled set that there is, by its name in a run's record."""
        sets = {"source": self.source, "labelled": self.labelled, "labelled unknown": self.unknown}
        return {name: images.fingerprint for name, images in sets.items() if images}


@dataclass(frozen=True)
class Fitted:
    """A trained classifier. `before` and `after` are how it saw the target.

    Attributes:
        tables: For each component that has a `table`, its columns for each domain.
    """

    classifier: Classifier
    record: TrainingRecord
    schedule: Schedule
    before: Batch
    after: Batch
    tables: Tables


def fit_source(
    workbench: Workbench, start: Classifier, data: Labelled, is_held_out: np.ndarray, plan: Plan, name: str
) -> tuple[Classifier, TrainingRecord]:
    """Train a new neck and head. The held-out images choose the epoch."""
    (choice,) = plan.choices
    training = data.subset(np.flatnonzero(~is_held_out))
    held_out = data.subset(np.flatnonzero(is_held_out))
    encoder = workbench.encoder(start, plan.tune, data.images)
    # Both parts go into the cache in one pass.
    encoder.activations(data.images)
    streams = Streams(_stream(encoder, training))
    with workbench.runtime.seeded(plan.seed):
        top = Top(TopShape(inputs=encoder.width, **plan.new_top or {}), len(start.classes))
        method = choice.build(Setup(len(training), len(start.classes), top.width))
        method.prepare_top(top)

        def held_out_score() -> float:
            method.finish_top(top)
            logits = forward_pass(encoder, top, encoder.activations(held_out.images), with_features=False).logits
            method.prepare_top(top)
            return float((logits.argmax(1).cpu().numpy() == held_out.labels).mean())

        loop = Loop(encoder, top, [method], streams, _with_trunk_rate(plan, encoder), plan.seed)

        def result() -> Classifier:
            method.finish_top(top)
            return start.changed(trunk=encoder.seam.trunk, top=top)

        try:
            score = held_out_score if len(held_out) else None
            record = loop.run("Training", workbench.checkpoint(name), held_out_score=score)
        except DivergedError as error:
            raise StoppedError(str(error), result()) from None
    return result(), record


def fit_target(
    workbench: Workbench,
    start: Classifier,
    data: Data,
    plan: Plan,
    name: str = "adapt",
    trace: Callable[[int, int], Collection[int]] | None = None,
) -> Fitted:
    """Adapt a copy of `start` by the plan's method. If training diverges, this raises StoppedError.

    Args:
        name: That of the checkpoint.
        trace: From the steps in an epoch and in all, the steps after which predictions are recorded.
    """
    encoder = workbench.encoder(start, plan.tune, data.target)
    streams = _adaptation_streams(encoder, data, plan)
    before = forward_pass(encoder, start.top, streams.target.activations)

    with workbench.runtime.seeded(plan.seed):
        top = _starting_top(start.top, plan, encoder, streams)
        setup = Setup(len(streams.target), len(start.classes), top.width, len(streams.source or ()), data.prior)
        components = _components(plan, setup, has_labelled=streams.labelled is not None)
        changes = [component.prepare_top(top) for component in components]
        schedule = _with_trunk_rate(plan, encoder)
        loop = Loop(encoder, top, components, streams, schedule, plan.seed)

        def result() -> Classifier:
            for component in components:
                component.finish_top(top)
            return start.changed(trunk=encoder.seam.trunk, top=top.finished())

        is_same_top = start.top.shape.neck and not plan.new_top and not any(changes)
        first_pass = before if is_same_top else None
        if trace is None and schedule.trace:
            trace = epoch_ends
        steps = trace(loop.steps_per_epoch, loop.total_steps) if trace else ()
        try:
            record = loop.run(f"Adapting ({plan.name})", workbench.checkpoint(name), steps, first_pass=first_pass)
        except DivergedError as error:
            raise StoppedError(str(error), result()) from None
        classifier = result()
        after = loop.forward_pass("target")
        tables = _measured_tables(components, loop, after, has_source=bool(streams.source))
    if data.extra is not None:
        before = _first_rows(before, len(data.target))
        after = _first_rows(after, len(data.target))
    return Fitted(classifier, record, schedule, before, after, tables)


def _adaptation_streams(encoder: Encoder, data: Data, plan: Plan) -> Streams:
    """The image sets that this plan draws from."""
    source = data.source
    labelled = data.labelled
    if not plan.needs(Capability.SOURCE):
        source = None
    elif source is None:
        # In semi-supervised learning, the labelled target images stand in for the source.
        source = labelled
        labelled = None

    target = encoder.activations(data.target)
    if data.extra is not None:
        rows = target[torch.arange(len(target))]
        target = Activations.of(torch.cat([rows, data.extra.to(rows.device)]))

    if not plan.needs(Capability.VIEWS):
        views = []
    elif encoder.seam.position == "pixels":
        # Pixels are augmented anew at each step.
        views = [target, target]
    else:
        # Behind frozen layers, two fixed views are cached.
        views = [encoder.activations(data.target, view, plan.schedule.augmentation) for view in (1, 2)]

    source_stream = _stream(encoder, source) if source else None
    labelled_stream = _stream(encoder, labelled) if labelled else None
    return Streams(Stream(target), source_stream, labelled_stream, views)


def _stream(encoder: Encoder, data: Labelled) -> Stream:
    return Stream(encoder.activations(data.images), torch.from_numpy(data.labels))


def _components(plan: Plan, setup: Setup, has_labelled: bool) -> list[Component]:
    """The method, its plug-ins, and a loss on any labelled target images."""
    method = plan.choices[0].build(setup)
    plugin_setup = dataclasses.replace(setup, method=method)
    components = [method, *(choice.build(plugin_setup) for choice in plan.choices[1:])]
    if has_labelled:
        components.append(LabelledTarget(None, setup))
    return components


@torch.no_grad()
def _measured_tables(components: list[Component], loop: Loop, target: Batch, has_source: bool) -> Tables:
    tables: Tables = {}
    for component in components:
        if not component.table:
            continue
        domains = {"source": loop.forward_pass("source")} if has_source else {}
        domains["target"] = target
        tables[component.table] = {domain: component.measure(batch) for domain, batch in domains.items()}
    return tables


def _first_rows(batch: Batch, count: int) -> Batch:
    return Batch(batch.index[:count], batch.features[:count], batch.logits[:count])


def _starting_top(given: Top, plan: Plan, encoder: Encoder, streams: Streams) -> Top:
    """A new neck and head if the plan asks for them. Otherwise a copy, with an identity neck if it has none."""
    if plan.new_top:
        return Top(TopShape(inputs=encoder.width, **plan.new_top), given.class_count)
    top = given.without_oddness()
    if not top.shape.neck:
        # The head was fitted to the source's statistics, so those are the ones to keep where they are known.
        rows = streams.target.activations
        if streams.source and plan.schedule.domain_statistics:
            rows = streams.source.activations
        sample = trunk_features(encoder, rows, torch.arange(min(len(rows), _NECK_SAMPLE)))
        top.add_identity_neck(sample, encoder.seam.trunk.architecture.head_bias)
    return top


def _with_trunk_rate(plan: Plan, encoder: Encoder) -> Schedule:
    """The plan's schedule, with our own default for the backbone's rate where the user set none."""
    schedule = plan.schedule
    trunk = encoder.seam.trunk
    if schedule.trunk_lr or not encoder.seam.tuned:
        return schedule
    if schedule.trunk_optimiser == "sgd":
        rate = schedule.lr / 10
    elif trunk.architecture.library == "acclimate":
        rate = 1e-3
    else:
        # Networks without BatchNorm, which are mostly transformers, forget at a tenth of the rate.
        rate = 1e-4 if batch_norms(trunk) else 1e-5
        if plan.tune == "norm":
            rate *= 10
    return schedule.model_copy(update={"trunk_lr": rate})
