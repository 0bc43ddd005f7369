"""The memory bank that NRC, G-SFDA and AaD search for neighbours in."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate._engine.component import Batch, Component, Epoch, Setup, Step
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
        """Replace these images' rows."""
        self.features[batch.index] = functional.normalize(batch.features)
        self.scores[batch.index] = batch.logits.softmax(1)

    def refresh(self) -> None:
        """Draw up the shortlist anew, if there is one."""
        if self.shortlist is not None:
            self.shortlist.copy_(make_shortlist(self.features, self.shortlist.shape[1]))

    def neighbours(self, index: Tensor, k: int) -> Tensor:
        """The indices of each image's `k` nearest neighbours, with one more dimension than `index` has."""
        found = nearest(self.features, index.flatten(), k, self.shortlist)[1]
        return found.view(*index.shape, found.shape[1])


class BankMethod(Component):
    """A method with a bank that one full pass fills, and in which each batch overwrites its own rows."""

    def __init__(self, options: Any, setup: Setup, most_neighbours: int | None = None) -> None:
        super().__init__(options, setup)
        self.bank = Bank(setup.images, setup.width, setup.classes, most_neighbours or options.k)

    def refresh(self, epoch: Epoch) -> None:
        if epoch.number == 0:
            self.bank.write(epoch.target)
        self.bank.refresh()

    def prepare(self, step: Step) -> None:
        self.bank.write(step.target)
