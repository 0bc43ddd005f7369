"""The memory bank that the neighbour methods search in."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._engine.component import Batch
from acclimate._engine.neighbours import empty_shortlist, make_shortlist, nearest


class Bank(nn.Module):
    """Each target image's latest normalised feature and prediction.

    Above EXACT_LIMIT images, a search ranks only a shortlist, which `refresh` draws up anew each epoch.
    """

    features: Tensor
    scores: Tensor
    shortlist: Tensor | None

    def __init__(self, images: int, width: int, classes: int, k: int) -> None:
        super().__init__()
        self.register_buffer("features", torch.zeros(images, width))
        self.register_buffer("scores", torch.zeros(images, classes))
        self.register_buffer("shortlist", empty_shortlist(k, images))

    @torch.no_grad()
    def write(self, batch: Batch) -> None:
        self.features[batch.index] = functional.normalize(batch.features)
        self.scores[batch.index] = batch.logits.softmax(1)

    def refresh(self) -> None:
        if self.shortlist is not None:
            self.shortlist.copy_(make_shortlist(self.features, self.shortlist.shape[1]))

    def neighbours(self, index: Tensor, k: int) -> Tensor:
        """Indices, with one more dimension than `index` has."""
        found = nearest(self.features, index.flatten(), k, self.shortlist)[1]
        return found.view(*index.shape, found.shape[1])
