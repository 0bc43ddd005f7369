"""What `adapt` starts from: the user's model, or a student that has learned what that model says."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from acclimate._auto.black_box import BlackBox
from acclimate._data.images import Images, as_path, open_images
from acclimate._data.labels.opinion_tables import is_opinion_table, read_opinion
from acclimate._data.reading import ReadingRules
from acclimate._defaults import DEFAULT_BACKBONE
from acclimate._errors import UsageError
from acclimate._files import StrPath
from acclimate._fitting.backbones import untrained
from acclimate._fitting.plan import Request
from acclimate._fitting.workbench import Workbench
from acclimate._models.alarm import Alarm
from acclimate._models.classifier import Classifier
from acclimate._models.lineage import Step, short_id
from acclimate._models.original import Original
from acclimate._models.sites import Memory
from acclimate._workflows.importing import given_classes
from acclimate._workflows.loading import as_model
from acclimate._workflows.model import Model
from acclimate._workflows.originals import imitation_of, original_of
from acclimate._workflows.spec import RunSpec


@dataclass(frozen=True)
class Start:
    """`model` is None for a table of predictions. With `asked`, `student` is a backbone that has yet to learn."""

    model: Model | None
    student: Classifier
    target: Images
    rules: ReadingRules
    asked: BlackBox | None = None

    @property
    def alarm(self) -> Alarm | None:
        return self.model._classifier.alarm if self.model else None

    @cached_property
    def memory(self) -> Memory:
        if self.model:
            return self.model._memory
        assert self.asked
        return Memory(steps=(Step(id=short_id(self.asked.fingerprint), action="import"),))

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        own = {"model": self.student.fingerprint, "images": self.target.fingerprint}
        return own | {"model": self.asked.fingerprint, "backbone": own["model"]} if self.asked else own

    def ready(self, workbench: Workbench, seed: int) -> tuple[Model, Classifier, Original]:
        """The model that comes back if nothing is adopted, the one that can be trained, and the original."""
        student = self.asked.imitated(workbench, self.student, self.target, seed) if self.asked else self.student
        if self.model is None:
            given = Model(student, memory=self.memory)
        else:
            own = self.model._classifier.changed(pixels=student.pixels) if self.asked else student
            given = Model(own, self.model._training, self.model._place, self.memory)
        return given, student, imitation_of(self.model, self.asked, student) if self.asked else original_of(given)


def open_start(
    workbench: Workbench,
    model: Any,
    images: Any,
    classes: StrPath | Sequence[str] | None,
    spec: RunSpec,
) -> Start:
    backbone, reading, seed, skip_bad = spec.backbone, spec.reading, spec.seed, spec.skip_bad
    table = (as_path(model) or model) if is_opinion_table(model) else None
    if classes is not None and table is None:
        raise UsageError(
            "--classes is only for a table of predictions. To change the classes of a model, use `acclimate classes`."
        )
    given = as_model(model) if table is None else None
    rules = (
        given._rules(reading, skip_bad, partial(workbench.predict, given._classifier))
        if given
        else ReadingRules(reading, skip_bad=skip_bad)
    )
    target = open_images(images, rules)
    if given and not (backbone or given._classifier.can_only_be_asked):
        return Start(given, given._classifier.changed(pixels=target.scale.pixels), target, rules)
    if given:
        asked = BlackBox(original_of(given).classifier)
    else:
        asked = BlackBox(read_opinion(table, target, None if classes is None else given_classes(classes), rules.given))
    student = untrained(workbench, str(backbone or DEFAULT_BACKBONE), None, Request(seed=seed), asked.classes, target)
    return Start(given, student, target, rules, asked)
