from typing import Any

from torch import Tensor

from acclimate._engine.component import Setup
from acclimate._methods.pseudo_labels import PseudoLabelMethod


class GivenLabels(PseudoLabelMethod):
    """Cross-entropy to labels that came from elsewhere, such as the teacher."""

    name = "distil"

    def __init__(self, options: Any, setup: Setup, labels: Tensor) -> None:
        super().__init__(options, setup)
        self.labels.copy_(labels)
