"""Reading other people's checkpoints without running their code."""

import pickle
import re
from collections import OrderedDict
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from acclimate._errors import UsageError, first_line, listing
from acclimate._progress import say

_NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
_EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema_model", "model_state_dict_ema", "ema")
# What training scripts save beside the weights: their settings, paths, dates, scores and losses.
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
    *(f"builtins.{name}" for name in ("dict", "float", "frozenset", "int", "list", "range", "slice", "str")),
    "decimal.Decimal",
    "fractions.Fraction",
    "uuid.UUID",
    *(f"torch.nn.modules.loss.{name}" for name in torch.nn.modules.loss.__all__),
    "typing.Any",
    *(f"omegaconf.{name}" for name in ("dictconfig.DictConfig", "listconfig.ListConfig", "nodes.AnyNode")),
    *(f"omegaconf.base.{name}" for name in ("ContainerMetadata", "Metadata")),
]
_PLAIN_TABLES = [
    "collections.defaultdict",
    "easydict.EasyDict",
    "yacs.config.CfgNode",
    *(f"{package}.utilities.data.AttributeDict" for package in ("lightning.fabric", "lightning_fabric")),
    *(f"{package}.utilities.parsing.AttributeDict" for package in ("lightning.pytorch", "pytorch_lightning")),
]


class _Unread:
    """Takes the place of a plain value, so that not even its own library's code runs on the file's bytes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _Table:
    """torch's safe reader puts items only in Python's own containers."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


_STAND_INS: list[Any] = [
    *((_Unread, name) for name in _PLAIN_VALUES),
    *((_Table, name) for name in _PLAIN_TABLES),
    (lambda *_: [], "collections.deque"),
]


def read_checkpoint(path: Path, ema: bool | None = None) -> dict[str, Tensor]:
    """The weights in a .pt, .pth, .ckpt or safetensors file, wherever in it they are nested."""
    content, averaged = _loaded(path), None
    while isinstance(content, Mapping):
        content = _with_averages_apart(content)
        if not (nested := [key for key in (*_NESTING_KEYS, *_EMA_KEYS) if isinstance(content.get(key), Mapping)]):
            break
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


def _with_averages_apart(content: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A LightningModule's averaged copy shares one table with the network. Nest the two, as other scripts do."""
    parts: dict[str, dict[Any, Any]] = {}
    for key, value in content.items():
        outer, _, inner = str(key).partition(".")
        is_averaged = bool(inner) and outer in _EMA_KEYS
        parts.setdefault(outer if is_averaged else "state_dict", {})[inner if is_averaged else key] = value
    return parts if len(parts) > 1 else content


def _loaded(path: Path) -> object:
    try:
        if path.suffix.lower() == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(_STAND_INS):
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
