"""Self-training on fixed pseudo-labels, the baseline for the noise-robust plug-ins."""

from typing import Any

from acclimate._engine.component import Capability, Epoch, Paper
from acclimate._methods.elr import ELRAlone
from acclimate._methods.pseudo_labels import PseudoLabelMethod


class SelfTrain(PseudoLabelMethod):
    """Cross-entropy to the source model's labels, fixed at the start."""

    name = "self-train"
    paper = "Yi et al., When Source-Free Domain Adaptation Meets Learning with Noisy Labels, ICLR 2023"
    provides = frozenset({Capability.FIXED_LABELS})

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        return ELRAlone.paper_settings(options, paper)

    def refresh(self, epoch: Epoch) -> None:
        if epoch.number == 0:
            self.labels.copy_(epoch.target.logits.argmax(1))
