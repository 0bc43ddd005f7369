"""The label-free terms of the source-free methods."""

import math

import torch
from torch import Tensor, nn

from acclimate.losses._common import log_probabilities, require, weighted_mean


class Entropy(nn.Module):
    """Makes predictions confident: their mean entropy.

    Shapes:
        logits: Images x classes.
        weights: One for each image.
    """

    def forward(self, logits: Tensor, weights: Tensor | None = None) -> Tensor:
        log_p = log_probabilities(logits)
        return weighted_mean(-(log_p.exp() * log_p).sum(1), weights)


class Diversity(nn.Module):
    """Keeps predictions from collapsing onto a few classes, as in SHOT. Liang et al., ICML 2020.

    It is `Σ_c p̄_c log(p̄_c / q_c)`: how far the batch's mean prediction is from the prior `q`, uniform by default.

    Shapes:
        prior: One share for each class.
        logits: Images x classes.
    """

    log_prior: Tensor | None

    def __init__(self, prior: Tensor | None = None) -> None:
        super().__init__()
        if prior is not None:
            require(bool((prior >= 0).all() and prior.sum() > 0), f"the prior must be shares, not {prior.tolist()}")
            # A class said to be absent gets a small share, so that the loss stays finite.
            prior = (prior / prior.sum()).clamp_min(0.01 / len(prior)).log()
        self.register_buffer("log_prior", prior)

    def forward(self, logits: Tensor) -> Tensor:
        log_mean = log_probabilities(logits).logsumexp(0) - math.log(len(logits))
        log_prior = -math.log(logits.shape[1]) if self.log_prior is None else self.log_prior
        return (log_mean.exp() * (log_mean - log_prior)).sum()


class NeighbourAgreement(nn.Module):
    """Pulls each prediction towards its neighbours' predictions `S`: `−mean_i Σ_k A_ik p_i · S_k`.

    NRC (Yang et al., NeurIPS 2021) uses this form, with affinities `A`. G-SFDA (Yang et al., ICCV 2021) takes the
    logarithm of each product: `log=True`.

    Shapes:
        logits: Images x classes.
        neighbours: Probabilities, images x neighbours x classes. No gradient passes through them.
        affinity: Images x neighbours.
    """

    def __init__(self, log: bool = False) -> None:
        super().__init__()
        self.log = log

    def forward(self, logits: Tensor, neighbours: Tensor, affinity: Tensor | None = None) -> Tensor:
        require(neighbours.ndim == 3, f"neighbours must be images x k x classes, not {tuple(neighbours.shape)}")
        agreement = (log_probabilities(logits).exp()[:, None] * neighbours.detach()).sum(2)
        if self.log:
            agreement = agreement.clamp_min(1e-12).log()
        if affinity is not None:
            agreement = agreement * affinity
        return -agreement.sum(1).mean()


class AaD(nn.Module):
    """Attracts each prediction to its neighbours', and disperses it from the batch's. Yang et al., NeurIPS 2022.

    It is `mean_i [−Σ_k p_i · S_k + λ Σ_{j≠i} p_i · p_j]`, where λ is `dispersal`.

    Shapes:
        logits: Images x classes.
        neighbours: The probabilities `S`, images x neighbours x classes.
    """

    def __init__(self) -> None:
        super().__init__()
        self._attraction = NeighbourAgreement()

    def forward(self, logits: Tensor, neighbours: Tensor, dispersal: float = 1.0) -> Tensor:
        p = log_probabilities(logits).exp()
        attraction = self._attraction(logits, neighbours)
        similarity_to_others = torch.sum(p * (p.sum(0) - p), dim=1)
        return attraction + dispersal * similarity_to_others.mean()
