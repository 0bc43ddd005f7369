"""DANN: the domain-adversarial neural network, which CDAN and CADA build on."""

from torch import Tensor

from acclimate._engine.component import Batch, Setup, Step
from acclimate._methods.adversarial import Adversarial, AdversaryOptions, by_domain
from acclimate._methods.supervised import cross_entropy
from acclimate.losses import Discriminator, DomainLoss, density_ratio


class DANN(Adversarial):
    """A domain discriminator behind a gradient reversal.

    Domain-adversarial training: the source's cross-entropy, plus the discriminator's binary cross-entropy, whose
    gradient reaches the features multiplied by `−strength · (2 / (1 + exp(−ramp · t)) − 1)`.
    """

    name = "dann"
    paper = "Ganin et al., Domain-Adversarial Training of Neural Networks, JMLR 2016"
    discriminator_outputs = 1

    class Options(AdversaryOptions):
        pass

    def __init__(self, options: AdversaryOptions, setup: Setup) -> None:
        super().__init__(options, setup)
        self.discriminator = Discriminator(setup.width, options.hidden, options.dropout, self.discriminator_outputs)
        self.domain_loss = DomainLoss()

    def losses(self, step: Step) -> dict[str, Tensor]:
        on_source, on_target = by_domain(self.discriminator(self.reversed_features(step)), step)
        domain = self.domain_loss(on_source, on_target, step.source_weights, step.target_weights)
        return {"source": cross_entropy(step.source, smoothing=self.options.smoothing), "domain": domain}

    def sample_beliefs(self, batch: Batch, passes: int) -> Tensor:
        return self.discriminator.sample(batch.features, passes)[..., 0].sigmoid()

    def density_ratio(self, batch: Batch) -> Tensor:
        return density_ratio(self.discriminator(batch.features)[:, 0])
