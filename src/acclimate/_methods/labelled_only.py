"""The supervised baseline, which shows what the unlabelled images add."""

from typing import Any

from torch import Tensor

from acclimate._engine.component import Capability, Component, Step
from acclimate._methods.supervised import cross_entropy
from acclimate._methods.with_source import WithSource


class LabelledOnly(Component):
    """The baseline for SSDA and SSL: the adversarial methods' schedule, with no loss on unlabelled images."""

    name = "labelled-only"
    needs = frozenset({Capability.SOURCE})

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        # The unlabelled images must not reach the model through BatchNorm, and without it a high rate diverges.
        return WithSource.loop_settings(options) | {"freeze_statistics": True, "lr": 0.003}

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {"source": cross_entropy(step.source)}
