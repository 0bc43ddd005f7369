"""Reading other people's checkpoints without running their code."""

import pickle
import re
import struct
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from acclimate._errors import UsageError, first_line, listing
from acclimate._models.importing.formats import refuse_pickled_code
from acclimate._models.importing.pickle_protocols import in_protocol_2
from acclimate._models.importing.settings import Statement
from acclimate._models.importing.statements import statements_of
from acclimate._models.tensor_files import refuse_half_copied
from acclimate._progress import say

_NESTING_KEYS = ("state_dict", "model_state_dict", "model", "net")
_EMA_KEYS = ("state_dict_ema", "model_ema", "ema_state_dict", "ema_model", "model_state_dict_ema", "ema")
_SETTINGS_KEYS = (
    *("args", "opt", "train_args", "hparams", "hyper_parameters", "datamodule_hyper_parameters", "config", "cfg"),
    *("meta", "metadata", "data", "dataset", "dataset_meta"),
    *("data_config", "preprocessing", "pretrained_cfg", "default_cfg"),
)
_ARCHITECTURE_KEYS = ("arch", "architecture", "model_name", "model")
_DEEPEST_SETTINGS = 3
_DAMAGE = (EOFError, LookupError, ValueError, SafetensorError, struct.error, zipfile.BadZipFile)
_AGAIN = 'If it was copied, copy it again. Or save the weights again with torch.save(model.state_dict(), "weights.pt").'
# What training scripts save beside the weights: their settings, paths, dates, scores and losses.
_PLAIN_VALUES = [
    "argparse.Namespace",
    "types.SimpleNamespace",
    "numpy.dtype",
    "numpy.ndarray",
    *(f"numpy.{core}.multiarray.{name}" for core in ("core", "_core") for name in ("scalar", "_reconstruct")),
    *(f"numpy.{core}.numeric._frombuffer" for core in ("core", "_core")),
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
    # MMEngine's log of scores, which looks its own methods up by name.
    *("mmengine.logging.history_buffer.HistoryBuffer", "builtins.getattr"),
    *(f"omegaconf.{name}" for name in ("dictconfig.DictConfig", "listconfig.ListConfig", "nodes.AnyNode")),
    *(f"omegaconf.base.{name}" for name in ("ContainerMetadata", "Metadata")),
]
_PLAIN_TABLES = [
    "collections.defaultdict",
    "easydict.EasyDict",
    "mmengine.config.config.ConfigDict",
    "yacs.config.CfgNode",
    *(f"{package}.utilities.data.AttributeDict" for package in ("lightning.fabric", "lightning_fabric")),
    *(f"{package}.utilities.parsing.AttributeDict" for package in ("lightning.pytorch", "pytorch_lightning")),
]


class _Unread:
    """Takes the place of a plain value, so that not even its own library's code runs on the file's bytes."""

    state: object = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


class _Table:
    """Takes the place of a library's dictionary, since torch's safe reader fills only Python's own containers."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


_STAND_INS: list[Any] = [
    *((_Unread, name) for name in _PLAIN_VALUES),
    *((_Table, name) for name in _PLAIN_TABLES),
    (lambda *_: [], "collections.deque"),
]


@dataclass(frozen=True)
class WeightsFile:
    """What a checkpoint holds.

    Attributes:
        statements: From the settings that training saved beside the weights.
        architectures: The names in those settings that may be the architecture's.
        parts: The weights in any smaller tables beside the network's, and not in another copy of the network.
    """

    weights: dict[str, Tensor]
    statements: list[Statement]
    architectures: list[str]
    parts: dict[str, Tensor]


def read_checkpoint(path: Path, ema: bool | None = None) -> WeightsFile:
    """Read a .pt, .pth, .ckpt or safetensors file. `ema` chooses between raw and averaged weights."""
    content, metadata = _loaded(path)
    weights = _weights_in(content, path, ema)
    tables = {"the file's metadata": metadata} | dict(_settings_in(content))
    named = (table.get(key) for table in reversed(tables.values()) for key in _ARCHITECTURE_KEYS)
    statements = [statement for origin, table in tables.items() for statement in statements_of(origin, table)]
    architectures = [name for name in named if isinstance(name, str)]
    return WeightsFile(weights, statements, architectures, _parts(content, weights))


def _parts(content: Any, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    tables = {name: table for name, table in content.items() if isinstance(table, Mapping) and _are_weights(table)}
    small = {name: table for name, table in tables.items() if 2 * len(table) < len(weights)}
    return {f"{name}.{key}": value for name, table in small.items() for key, value in table.items()}


def _settings_in(content: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[Any, Any]]]:
    """Each table of settings, with what to call it."""
    if not isinstance(content, Mapping) or len(keys) > _DEEPEST_SETTINGS:
        return
    # Beside the weights, a lone number called `mean` is likelier to be a score.
    table = {key: _plain(value) for key, value in content.items() if keys or not isinstance(value, float)}
    origin = f"the checkpoint's `{'.'.join(keys)}`" if keys else "the checkpoint"
    yield origin, table
    for key in _SETTINGS_KEYS:
        yield from _settings_in(table.get(key), (*keys, key))


def _plain(value: Any) -> Any:
    """A Namespace as its attributes, and OmegaConf's nodes as what they hold."""
    if not isinstance(value, _Unread) or not isinstance(value.state, dict):
        return value
    held = value.state.get("_content", value.state.get("_val", value.state))
    return [_plain(item) for item in held] if isinstance(held, list) else held


