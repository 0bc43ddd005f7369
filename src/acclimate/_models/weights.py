"""Reading other people's checkpoints without running their code, and loading weights strictly."""

import pickle
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from acclimate._errors import UsageError, first_line, listing
from acclimate._progress import say

_NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
_EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema_model", "model_state_dict_ema", "ema")
_WRAPPER_PREFIXES = ("module.", "model.", "_orig_mod.")
_NOT_OF_THE_NETWORK = re.compile(
    r"([^.]*(loss|criterion|metric)[^.]*\..*|(class|pos)_weights?|n_averaged)", re.IGNORECASE
)
# What training scripts save beside the weights: their arguments, paths, dates and NumPy scores.
_PLAIN_VALUES = [
    "argparse.Namespace",
    "types.SimpleNamespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(
        f"{module}.{pure}{kind}Path"
        for module in ("pathlib", "pathlib._local")
        for pure in ("", "Pure")
        for kind in ("Posix", "Windows")
    ),
    *(f"datetime.{name}" for name in ("date", "datetime", "timedelta", "timezone")),
]


class _Unread:
    """Takes the place of a plain value, so that not even its own library's code runs on the file's bytes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_checkpoint(path: Path, ema: bool | None = None) -> dict[str, Tensor]:
    """The weights in a .pt, .pth, .ckpt or safetensors file, wherever in it they are nested."""
    content, averaged = _loaded(path), None
    while isinstance(content, Mapping) and (
        nested := [k for k in (*_NESTING_KEYS, *_EMA_KEYS) if isinstance(content.get(k), Mapping)]
    ):
        if found := next((key for key in nested if key in _EMA_KEYS), None):
            averaged = found
            if ema is None and found != nested[0]:
                say(f"{path} holds raw and EMA weights. Taking the raw ones; for those in `{found}`, pass --ema.")
        content = content[found if found and ema else nested[0]]
    if ema and not averaged:
        raise UsageError(f"{path} holds no EMA weights under {listing(_EMA_KEYS)}. Leave --ema out.")
    if not isinstance(content, Mapping) or not content or not all(isinstance(v, Tensor) for v in content.values()):
        holds = f"the keys {listing(content)}" if isinstance(content, Mapping) else "no table of weights"
        raise UsageError(f"{path} holds {holds}. The weights must be at the top, or under {listing(_NESTING_KEYS)}.")
    return dict(content)


def _loaded(path: Path) -> object:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals([(_Unread, name) for name in _PLAIN_VALUES]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL (\S+)", str(error))
        if needed is None:
            raise UsageError(f"{path} is not a PyTorch or safetensors checkpoint, or it is damaged.") from None
        raise UsageError(
            f"{path} holds pickled code ({needed[1]}), which acclimate never runs. Where you trust the file, load "
            'it and save the weights alone: torch.save(model.state_dict(), "weights.pt")'
        ) from None
    except (RuntimeError, EOFError, KeyError, IndexError, OSError, SafetensorError) as error:
        raise UsageError(
            f"Cannot read {path} as a checkpoint: {first_line(error)[:200]}\n"
            'Save the weights again with torch.save(model.state_dict(), "weights.pt").'
        ) from None


def without_wrappers(weights: dict[str, Tensor], expected: Collection[str]) -> dict[str, Tensor]:
    """Remove what DataParallel, Lightning and torch.compile put in front of each key."""

    def plain(key: str) -> str:
        key = key.replace("._orig_mod.", ".")
        while key not in expected and key.startswith(_WRAPPER_PREFIXES):
            key = key.partition(".")[2]
        return key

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


def load_strictly(module: nn.Module, weights: dict[str, Tensor], origin: str) -> None:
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
    if lines := "".join(f"\n  {kind}: {listing(keys, 6)}" for kind, keys in problems.items() if keys):
        raise UsageError(
            f"The weights in {origin} do not fit the architecture:{lines}\n"
            "Check the architecture's name and the number of classes."
        )
    module.load_state_dict(weights)
    refuse_broken_weights(module, origin)


def refuse_broken_weights(module: nn.Module, origin: str) -> None:
    """Other buffers are passed over, since an attention mask may be infinite on purpose."""
    statistics = (
        (key, value) for key, value in module.named_buffers() if key.endswith(("running_mean", "running_var"))
    )
    if broken := [key for key, value in (*module.named_parameters(), *statistics) if not value.isfinite().all()]:
        raise UsageError(
            f"{origin} has NaN or infinite weights, in {listing(broken, 4)}. Its training probably diverged: "
            "use an earlier checkpoint."
        )
