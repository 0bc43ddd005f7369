"""Learning from true labels: source training, the base of the methods that see the source, and a baseline."""

from typing import Any

from pydantic import Field, NonNegativeFloat
from torch import Tensor
from torch.nn import functional

from acclimate._engine.component import BaseOptions, Batch, Capability, Component, Paper, Step


def cross_entropy(batch: Batch | None, logits: Tensor | None = None, smoothing: float = 0.0) -> Tensor:
    """The mean cross-entropy to a batch's true labels, of its own logits unless others are given."""
    assert batch is not None and batch.labels is not None
    if logits is None:
        logits = batch.logits
    return functional.cross_entropy(logits, batch.labels, label_smoothing=smoothing)


class SourceTraining(Component):
    """Cross-entropy with label smoothing."""

    name = "source"

    class Options(BaseOptions):
        smoothing: float = Field(0.1, ge=0, lt=1)
        """Label smoothing."""
        held_out: float = Field(0.1, ge=0, lt=1)
        """The share of each class that chooses the best epoch."""
        sparsity: NonNegativeFloat = 0.15
        """With --gates, the weight on their mean."""

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return {"source.sparsity": paper.pick(0.15, 0.15, 0.75, 0.15)}

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any]:
        return {"neck": 256, "head": "weight-norm"}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(step.target, smoothing=self.options.smoothing)}


class LabelledTarget(Component):
    """Cross-entropy on the labelled target images, beside any method."""

    name = "labelled"

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"labelled": cross_entropy(step.labelled)}


class WithSource(Component):
    """A method that adds a term of its own to the cross-entropy on labelled source images.

    `--source` gives unsupervised adaptation (UDA), and `--labelled` beside it semi-supervised adaptation (SSDA). With
    only `--labelled` it is semi-supervised learning (SSL), in which those images stand in for the source.

    The defaults are not the papers', which train a new neck and head for 20,000 steps or more. They go on from the
    model's own for 1,000 steps or more, with a cosine decay and dropout on the features. In the neck, each domain is
    normalised by its own statistics.
    """

    needs = frozenset({Capability.SOURCE})

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # A trained model has no source error left to learn from. Dropout and decay give it some, and so keep it moving.
        return {
            "epochs": 10,
            "min_steps": 100,
            "decay": "cosine",
            "lr": 0.03,
            "weight_decay": 5e-3,
            "feature_dropout": 0.5,
        }

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any] | None:
        return {"neck": 256, "relu": True, "head": "linear"} if paper else None


class LabelledOnly(Component):
    """The baseline for SSDA and SSL: the adversarial methods' schedule, with no loss on unlabelled images."""

    name = "labelled-only"
    needs = frozenset({Capability.SOURCE})

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # The unlabelled images must not reach the model through BatchNorm, and without it a high rate diverges.
        return WithSource.loop_settings(options) | {"freeze_statistics": True, "lr": 0.003}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"source": cross_entropy(step.source)}
