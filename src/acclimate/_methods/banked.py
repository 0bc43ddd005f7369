"""What the neighbour methods share."""

from typing import Any

from acclimate._engine.bank import Bank
from acclimate._engine.component import Component, Epoch, Setup, Step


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
