"""A linear head that learns a lesson in one step."""

import torch
from torch import Tensor

from acclimate._auto.teaching.lesson import Lesson
from acclimate._models.profile import spread_of


def ridge(features: Tensor, lesson: Lesson) -> tuple[Tensor, Tensor]:
    """Weighted ridge regression on standardised features, as one layer's weight and bias."""
    shares = (lesson.weights / lesson.weights.sum())[:, None]
    mean, usual, spread = (shares * features).sum(0), (shares * lesson.targets).sum(0), spread_of(features)
    standard, width = (features - mean) / spread, features.shape[1]
    gram = standard.T @ (shares * standard) + width / len(features) * torch.eye(width)
    weight = torch.linalg.solve(gram, standard.T @ (shares * (lesson.targets - usual))).T / spread
    return weight, usual - weight @ mean
