"""Opening the model and the images that `adapt` is given, and refusing what cannot be done with that model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from acclimate._adapt.black_box import BlackBox
from acclimate._data.boxes.layouts import BoxRequest
from acclimate._data.boxes.sets import boxes_in
from acclimate._data.images import Images, open_images
from acclimate._data.labels.detections import read_detections
from acclimate._data.labels.labelled import UNKNOWN, is_one_class
from acclimate._data.labels.opinion_tables import TableOpinion, is_opinion_table, read_opinion
from acclimate._data.pixels.crops import BoxSource
from acclimate._data.python_inputs import as_path
from acclimate._data.reading import Reading, ReadingRules
from acclimate._data.tables.listings import table_path
from acclimate._data.tables.records import is_box_records
from acclimate._defaults import DEFAULT_BACKBONE
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.backbones import untrained
from acclimate._fitting.plan import Request
from acclimate._fitting.workbench import Workbench
from acclimate._loading.class_names import given_classes, sought_classes
from acclimate._loading.load import as_model, is_detections
from acclimate._loading.model import Model
from acclimate._loading.originals import original_of
from acclimate._models.alarm import DEFAULT_RATE, check_enough
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import HistoryStep, short_id
from acclimate._models.original import Original, OriginalRecord
from acclimate._models.sites import Memory
from acclimate._progress import say
from acclimate._runs.spec import RunSpec


@dataclass(frozen=True)
class Opened:
    """The user's model and the target. Nothing slow has been done yet.

    Attributes:
        model: None for a table of predictions.
        network: The model's own or, for a `black_box`, a backbone that has yet to learn its answers.
        rules: Those by which the target was read.
    """

    model: Model | None
    network: Classifier
    target: Images
    rules: ReadingRules
    black_box: BlackBox | None = None

    @cached_property
    def memory(self) -> Memory:
        if self.model:
            return self.model._memory
        assert self.black_box
        return Memory(steps=(HistoryStep(id=short_id(self.black_box.fingerprint), action="import"),))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        if self.black_box is None:
            return {"model": self.network.fingerprint, "images": self.target.fingerprint}
        return {
            "model": self.black_box.fingerprint,
            "images": self.target.fingerprint,
            "backbone": self.network.fingerprint,
        }

    def can_gain_unknown(self, spec: RunSpec) -> bool:
        """Whether `(unknown)` is free to be taught, and is not one of the classes that the model was trained on."""
        classes = self.network.known_part().classes
        return UNKNOWN not in classes or (self.target.are_boxes and is_one_class(classes) and not spec.find)

    def recorded_reading(self, asked: Reading) -> Reading:
        """The options to record. They say where the target's boxes came from, also where no flag did."""
        source = self.target.source
        if isinstance(source, BoxSource) and source.box_file:
            return asked.model_copy(update={"boxes": source.box_file})
        return asked

    def models(self, workbench: Workbench, seed: int) -> tuple[Model, Classifier, Original]:
        """A context's `given`, `trainable` and `original`. For a black box, this trains a network to imitate it."""
        model = self.model
        black_box = self.black_box
        if black_box is None:
            assert model
            given = Model(self.network, model._training, model._place, self.memory)
            return given, self.network, original_of(given)

        imitation = black_box.imitated(workbench, self.network, self.target, seed)
        if model is None:
            given = Model(imitation, memory=self.memory)
            record = OriginalRecord()
        else:
            classifier = model._classifier.changed(pixels=imitation.pixels)
            given = Model(classifier, model._training, model._place, self.memory)
            record = original_of(model).record
        record = record.model_copy(update={"imitates": black_box.fingerprint})
        return given, imitation, Original.of(imitation, record)


