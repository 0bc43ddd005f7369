"""A model that is only asked for its opinion, and the student that takes its place in training."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate._data.images import Images
from acclimate._data.labels.opinion_tables import TableOpinion
from acclimate._fitting.fit import Data, fit_target
from acclimate._fitting.plan import Request, resolve
from acclimate._fitting.workbench import Workbench
from acclimate._methods.distil import Distillation
from acclimate._models.architectures import SMALL_CNN
from acclimate._models.classifier import Classifier

_IMITATING = {"loop.epochs": 10, "loop.min_steps": 10, "loop.max_steps": 100, "loop.feature_dropout": 0.1}
_NECK = {"neck": 256, "head": "weight-norm"}


@dataclass(frozen=True)
class BlackBox:
    """A model that cannot be trained, or a table of its predictions."""

    model: Classifier | TableOpinion

    @property
    def classes(self) -> Sequence[str]:
        return self.model.classes

    @property
    def is_table(self) -> bool:
        return isinstance(self.model, TableOpinion)

    @property
    def fingerprint(self) -> str:
        if isinstance(self.model, Classifier):
            return self.model.fingerprint
        rows = [key + row.tobytes() for key, row in sorted(self.model.logits.items())]
        return hashlib.sha256(b"".join([repr(self.classes).encode(), *rows])).hexdigest()[:16]

    def answers(self, workbench: Workbench, images: Images) -> Tensor:
        """Its logits for these images, or NaN for an image that a table lacks."""
        if isinstance(self.model, Classifier):
            return workbench.forward_pass(self.model, images, with_features=False).logits.cpu()
        blank = np.full(len(self.classes), np.nan, dtype=np.float32)
        return torch.from_numpy(np.stack([self.model.logits.get(key, blank) for key in images.hashes]))

    def opinion(self, workbench: Workbench, images: Images, student_logits: Tensor) -> Tensor:
        """Its log-probabilities. The student's stand in where it has no answer, as for any rows past the images."""
        of_student = student_logits.log_softmax(1)
        answers = self.answers(workbench, images).log_softmax(1)
        answers = functional.pad(answers, (0, 0, 0, len(of_student) - len(images)), value=torch.nan)
        if isinstance(self.model, TableOpinion) and self.model.is_bare:
            # A label says nothing of the runners-up, which the student has learned from similar images.
            answers = (answers + of_student) / 2
        return torch.where(answers.isnan(), of_student, answers)

    def imitated(self, workbench: Workbench, untrained: Classifier, images: Images, seed: int) -> Classifier:
        """A student that has learned its answers on these images."""
        answers = self.answers(workbench, images)
        rows = (~answers[:, 0].isnan()).nonzero()[:, 0]
        if isinstance(self.model, TableOpinion) and self.model.has_one_answer:
            # A student of the confidences would drop some faint boxes, which the detector never does.
            return untrained.shifted(answers[rows].softmax(1).mean(0).log())
        tune = "all" if untrained.trunk.architecture.name == SMALL_CNN else "head"
        plan = resolve([Distillation], Request(seed=seed), _IMITATING, tune)
        arguments = {"targets": answers[rows].softmax(1), "weights": torch.ones(len(rows))}
        plan = replace(plan, choices=[replace(plan.choices[0], arguments=arguments)], new_top=_NECK)
        return fit_target(workbench, untrained, Data(images.subset(rows.numpy())), plan, "imitate").classifier
