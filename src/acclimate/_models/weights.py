"""Loading weights into a network strictly, whatever their keys have been renamed to.

transformers renames layers between its versions, but always reads the names that its hub checkpoints use. So a model
folder holds a transformers trunk under those names.
"""

import re
import tempfile
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor, nn

from acclimate._errors import UsageError, listing
from acclimate._host import quiet_transformers

_WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
_NOT_OF_THE_NETWORK = re.compile(
    r"[^.]*(loss|criterion|metric)[^.]*\..*|(class|pos)_weights?|n_averaged|(.*\.)?total_(ops|params)", re.IGNORECASE
)
_USUAL_ADVICE = "Check the architecture's name and the number of classes. For a class of your own, use acclimate.wrap."


def without_wrappers(weights: dict[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Remove what DataParallel, Lightning, torch.compile, pruning and counters of operations add to the keys."""

    def plain(key: str) -> str:
        key = key.replace("._orig_mod.", ".")
        while key not in expected and key.startswith(_WRAPPER_PREFIXES):
            key = key.partition(".")[2]
        # DataParallel may have wrapped only a part, as torchvision's ImageNet script does to VGG and AlexNet.
        return key if key in expected else key.replace(".module.", ".")

    weights = _with_masks_applied(weights)
    # A LightningModule may hold the network under any name, and its loss beside it.
    weights = {
        key: value for key, value in weights.items() if plain(key) in expected or not _NOT_OF_THE_NETWORK.fullmatch(key)
    }
    outermost = {key.partition(".")[0] for key in weights}
    if len(outermost) == 1 and expected and not any(plain(key) in expected for key in weights):
        inner = {key.partition(".")[2]: value for key, value in weights.items()}
        if any(plain(key) in expected for key in inner):
            weights = inner
    renamed = {plain(key): value for key, value in weights.items()}
    # Were two keys to become one, a second copy of the network would silently replace the first.
    return renamed if len(renamed) == len(weights) else weights


def with_head_joined(weights: dict[str, Tensor], expected: Sequence[str]) -> dict[str, Tensor]:
    """The keys of one network, where a class held it under a name and its last layer beside it, as MMPreTrain's do."""
    prefixes = [key.removesuffix(expected[0]) for key in weights if key.endswith(f".{expected[0]}")]
    if expected[0] in weights or not prefixes:
        return weights
    prefix = min(prefixes, key=len)
    inner = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
    beside = sorted(key for key in weights if not key.startswith(prefix))
    missing = sorted(key for key in expected if key not in inner and not key.endswith("num_batches_tracked"))
    # A layer with no bias may be a cosine head, which is not linear.
    if not (_is_one_layer(beside) and _is_one_layer(missing)):
        return weights
    return inner | {ours: weights[theirs] for ours, theirs in zip(missing, beside, strict=True)}


def _is_one_layer(keys: list[str]) -> bool:
    return len(keys) == 2 and keys[1].endswith(".weight") and keys[0] == keys[1].removesuffix("weight") + "bias"


def _with_masks_applied(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Undo pruning's bookkeeping. torch.nn.utils.prune saves a pruned weight as its original and a mask."""
    applied = {}
    for key, value in weights.items():
        name, _, part = key.rpartition("_")
        original = weights.get(f"{name}_orig")
        mask = weights.get(f"{name}_mask")
        if part not in ("orig", "mask") or original is None or mask is None or original.shape != mask.shape:
            applied[key] = value
        elif part == "orig":
            applied[name] = original * mask
    return applied


def holds_renamed(network: nn.Module, weights: Mapping[str, Tensor]) -> bool:
    """Whether the weights have the shapes of the network's layers, short of its head, but mostly not their names."""
    expected = {key: value.shape for key, value in network.state_dict().items() if value.ndim > 1}
    lacking = Counter(expected.values()) - Counter(value.shape for value in weights.values())
    return lacking.total() <= 1 and 2 * len(expected.keys() & weights.keys()) < len(expected)


def load_strictly(module: nn.Module, weights: dict[str, Tensor], origin: str, advice: str = "") -> None:
    """Load the weights, or raise UsageError with every key that is missing, unexpected or of a wrong shape."""
    expected = module.state_dict()
    # Old checkpoints lack BatchNorm's step counter, which no prediction depends on.
    weights = {key: value for key, value in expected.items() if key.endswith("num_batches_tracked")} | weights
    problems = {
        "missing": [f"{key} {list(value.shape)}" for key, value in expected.items() if key not in weights],
        "unexpected": [f"{key} {list(value.shape)}" for key, value in weights.items() if key not in expected],
        "wrong shape": [
            f"{key} is {list(value.shape)}, expected {list(expected[key].shape)}"
            for key, value in weights.items()
            if key in expected and value.shape != expected[key].shape
        ],
    }
    lines = "".join(f"\n  {kind}: {listing(keys, 6)}" for kind, keys in problems.items() if keys)
    if lines:
        raise UsageError(f"The weights in {origin} do not fit the architecture:{lines}\n{advice or _USUAL_ADVICE}")
    module.load_state_dict(weights)
    refuse_broken_weights(module, origin)


def refuse_broken_weights(module: nn.Module, origin: str) -> None:
    """Raise UsageError if a parameter or a BatchNorm statistic is NaN or infinite.

    Other buffers are passed over, since an attention mask may be infinite on purpose.
    """
    statistics = (
        (key, value) for key, value in module.named_buffers() if key.endswith(("running_mean", "running_var"))
    )
    broken = [key for key, value in (*module.named_parameters(), *statistics) if not value.isfinite().all()]
    if broken:
        raise UsageError(
            f"{origin} has NaN or infinite weights, in {listing(broken, 4)}. Its training probably diverged: "
            "use an earlier checkpoint."
        )


@quiet_transformers()
def under_hub_names(network: Any) -> dict[str, Tensor]:
    """A transformers network's weights, as `save_pretrained` writes them."""
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder)
        shards = [load(shard.read_bytes()) for shard in Path(folder).glob("*.safetensors")]
    return {key: value for shard in shards for key, value in shard.items()}


@quiet_transformers()
def under_current_names(network: Any, weights: dict[str, Tensor], options: dict[str, Any]) -> dict[str, Tensor]:
    """Undo `under_hub_names`.

    Only the weights that were given come back, so that a strict load still sees what is missing.
    """
    loaded, report = type(network).from_pretrained(
        None, config=network.config, state_dict=weights, output_loading_info=True, **options
    )
    return {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