def open_model_and_target(
    workbench: Workbench, spec: RunSpec, model: Any, images: Any, classes: StrPath | Sequence[str] | None
) -> Opened:
    """A table, a detector's boxes, an ONNX file, or any model with `--backbone`, becomes a black box."""
    is_box_files = is_detections(model)
    if is_box_files or is_opinion_table(model) or is_box_records(model):
        rules = ReadingRules(spec.reading, skip_bad=spec.skip_bad)
        target, opinion = _target_and_opinion(as_path(model) or model, images, classes, rules, is_box_files)
        given = None
        black_box = BlackBox(opinion)
    else:
        if classes is not None:
            raise UsageError(
                "--classes is only for a table of predictions or a detector's boxes. To change the classes of a model, "
                "use `acclimate classes`."
            )
        given = as_model(model)
        _refuse_another_margin(given, spec.reading.margin)
        rules = given._rules(spec.reading, spec.skip_bad, partial(workbench.predict, given._classifier))
        target = open_images(images, rules)
        if not (spec.backbone or given._classifier.can_only_be_asked):
            return Opened(given, given._classifier.changed(pixels=target.scale.pixels), target, rules)
        black_box = BlackBox(original_of(given).classifier)
    backbone = str(spec.backbone or DEFAULT_BACKBONE)
    network = untrained(workbench, backbone, None, Request(seed=spec.seed), black_box.classes, target)
    return Opened(given, network, target, rules, black_box)


def _target_and_opinion(
    table: Any, images: Any, classes: StrPath | Sequence[str] | None, rules: ReadingRules, is_box_files: bool
) -> tuple[Images, TableOpinion]:
    """The images, and a table's predictions for them. Without --boxes, a detector's own boxes are the images.

    `is_box_files` says that `table` is known to be a detector's output, such as a folder of YOLO's files.
    """
    request = BoxRequest(rules, is_sure=is_box_files, is_detections=True)
    detections = None if rules.given._wants_whole_frames else boxes_in(images, table, request)
    names = None if classes is None else given_classes(classes, may_be_one=detections is not None)
    if detections:
        target = open_images(images if rules.given._gives_boxes else detections, rules)
        return target, read_detections(detections, target, names)
    target = open_images(images, rules)
    if isinstance(target.source, BoxSource):
        raise UsageError(
            f"{table_path(table)} has predictions for whole images, and these are boxes. Give it the columns "
            "`x1,y1,x2,y2`, or pass --boxes none."
        )
    return target, read_opinion(table, target, names, rules.given)


def _refuse_another_margin(model: Model, margin: float | None) -> None:
    """A site's features and labels are those of crops. With another margin, the same boxes would be other images."""
    stored = model._classifier.pixels.margin
    is_changed = margin is not None and stored is not None and margin != stored
    if is_changed and any(site.sample or site.labels for site in model._memory.sites):
        raise UsageError(
            f"The model's sites and labels are those of crops with a margin of {stored:g}, and would not hold for "
            "others. Leave --margin out, or adapt the original model with it. `acclimate history` leads back to that."
        )


def completed_by_model(spec: RunSpec, opened: Opened) -> RunSpec:
    """The spec with what the model implies: one that rejects unknowns, or finds a class, goes on doing so."""
    classifier = opened.model._classifier if opened.model else None
    alarm = classifier.alarm if classifier else None
    if not spec.is_auto:
        if alarm:
            name = "+".join([spec.method, *spec.plugins])
            say(f"{name} does not keep the model's threshold for its rare class. Use --method auto to keep it.")
        return spec

    unknown = spec.unknown or bool(classifier and classifier.rejects)
    if unknown and not opened.can_gain_unknown(spec):
        raise UsageError(f"The model was trained with a class {UNKNOWN}, so it needs no --unknown. Leave that out.")
    sought = sought_classes(spec.find or (alarm.classes if alarm else ()), opened.network.classes)
    if not sought:
        if spec.false_alarms:
            raise UsageError("--false-alarms goes with --find CLASS, which names the class to look for.")
        return replace(spec, unknown=unknown)

    if spec.tunes_backbone:
        raise UsageError("--find never changes the backbone, so it works only with --tune head. Leave --tune out.")
    rate = spec.false_alarms or (alarm.false_alarms if alarm else DEFAULT_RATE)
    stored_images = sum(len(site.sample) for site in opened.memory.sites)
    check_enough(len(opened.target) + stored_images, rate)
    return replace(spec, unknown=unknown, find=list(sought), false_alarms=rate)
