"""transformers renames layers between releases, but always reads the names that its hub checkpoints use.

So a model folder holds a transformers trunk under those names.
"""

import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor

from acclimate._host import quiet_transformers


@quiet_transformers()
def under_hub_names(network: Any) -> dict[str, Tensor]:
    with tempfile.TemporaryDirectory() as folder:
        network.save_pretrained(folder)
        shards = [load(shard.read_bytes()) for shard in Path(folder).glob("*.safetensors")]
    return {key: value for shard in shards for key, value in shard.items()}


@quiet_transformers()
def under_current_names(network: Any, weights: dict[str, Tensor], options: dict[str, Any]) -> dict[str, Tensor]:
    """Only the weights that were given come back, so that a strict load still sees what is missing."""
    loaded, report = type(network).from_pretrained(
        None, config=network.config, state_dict=weights, output_loading_info=True, **options
    )
    return {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}
