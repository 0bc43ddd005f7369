"""CDAN: the conditional domain-adversarial network."""

from dataclasses import replace

from torch import Tensor

from acclimate._engine.component import Batch, Setup, Step
from acclimate._methods.adversarial import AdversaryOptions, both_domains, by_domain
from acclimate._methods.dann import DANN
from acclimate._methods.supervised import cross_entropy
from acclimate.losses import Conditioning, certainty_weights


class CDAN(DANN):
    """DANN whose discriminator sees the features together with the predictions.

    Conditional adversarial adaptation: DANN's losses, with a discriminator that reads `f ⊗ p` (`losses.Conditioning`).
    By default it is the paper's CDAN+E, which weights each image by `1 + exp(−H(p))`.
    """

    name = "cdan"
    paper = "Long et al., Conditional Adversarial Domain Adaptation, NeurIPS 2018"

    class Options(AdversaryOptions):
        entropy: bool = True
        """Weight each image by the certainty of its prediction: the paper's CDAN+E."""

    def __init__(self, options: Options, setup: Setup) -> None:
        conditioning = Conditioning(setup.width, setup.classes)
        super().__init__(options, replace(setup, width=conditioning.width))
        self.conditioning = conditioning

    def losses(self, step: Step) -> dict[str, Tensor]:
        assert step.source is not None
        conditioned = self.conditioning(self.reversed_features(step), both_domains(step).logits)
        source_weights = self._weights(step.source, step.source_weights)
        target_weights = self._weights(step.target, step.target_weights)
        on_source, on_target = by_domain(self.discriminator(conditioned), step)
        domain = self.domain_loss(on_source, on_target, source_weights, target_weights)
        return {"source": cross_entropy(step.source, smoothing=self.options.smoothing), "domain": domain}

    def _weights(self, batch: Batch, given: Tensor | None) -> Tensor | None:
        """Each image's weight in the domain loss: its certainty, times any weight `given` by a plug-in."""
        if not self.options.entropy:
            return given
        return certainty_weights(batch.logits) * (1 if given is None else given)

    def _conditioned(self, batch: Batch) -> Batch:
        return replace(batch, features=self.conditioning(batch.features, batch.logits))

    def sample_beliefs(self, batch: Batch, passes: int) -> Tensor:
        return super().sample_beliefs(self._conditioned(batch), passes)

    def density_ratio(self, batch: Batch) -> Tensor:
        return super().density_ratio(self._conditioned(batch))
