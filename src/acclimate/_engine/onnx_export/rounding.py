"""What an int8 file's rounding does to a model's answers, estimated from a few pictures. The rules are our own.

Much of the error comes from the rounded weights, and so is alike in all images. A picture's error in the backbone's
features can therefore be tried on other images, of which only the features or the scores are left.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from torch import Tensor

from acclimate._engine.onnx_export.writing import TRUNK_FEATURES
from acclimate._errors import UsageError
from acclimate._models.alarm import percent, scores_of
from acclimate._models.classifier import Classifier
from acclimate._models.onnx_runtime import open_session


def session_with_features(file: Path) -> Any:
    """Open an int8 file so that its last output is the backbone's features."""
    model = onnx.load(file, format="protobuf")
    model.graph.output.append(onnx.helper.make_empty_tensor_value_info(TRUNK_FEATURES))
    return open_session(model.SerializeToString())


@dataclass(frozen=True)
class Rounding:
    """Some pictures' features in a classifier's backbone: the `exact` ones, and those that its int8 file gives."""

    classifier: Classifier
    exact: Tensor
    rounded: Tensor

    @property
    def relative_error(self) -> float:
        """The size of the error, beside that of the differences between the pictures."""
        return float((self.rounded - self.exact).norm() / (self.exact - self.exact.mean(0)).norm())

    def changed_share(self, features: Tensor) -> float:
        """The share of these other images whose label would change, with each picture's error in turn."""
        labels = self.classifier.logits_from(features).argmax(1)
        moved = (self.classifier.logits_from(features + error).argmax(1) for error in self.rounded - self.exact)
        return float(np.mean([(new != labels).float().mean() for new in moved]))

    def check_threshold(self, leeway: float) -> None:
        """Raise UsageError if a threshold's false alarms could pass `leeway` times the rate that it was set for.

        Scores that fall as far would miss finds, so the error is tried in both directions.
        """
        alarm = self.classifier.alarm
        if alarm is None:
            return
        if not alarm.sites:
            raise UsageError(
                "This model lacks the scores that would show whether its threshold holds in int8. Give the model "
                "folder that it was exported from."
            )
        is_sought = alarm.among(self.classifier.classes)
        before = scores_of(self.classifier.logits_from(self.exact).numpy(), is_sought)
        after = scores_of(self.classifier.logits_from(self.rounded).numpy(), is_sought)
        threshold = alarm.threshold
        rate = max(
            float(np.mean(np.add.outer(site.others, moves) > threshold))
            for site in alarm.sites.values()
            for moves in (after - before, before - after)
        )
        if rate > leeway * alarm.false_alarms:
            raise UsageError(
                f"int8 moves this model's scores too far for its threshold: enough to turn "
                f"{percent(alarm.false_alarms)} of false alarms into {percent(rate)}. Serve it in fp32."
            )
