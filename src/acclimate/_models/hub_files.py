"""Where a pretrained model's files are: in a folder, in Hugging Face's cache, or on the hub."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from acclimate._errors import UsageError, first_line
from acclimate._models.tensor_files import refuse_half_copied
from acclimate._progress import say

_WEIGHTS_FILES = ("model.safetensors", "pytorch_model.bin")
T = TypeVar("T")


class NoProcessorError(UsageError):
    """A transformers model was saved without its image processor."""


def is_hub_name(source: object) -> bool:
    """Whether something that is not on this disk may be on the hub."""
    return bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", str(source))) and not Path(str(source)).parent.exists()


def from_nearest_copy(name: str, load: Callable[[str], T], needed: str = "config.json") -> T:
    """Call `load` with a folder, or with a hub name. A model that is cached whole needs no network."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if Path(name).is_dir():
        for file in Path(name).glob("*.safetensors"):
            refuse_half_copied(file)
        return load(name)
    if isinstance(cached := try_to_load_from_cache(name, needed), str):
        try:
            return load(str(Path(cached).parent))
        except Exception as error:
            # Unless the model itself is at fault, an earlier download stopped short, and the hub has the rest.
            if isinstance(error, UsageError | MemoryError) and not isinstance(error, NoProcessorError):
                raise
    try:
        # This fails at once, where each download would try again for many seconds.
        get_hf_file_metadata(hf_hub_url(name, "config.json"))
    except Exception as error:
        raise OSError(f"this computer has no whole copy, and the hub did not give it: {first_line(error)}") from None
    _announce_download(name)
    return load(name)


def files_of(name: str) -> list[Path]:
    """This computer's copy of a model, if it has one."""
    from huggingface_hub import try_to_load_from_cache

    config = Path(name, "config.json") if Path(name).is_dir() else None
    with suppress(ValueError):
        config = config or try_to_load_from_cache(name, "config.json")  # type: ignore[assignment]
    return sorted(filter(Path.is_file, Path(config).parent.iterdir())) if isinstance(config, str | Path) else []


def stamp_of(name: str) -> str:
    """Changes whenever this computer's copy of a model does, and costs no reading of it."""
    stamps = ((str(file.resolve()), file.stat().st_size, file.stat().st_mtime_ns) for file in files_of(name))
    return str([name, *stamps])


def _announce_download(name: str) -> None:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if any(isinstance(try_to_load_from_cache(name, file), str) for file in _WEIGHTS_FILES):
        return
    for file in _WEIGHTS_FILES:
        with suppress(OSError):
            if size := hf_hub_download(name, file, dry_run=True).file_size:
                say(f"Downloading {name} ({size / 1e6:,.0f} MB). This happens once.")
                return


def file_in(place: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(place, file) if Path(place).is_dir() else Path(hf_hub_download(place, file))


def read_json(place: str, file: str) -> dict[str, Any]:
    return json.loads(file_in(place, file).read_bytes())
