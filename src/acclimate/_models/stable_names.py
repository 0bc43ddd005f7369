"""transformers renames layers between releases, but always reads the names that its hub checkpoints use.

So a model folder holds a transformers trunk under those names.
"""

import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor


def quiet_transformers() -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def under_hub_names(network: Any) -> dict[str, Tensor]:
    quiet_transformers()
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder)
        shards = [load(shard.read_bytes()) for shard in Path(folder).glob("*.safetensors")]
    return {key: value for shard in shards for key, value in shard.items()}


def under_current_names(network: Any, weights: dict[str, Tensor], options: dict[str, Any]) -> dict[str, Tensor]:
    """Only the weights that were given come back, so that a strict load still sees what is missing."""
    quiet_transformers()
    loaded, report = type(network).from_pretrained(
        None, config=network.config, state_dict=weights, output_loading_info=True, **options
    )
    return {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
