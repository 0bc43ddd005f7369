"""What a model inherits from the run that it is still inside: newer answers, the check's figures, and features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch

from acclimate._data.labels.labelled import known_classes, with_unknown
from acclimate._data.tables.answers import ANSWERS_FILE, content_hash
from acclimate._data.tables.text import class_named
from acclimate._errors import UsageError
from acclimate._frozen.profiling import own_space
from acclimate._frozen.teacher import Teacher
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._models.sites import Memory, Site, SiteCheck, Status
from acclimate._output.layout import MODEL, TEACHER_MODEL, stored_id
from acclimate._progress import say
from acclimate._runs.check import Measured
from acclimate._runs.folder import RunFolder
from acclimate._runs.training_labels import bulk_after


@dataclass(frozen=True)
class Inheritance:
    """A run, as one of its models sees it. `model` is the name of that model's folder."""

    run: RunFolder
    model: str

    @classmethod
    def of(cls, model: Path | None) -> Self | None:
        """That of the model in this folder, or None if it is in no run that can be read."""
        run = RunFolder.around(model)
        return cls(run, model.name) if run and model else None

    def site_in(self, memory: Memory) -> Site:
        """The site of the run's images, as this memory has it. If it has none, a new one."""
        record = self.run.record
        if site := self.run.upgrade.site(record, self.model, memory):
            return site
        key = record.result.site
        assert key
        return memory.site(key) or Site(key, record.details["site"] or memory.unused_name, Status.SEEN)

    def with_answers(self, memory: Memory, classes: Sequence[str]) -> Memory:
        """The memory of the run's model, brought up to date with the page's answers."""
        run = self.run
        table = run.path / ANSWERS_FILE
        training = run.training_labels()
        names = with_unknown(classes)
        labels = {}
        for row in training.rows:
            label = class_named(row.label, names)
            if row.content and label in names:
                labels[content_hash(row, table)] = label
        # A model in memory may have outlived the run that it was read from.
        is_its_model = stored_id(run.path / self.model) == memory.steps[-1].id
        check = self._check() if is_its_model else None

        site = self.site_in(memory)
        if labels or check or memory.site(site.key):
            # The table has the last word on the labels that came only from the page, which may take one back.
            from_page = set(map(bytes.fromhex, run.result.answered)) if table.exists() else set()
            lasting = {key: label for key, label in site.labels.items() if key not in from_page}
            bulk = bulk_after(site.bulk, training.answers)
            memory = memory.with_site(
                replace(site, labels=lasting | labels, bulk=bulk, measured=check or site.measured)
            )
        memory = run.upgrade.memory(run.record, memory, site, len(labels)).relabelled(labels)
        if not check:
            return memory
        *earlier, last = memory.steps
        measured = last.model_copy(update={"measurements": last.measurements | {"check": check.as_json()}})
        return replace(memory, steps=(*earlier, measured))

    def _check(self) -> SiteCheck | None:
        """What the page's random sample says of this model."""
        which = Measured.ADAPTED
        if self.model == TEACHER_MODEL:
            which = Measured.TEACHER
        elif self.model == MODEL and self.run.result.best_guess is not None:
            which = Measured.ORIGINAL
        sample = self.run.record.kind.sample
        check = sample.measure(self.run.answers(is_strict=False))
        return sample.figures_of(check, which) if check else None

    def features(self, classifier: Classifier, teacher: Teacher | None) -> Sample:
        """The features of the images that `auto` used, if it saw them through this teacher or this backbone."""
        result = self.run.result
        if not result.evidence or known_classes(result.classes) != classifier.classes:
            return Sample.empty()
        space = self.run.upgrade.feature_space(self.run.record, self.model, classifier, teacher)
        if space not in (own_space(classifier), teacher.space if teacher else ""):
            return Sample.empty()
        probabilities = result.after if self.model == MODEL else result.likeliest
        by_hash = dict(zip(map(bytes, result.hashes), probabilities[:, : len(classifier.classes)], strict=True))
        evidence = result.evidence
        predicted = torch.tensor([int(np.argmax(by_hash.get(key, 0))) for key in evidence.hashes])
        return Sample.of(evidence.hashes, predicted, {str(space): torch.from_numpy(evidence.features[evidence.rows])})


def memory_with_answers(model: Path | None, memory: Memory, classes: Sequence[str]) -> Memory:
    """The memory of the model in this folder, with whatever its run adds.

    A table of answers that cannot be read is no reason to refuse a question about the model.
    """
    inheritance = Inheritance.of(model)
    try:
        return inheritance.with_answers(memory, classes) if inheritance else memory
    except UsageError as error:
        say(f"The answers of the labelling page cannot be read, so they are left out. {error}")
        return memory
