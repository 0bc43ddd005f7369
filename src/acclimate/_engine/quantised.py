"""The blocks of a frozen vision transformer, run by ONNX Runtime with dynamic int8 quantisation.

A few outlying channels would leave the rest with hardly any of the 256 steps, so whatever is rounded is first mixed by
a Hadamard rotation, which the weights undo (as in QuaRot, Ashkboos et al., 2024). The graph is written straight from
the weights, since an exporter would take longer than the images do.
"""

import copy
import math
import re
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from acclimate._models.trunk import Trunk

if TYPE_CHECKING:
    from acclimate._engine.onnx_graph import Graph

# transformers has given SigLIP's image network both names.
_KNOWN_NETWORKS = ("Dinov2Model", "SiglipVisionModel", "SiglipVisionTransformer")
_GELUS = {"gelu": "Gelu", "gelu_pytorch_tanh": "FastGelu"}
# The channels that a rotation mixes: where it folds into the weights, and where it is applied to every token.
_FOLDED_CHANNELS, _APPLIED_CHANNELS = 128, 32


def can_quantise(network: Any) -> bool:
    return (
        type(network).__name__ in _KNOWN_NETWORKS
        and network.config.hidden_act in _GELUS
        and not getattr(network.config, "use_swiglu_ffn", False)
    )


@torch.no_grad()
def quantised(trunk: Trunk) -> Trunk:
    """A copy that gives the pooled output, and no other."""
    blocks = next(module for module in trunk.modules() if isinstance(module, nn.ModuleList))
    stack = _Stack(_session_for(blocks, trunk.network.config))
    poolings = {id(each): _Pooling(each) for each in trunk.modules() if isinstance(each, nn.MultiheadAttention)}
    return copy.deepcopy(trunk, {id(blocks): nn.ModuleList([stack]), **poolings})


class _Stack(nn.Module):
    """Each image runs alone on a thread. So no scale depends on its batch, and no core waits for another."""

    def __init__(self, session: Any) -> None:
        super().__init__()
        self._session = session

    def forward(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(self._through, tokens.split(1))))

    def _through(self, tokens: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"tokens": tokens.contiguous().numpy(force=True)})[0])


class _Pooling(nn.Module):
    """SigLIP's last attention. It has one query, so that and the pooled token are projected, and not every token."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self._attention = attention

    def forward(self, query: Tensor, tokens: Tensor, *_: object, **__: object) -> tuple[Tensor, None]:
        attention, heads = self._attention, self._attention.num_heads
        to_query, to_key, to_value = attention.in_proj_weight.view(3, heads, attention.head_dim, -1)
        # The keys' bias adds the same to every score, which the softmax ignores.
        query_bias, _key_bias, value_bias = attention.in_proj_bias.view(3, heads, -1)
        queries = torch.einsum("bw,hdw->bhd", query[:, 0], to_query) + query_bias
        scores = torch.einsum("bhd,hdw->bhw", queries, to_key) @ tokens.mT / math.sqrt(attention.head_dim)
        values = torch.einsum("bhw,hdw->bhd", scores.softmax(2) @ tokens, to_value) + value_bias
        return attention.out_proj(values.flatten(1))[:, None], None


def _session_for(blocks: nn.ModuleList, config: Any) -> Any:
    # onnx is slow to import, and a warm run builds no graph.
    from acclimate._engine.onnx_graph import Graph

    graph = Graph()
    width = config.hidden_size
    mixer = _hadamard(width, _FOLDED_CHANNELS)
    signs = 2.0 * torch.randint(2, (len(mixer),), generator=torch.Generator().manual_seed(0)) - 1
    # With its first sign positive, this rotation keeps each token's mean, so a LayerNorm does not notice it.
    basis = mixer * signs.index_fill(0, torch.tensor(0), 1) @ mixer
    tokens = graph.rotated("tokens", basis, width)
    for block in blocks:
        is_pooled = block is blocks[-1] and config.model_type == "dinov2"
        tokens = _through_block(graph, tokens, block, basis, config, is_pooled)
    return graph.session(graph.rotated(tokens, basis, width), width)


def _through_block(graph: "Graph", tokens: str, block: nn.Module, basis: Tensor, config: Any, is_pooled: bool) -> str:
    """`tokens` are rotated by `basis`. If the block `is_pooled`, only the class token is wanted of it."""

    def part(ending: str) -> Any:
        return next((each for name, each in block.named_modules() if re.search(f"({ending})$", name)), None)

    def normalised(rows: str, norm: nn.LayerNorm) -> str:
        return graph.node("LayerNormalization", rows, torch.ones(config.hidden_size), epsilon=norm.eps)

    def reader(layer: nn.Linear, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
        """The layer after a LayerNorm takes over that one's scale and offset."""
        return _rotated(layer.weight * norm.weight, basis), _bias_of(layer) + layer.weight @ norm.bias

    def writer(layer: nn.Linear, mixer: Tensor, scale: Any) -> tuple[Tensor, Tensor]:
        """A layer whose input is rotated by `mixer`, and whose output is added to the tokens."""
        factors = 1 if scale is None else scale.lambda1
        weight = _rotated(_rotated(layer.weight, mixer).T * factors, basis).T
        return weight, _rotated(_bias_of(layer) * factors, basis)

    heads, inner_width = config.num_attention_heads, part("fc1").out_features
    within_head = _hadamard(config.hidden_size // heads, _FOLDED_CHANNELS)
    query, key, value = (reader(part(name), part("norm1")) for name in ("q_proj|query", "k_proj|key", "v_proj|value"))
    value = _rotated(value[0].T, within_head).T, _rotated(value[1], within_head)
    read = normalised(tokens, part("norm1"))
    asking, tokens = (graph.first_token(read), graph.first_token(tokens)) if is_pooled else (read, tokens)
    projected = graph.linear(asking, *query), graph.linear(read, *key), graph.linear(read, *value)
    attended = graph.runtime_node("MultiHeadAttention", *projected, num_heads=heads)
    out = writer(part("o_proj|out_proj|dense"), within_head, part("layer_scale1"))
    tokens = graph.node("Add", tokens, graph.linear(attended, *out))

    mixer = _hadamard(inner_width, _APPLIED_CHANNELS)
    inner = graph.linear(normalised(tokens, part("norm2")), *reader(part("fc1"), part("norm2")))
    inner = graph.rotated(graph.runtime_node(_GELUS[config.hidden_act], inner), mixer, inner_width)
    return graph.node("Add", tokens, graph.linear(inner, *writer(part("fc2"), mixer, part("layer_scale2"))))


def _bias_of(layer: nn.Linear) -> Tensor:
    return torch.zeros(layer.out_features) if layer.bias is None else layer.bias


def _hadamard(width: int, most_channels: int) -> Tensor:
    from scipy.linalg import hadamard

    channels = math.gcd(width, most_channels)
    return torch.from_numpy(hadamard(channels)).float() / math.sqrt(channels)


def _rotated(rows: Tensor, rotation: Tensor) -> Tensor:
    """Each group of neighbouring channels is rotated on its own."""
    return (rows.reshape(-1, len(rotation)) @ rotation).view(rows.shape)
