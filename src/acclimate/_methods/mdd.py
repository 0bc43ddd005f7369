"""MDD: margin disparity discrepancy."""

from typing import Any

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from acclimate._engine.component import Batch, Paper, Setup, Step
from acclimate._methods.adversarial import Adversarial, AdversaryOptions, by_domain
from acclimate._methods.supervised import cross_entropy
from acclimate.losses import MarginDisparity
from acclimate.losses._common import dropout


class MDD(Adversarial):
    """A second head that tries to agree with the first on the source and to differ on the target.

    Margin disparity discrepancy: the source's cross-entropy, plus `losses.MarginDisparity` behind a gradient reversal.
    Outside `--recipe paper` it smooths the source's labels, which the paper does not. It adds no feature dropout.
    """

    name = "mdd"
    paper = "Zhang et al., Bridging Theory and Algorithm for Domain Adaptation, ICML 2019"

    class Options(AdversaryOptions):
        strength: NonNegativeFloat = 0.1
        """The strength that the reversal rises to."""
        smoothing: float = Field(0.1, ge=0, lt=1)
        """Label smoothing on the source."""
        margin: PositiveFloat = 4.0
        """The weight of agreement on the source."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.hidden = nn.Linear(setup.width, options.hidden)
        self.last = nn.Linear(options.hidden, setup.classes)
        self.disparity = MarginDisparity(options.margin)

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # Reversed, the disparity has no upper bound, and at DANN's rate the features grow until they overflow.
        return super().loop_settings(options) | {"lr": 0.01, "weight_decay": 0.01, "feature_dropout": 0.0}

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return super().paper_settings(options, paper) | cls.paper_rate(paper)

    @staticmethod
    def paper_rate(paper: Paper) -> dict[str, float]:
        """The recipe's learning rate, which TransPar over MDD uses too."""
        return {} if paper.setting == "ssl" else {"loop.lr": 0.004}

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any] | None:
        return {"neck": 1024, "relu": True, "head": "two-layer"} if paper else None

    def _second_head(self, features: Tensor, passes: int, drop: bool) -> Tensor:
        """The adversary's logits, passes x images x classes."""
        hidden = self.hidden(features).relu().expand(passes, -1, -1)
        if drop:
            hidden = dropout(hidden, self.options.dropout)
        return self.last(hidden)

    def losses(self, step: Step) -> dict[str, Tensor]:
        assert step.source is not None
        second_logits = self._second_head(self.reversed_features(step), passes=1, drop=True)[0]
        on_source, on_target = by_domain(second_logits, step)
        disparity = self.disparity(
            step.source.logits, on_source, step.target.logits, on_target, step.source_weights, step.target_weights
        )
        return {"source": cross_entropy(step.source, smoothing=self.options.smoothing), "disparity": disparity}

    def _agreement(self, batch: Batch, passes: int, drop: bool) -> Tensor:
        """The second head's probability for the first head's prediction, passes x images."""
        predicted = batch.logits.argmax(1).expand(passes, -1)[..., None]
        return self._second_head(batch.features, passes, drop).softmax(2).gather(2, predicted)[..., 0]

    def sample_beliefs(self, batch: Batch, passes: int) -> Tensor:
        """MDD has no binary discriminator. By our own choice, the second head's agreement plays that part."""
        return self._agreement(batch, passes, drop=True)

    def density_ratio(self, batch: Batch) -> Tensor:
        # At its optimum the agreement is margin · p_s / (margin · p_s + p_t).
        agreement = self._agreement(batch, passes=1, drop=False)[0].clamp_min(torch.finfo(torch.float32).eps)
        return self.options.margin * (1 - agreement) / agreement
