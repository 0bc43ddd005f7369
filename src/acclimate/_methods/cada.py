"""CADA: certainty attention for domain adaptation."""

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from acclimate._engine.component import Setup, Step
from acclimate._methods.adversarial import AdversaryOptions, by_domain
from acclimate._methods.dann import DANN
from acclimate._methods.supervised import cross_entropy
from acclimate.losses import Aleatoric


class CADA(DANN):
    """DANN with predicted variances, and attention to the features that the discriminator is certain about.

    Certainty attention: the classifier and the discriminator each predict a variance too, which `losses.Aleatoric`
    trains. The source's features are classified as `f ⊙ (1 + w)`, for the weights `w` of `attention`. As in the
    authors' program, the adapted model predicts without them.
    """

    name = "cada"
    paper = "Kurmi et al., Attending to Discriminative Certainty for Domain Adaptation, CVPR 2019"
    # The domain's logit, and its variance before the softplus.
    discriminator_outputs = 2

    class Options(AdversaryOptions):
        aleatoric: NonNegativeFloat = 0.2
        """The weight of the two aleatoric losses."""

    def __init__(self, options: Options, setup: Setup) -> None:
        super().__init__(options, setup)
        self.class_variance = nn.Linear(setup.width, 1)
        self.aleatoric = Aleatoric()

    def losses(self, step: Step) -> dict[str, Tensor]:
        source = step.source
        assert source is not None
        domain_logits, raw_variance = self.discriminator(self.reversed_features(step)).unbind(1)
        attended = source.features * (1 + self.attention(source.features))
        logits = step.head(attended)
        is_source = (torch.arange(len(domain_logits), device=domain_logits.device) < len(source.index)).long()
        # The aleatoric loss takes a logit for each class, so the target gets one of zero.
        two_way = torch.stack([torch.zeros_like(domain_logits), domain_logits], dim=1)
        class_aleatoric = self.aleatoric(logits, functional.softplus(self.class_variance(attended)), source.labels)
        domain_aleatoric = self.aleatoric(two_way, functional.softplus(raw_variance), is_source)
        return {
            "source": cross_entropy(source, logits, self.options.smoothing),
            "domain": self.domain_loss(*by_domain(domain_logits, step), step.source_weights, step.target_weights),
            "aleatoric": self.options.aleatoric * (class_aleatoric + domain_aleatoric),
        }

    def attention(self, features: Tensor) -> Tensor:
        """A weight from 0 to 1 for each feature, high where it lowers the discriminator's predicted variance."""
        features = features.detach().requires_grad_()
        variance = functional.softplus(self.discriminator(features)[:, 1:])
        (gradient,) = torch.autograd.grad(variance.sum(), features)
        certainty = (features * -gradient).detach()
        is_masked = certainty <= 0
        share = certainty.masked_fill(is_masked, torch.finfo(certainty.dtype).min).softmax(1)
        # Where all of an image's features are masked, the softmax alone would share the attention evenly.
        share = share.masked_fill(is_masked, 0)
        return ((1 - variance.detach()) * share).clamp(0, 1)
