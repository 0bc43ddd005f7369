"""TransPar: learning transferable parameters."""

import math
from collections.abc import Iterable
from typing import Any, Literal

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from acclimate._analysis.diagnostics import domain_probe_error
from acclimate._engine.component import Batch, Epoch, Paper, Parts, Setup, Step
from acclimate._methods.adversarial import Adversarial, AdversaryOptions
from acclimate._methods.dann import DANN
from acclimate._methods.mdd import MDD
from acclimate.losses import Entropy

# The threshold is read from a spaced sample of at most this many weights, since ranking millions is slow.
_RANKED_SAMPLE = 20_000
# By the option `over`.
_BASES: dict[str, type[Adversarial]] = {"dann": DANN, "mdd": MDD}
_ENTROPY_WEIGHTS = {"dann": 0.1, "mdd": 0.01}


class TransPar(Adversarial):
    """DANN or MDD in which only the most transferable weights follow the gradient, and the rest decay.

    It adds the target's entropy to the losses of the method underneath. After each backward pass, the top share
    `τ = 1 − sigmoid(1 − 2e)²` of each module's weights by `|w · ∂L/∂w|` keep their gradient, where `e` is the error of
    a linear probe that tells the domains apart at the start. In the adversary that share is `1 − τ`. Unlike the
    paper, it ranks only a sample of a large module's weights to find the cut.
    """

    name = "transpar"
    paper = "Han et al., Learning Transferable Parameters for Unsupervised Domain Adaptation, 2021"

    class Options(AdversaryOptions):
        over: Literal["dann", "mdd"] = "dann"
        """The method underneath."""
        strength: NonNegativeFloat | None = None  # type: ignore[assignment]
        """The strength that the reversal rises to: by default, that of the method underneath."""
        smoothing: float | None = Field(None, ge=0, lt=1)  # type: ignore[assignment]
        """Label smoothing on the source: by default, that of the method underneath."""
        entropy: NonNegativeFloat | None = None
        """The weight of the target's entropy: by default 0.1 over DANN and 0.01 over MDD."""
        share: float | None = Field(None, gt=0, lt=1)
        """The share of weights that keep their gradient: by default, from a domain probe."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        base = _BASES[options.over]
        shared = options.model_dump(include=set(AdversaryOptions.model_fields), exclude_none=True)
        self.base: Adversarial = base(base.Options(**shared), setup)
        self.entropy = Entropy()
        self.entropy_weight = _ENTROPY_WEIGHTS[options.over] if options.entropy is None else options.entropy
        self.share = options.share or 0.0

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        return _BASES[options.over].loop_settings(options)

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        settings = super().paper_settings(options, paper)
        if options.over == "mdd":
            settings |= MDD.paper_rate(paper)
        return settings

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any] | None:
        shape = _BASES[options.over].new_top(options, paper)
        return None if shape is None else shape | {"neck": 1024}

    def get_extra_state(self) -> float:
        """Keep the share in checkpoints, since it is measured only before the first epoch."""
        return self.share

    def set_extra_state(self, state: float) -> None:
        self.share = state

    def refresh(self, epoch: Epoch) -> None:
        """Choose the share at the start: the harder the domains are to tell apart, the more weights transfer."""
        if epoch.number == 0 and self.options.share is None:
            error = domain_probe_error(epoch.source.features.numpy(force=True), epoch.target.features.numpy(force=True))
            self.share = 1 - (1 + math.exp(2 * error - 1)) ** -2

    def losses(self, step: Step) -> dict[str, Tensor]:
        return self.base.losses(step) | {"entropy": self.entropy_weight * self.entropy(step.target.logits)}

    def edit_gradients(self, parts: Parts) -> None:
        for module in (parts.trunk, parts.top.neck.parameters(), parts.top.head.parameters()):
            keep_top_share(module, self.share)
        keep_top_share(self.base.parameters(), 1 - self.share)

    def sample_beliefs(self, batch: Batch, passes: int) -> Tensor:
        return self.base.sample_beliefs(batch, passes)

    def density_ratio(self, batch: Batch) -> Tensor:
        return self.base.density_ratio(batch)


def keep_top_share(parameters: Iterable[nn.Parameter], share: float) -> None:
    """Zero the gradient of all but the top `share` of one module's conv and linear weights, by |w · ∂L/∂w|."""
    pairs = [(weight, weight.grad) for weight in parameters if weight.ndim in (2, 4) and weight.grad is not None]
    if not pairs:
        return
    scores = [(weight * gradient).abs_() for weight, gradient in pairs]
    stride = math.ceil(sum(score.numel() for score in scores) / _RANKED_SAMPLE)
    # A stride that shared a factor with a layer's width would sample only some of its columns.
    while any(math.gcd(stride, score[0].numel()) > 1 for score in scores):
        stride += 1
    sample = torch.cat([score.flatten()[::stride] for score in scores])
    rank = min(len(sample), round((1 - share) * len(sample)) + 1)
    threshold = sample.kthvalue(rank).values
    for (_, gradient), score in zip(pairs, scores, strict=True):
        mask = score.ge_(threshold)
        gradient *= mask
