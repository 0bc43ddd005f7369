"""Testing a model by what it does: an image must get one answer, whenever it is asked and whatever is beside it."""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from acclimate._data.preprocessing import at_size
from acclimate._errors import UsageError
from acclimate._models.probes import probe_inputs

if TYPE_CHECKING:
    from acclimate._models.classifier import Classifier

# What the order of a sum may change, as a share of the largest logit.
_ROUNDING = 1e-4
# A change that no choice of batch should matter by, as a share of how far the pictures' logits lie apart.
_SLIGHT = 0.05
# Factors for the inputs, which should bring different classes to the top.
_SWAYING = (1, -1, 8, -8, 64, -64)
# For a module that does not state its size.
_USUAL_SIDES = (32, 28, 64, 224)
TRAINING_MODE = "Export it again after model.eval(), and not in training mode."
_IN_A_MODULE = (
    "A layer stays in training mode. Look for F.dropout without training=self.training, a BatchNorm with "
    "track_running_stats=False, or a mean or a maximum over the whole batch."
)

# From a batch of inputs to its scores. It raises UsageError if the model cannot take such inputs.
Ask = Callable[[np.ndarray], np.ndarray]


def one_by_one(ask: Ask, inputs: np.ndarray) -> np.ndarray:
    """Run a model on each input alone."""
    return np.concatenate([ask(single[None]) for single in inputs])


def takes_batches(
    ask: Ask, inputs: np.ndarray, alone: np.ndarray, origin: object, remedy: str, is_rounded: bool = False
) -> bool:
    """Whether a batch gets the logits that its pictures get `alone`. If not, the model must see one at a time.

    Raises:
        UsageError: Its answers are random, or the batch changes them by more than a model that `is_rounded` explains.
    """
    noise = _ROUNDING * float(np.abs(alone).max())
    change = _change_in_a_batch(ask, inputs, alone)
    if change is not None and change <= noise:
        return True
    if not np.allclose(one_by_one(ask, inputs), alone, rtol=0, atol=noise):
        raise UsageError(f"{origin} gives one image another answer each time that it is asked. {remedy}")
    spread = float(np.ptp(alone, axis=0).max())
    if change is not None and not is_rounded and not change <= noise + _SLIGHT * spread:
        raise UsageError(f"The answer of {origin} for an image depends on the other images in its batch. {remedy}")
    return False


def _change_in_a_batch(ask: Ask, inputs: np.ndarray, alone: np.ndarray) -> float | None:
    """The most that a logit changes in a batch. None if the batch does not get an answer for each picture."""
    try:
        together = ask(inputs)
    except Exception:
        # A user's module may refuse a batch in any way.
        return None
    if together.shape != alone.shape:
        return None
    return float(np.abs(together - alone).max())


def always_sorts(ask: Ask, inputs: np.ndarray) -> bool:
    """Whether the scores all fall, or all rise, even for inputs far outside their range."""
    scores = np.concatenate([one_by_one(ask, factor * inputs) for factor in _SWAYING])
    rises = (scores[:, 1:] > scores[:, :-1]).any()
    falls = (scores[:, 1:] < scores[:, :-1]).any()
    return scores.shape[1] > 1 and not (rises and falls)


def check_batching(classifier: "Classifier", origin: object) -> None:
    """Refuse a PyTorch network whose answers vary, and mark one that must be given one image at a time.

    One that takes no pictures is not tested.
    """
    import torch

    trunk = classifier.trunk
    stated = classifier.preprocessing
    # A user's module may keep something from its first input.
    tried = copy.deepcopy(classifier) if trunk.architecture.library == "custom" else classifier

    def ask(inputs: np.ndarray) -> np.ndarray:
        batch = torch.tensor(inputs)
        with torch.no_grad(), trunk.explaining_refusals(batch):
            return tried(batch).numpy(force=True)

    candidates = [stated] if stated.size else [at_size(stated, side) for side in _USUAL_SIDES]
    for preprocessing in candidates:
        inputs = probe_inputs(preprocessing)
        with torch.random.fork_rng([]):
            try:
                alone = one_by_one(ask, inputs)
            except Exception:
                # A user's module may refuse an input in any way. Its first real use explains that.
                continue
            if np.isfinite(alone).all() and not takes_batches(ask, inputs, alone, origin, _IN_A_MODULE):
                trunk.architecture = trunk.architecture.model_copy(update={"one_at_a_time": True})
            return
