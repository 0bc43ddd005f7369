"""Losses for any training loop. They need only torch, take logits, and compute in fp32 or wider."""

from acclimate.losses._adversarial import (
    CORAL,
    MCC,
    Conditioning,
    Discriminator,
    DomainLoss,
    GradientReversal,
    MarginDisparity,
    certainty_weights,
)
from acclimate.losses._clustering import AaD, Diversity, Entropy, NeighbourAgreement
from acclimate.losses._noise import ELR, GCE, GJS, MAE, NCE, PLC, SL
from acclimate.losses._uncertainty import (
    Aleatoric,
    BiasLoss,
    PseudoLabelLoss,
    density_ratio,
    dropout_variance,
    normalise_uncertainty,
)

__all__ = [
    "CORAL",
    "ELR",
    "GCE",
    "GJS",
    "MAE",
    "MCC",
    "NCE",
    "PLC",
    "SL",
    "AaD",
    "Aleatoric",
    "BiasLoss",
    "Conditioning",
    "Discriminator",
    "Diversity",
    "DomainLoss",
    "Entropy",
    "GradientReversal",
    "MarginDisparity",
    "NeighbourAgreement",
    "PseudoLabelLoss",
    "certainty_weights",
    "density_ratio",
    "dropout_variance",
    "normalise_uncertainty",
]
