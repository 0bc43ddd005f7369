"""Which of a detector's boxes are false: a Gaussian-process regression on the answers "false" and "of some class".

A false box is no stranger that can be told without labels. It often holds a part of a true one, and there may be more
of them than of any class. So only answers make a box false. `benchmarks/false_boxes.py` measures the result.
"""

import torch
from torch import Tensor

from acclimate._core.evidence import Evidence
from acclimate._core.labels import MOST_LABELS

# The kernel's sharpness, and a label's noise. Both are lower than for classes, where the opinions have a say too.
_SHARPNESS = 1.0
_NOISE = 0.1
# What the model's confidence adds to the kernel. The answers show how much it tells of false boxes, if anything.
_CONFIDENCE_WEIGHT = 0.02


def false_chance(evidence: Evidence) -> Tensor:
    """Each box's chance of being false: what the given model does with it, corrected by the labels."""
    assert evidence.dropped is not None
    chance = evidence.dropped.float()
    rows = torch.cat([evidence.unknown_rows, evidence.label_rows])
    is_false = (torch.arange(len(rows)) < len(evidence.unknown_rows)).float()
    # Hashing has shuffled the rows, so the first are a fair sample of both kinds.
    read = rows.argsort(stable=True)[:MOST_LABELS]
    kernel = _kernel(evidence, rows[read])
    gram = kernel[rows[read]] + _NOISE * torch.eye(len(read))
    corrected = chance + kernel @ torch.linalg.solve(gram, (is_false - chance[rows])[read])
    return corrected.clamp(0, 1).index_copy(0, rows, is_false)


def _kernel(evidence: Evidence, rows: Tensor) -> Tensor:
    """The covariance of every box with these: high if they look alike, and the model is as sure of both."""
    unit = evidence.space.centred
    confidence = evidence.model.logits.amax(1)
    confidence = (confidence - confidence.mean()) / confidence.std().clamp_min(1e-3)
    alike = torch.exp(_SHARPNESS * (unit @ unit[rows].T - 1))
    return alike + _CONFIDENCE_WEIGHT * torch.outer(confidence, confidence[rows])