def _weights_in(content: object, path: Path, ema: bool | None) -> dict[str, Tensor]:
    """Find the network's weights, wherever they are nested."""
    averaged = None
    while isinstance(content, Mapping):
        content = _with_averages_apart(content)
        nested = [key for key in (*_NESTING_KEYS, *_EMA_KEYS) if isinstance(content.get(key), Mapping)]
        if set(nested).isdisjoint(_NESTING_KEYS):
            nested = [*_only_table_of_weights(content), *nested]
        if not nested:
            break
        found = next((key for key in nested if key in _EMA_KEYS), None)
        if found:
            averaged = found
            if ema is None and found != nested[0]:
                say(f"{path} holds raw and EMA weights. Taking the raw ones; for those in `{found}`, pass --ema.")
        content = content[found if found and ema else nested[0]]
    if ema and not averaged:
        raise UsageError(f"{path} holds no EMA weights under {listing(_EMA_KEYS)}. Leave --ema out.")
    if not isinstance(content, Mapping) or not _are_weights(content):
        keys = f", only the keys {listing(content)}" if isinstance(content, Mapping) and content else ""
        raise UsageError(
            f"{path} holds no single table of weights{keys}. Save the classifier's weights alone, with "
            'torch.save(model.state_dict(), "weights.pt"). If the model is quantised, save it as it was before that.'
        )
    return dict(content)


def _are_weights(table: Mapping[Any, Any]) -> bool:
    return bool(table) and all(isinstance(key, str) and isinstance(value, Tensor) for key, value in table.items())


def _only_table_of_weights(content: Mapping[Any, Any]) -> list[Any]:
    """The key of a checkpoint's table of weights, if it has just one. Tables of scores have no layers."""
    tables = {key: table for key, table in content.items() if key not in _EMA_KEYS and isinstance(table, Mapping)}
    keys = [key for key, table in tables.items() if _are_weights(table) and any(".weight" in name for name in table)]
    return keys if len(keys) == 1 else []


def _with_averages_apart(content: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """A LightningModule's averaged copy shares one table with the network. Nest the two, as other scripts do."""
    parts: dict[str, dict[Any, Any]] = {}
    for key, value in content.items():
        outer, _, inner = str(key).partition(".")
        if inner and outer in _EMA_KEYS:
            parts.setdefault(outer, {})[inner] = value
        else:
            parts.setdefault("state_dict", {})[key] = value
    return parts if len(parts) > 1 else content


def _loaded(path: Path) -> tuple[object, dict[str, str]]:
    """The content, and a safetensors file's metadata."""
    try:
        if path.suffix.lower() == ".safetensors":
            with safe_open(path, "pt") as file:
                refuse_half_copied(path)
                return {key: file.get_tensor(key) for key in sorted(file.keys())}, file.metadata() or {}
        with torch.serialization.safe_globals(_STAND_INS):
            return torch.load(in_protocol_2(path), map_location="cpu", weights_only=True), {}
    except UsageError:
        raise
    except pickle.UnpicklingError as error:
        if needed := re.search(r"GLOBAL (\S+)", str(error)):
            refuse_pickled_code(path, needed[1])
        raise UsageError(f"{path} is not a PyTorch or safetensors checkpoint, or it is damaged. {_AGAIN}") from None
    except (RuntimeError, OSError, *_DAMAGE) as error:
        raise UsageError(f"Cannot read {path} as a checkpoint: {first_line(error)[:200]}\n{_AGAIN}") from None
