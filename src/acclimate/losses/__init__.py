"""Losses for any training loop. They need only torch, take logits, and compute in fp32 or wider."""

from acclimate.losses._adversarial import Discriminator, DomainLoss, GradientReversal, MarginDisparity
from acclimate.losses._clustering import AaD, Diversity, Entropy, NeighbourAgreement
from acclimate.losses._elr import ELR
from acclimate.losses._noise import GCE, GJS, MAE, NCE, PLC, SL
from acclimate.losses._uncertainty import (
    Aleatoric,
    BiasLoss,
    PseudoLabelLoss,
    density_ratio,
    dropout_variance,
    normalise_uncertainty,
)

__all__ = [
    "ELR",
    "GCE",
    "GJS",
    "MAE",
    "NCE",
    "PLC",
    "SL",
    "AaD",
    "Aleatoric",
    "BiasLoss",
    "Discriminator",
    "Diversity",
    "DomainLoss",
    "Entropy",
    "GradientReversal",
    "MarginDisparity",
    "NeighbourAgreement",
    "PseudoLabelLoss",
    "density_ratio",
    "dropout_variance",
    "normalise_uncertainty",
]
