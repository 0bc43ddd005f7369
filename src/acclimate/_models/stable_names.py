"""Storing a transformers network's weights under the names that its hub checkpoints use.

transformers renames layers between its versions, but always reads those names.
"""

import tempfile
from pathlib import Path
from typing import Any

from safetensors.torch import load
from torch import Tensor

from acclimate._host import quiet_transformers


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
