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
_FOLDED_CHANNELS = 128
_APPLIED_CHANNELS = 32


def can_quantise(network: Any) -> bool:
    """Whether a network is one of the transformers whose blocks this module can write."""
    return (
        type(network).__name__ in _KNOWN_NETWORKS
        and network.config.hidden_act in _GELUS
        and not getattr(network.config, "use_swiglu_ffn", False)
    )


@torch.no_grad()
def quantised(trunk: Trunk, whole_bytes: bool) -> Trunk:
    """A copy of a backbone whose blocks run in int8, on the CPU. It gives what the backbone does, and no other output.

    Without `whole_bytes`, the weights are rounded to seven bits.
    """
    is_on_cpu = next(trunk.parameters()).device.type == "cpu"
    onnx_blocks = _OnnxBlocks(_session_for(trunk if is_on_cpu else copy.deepcopy(trunk).cpu(), whole_bytes))
    replacements: dict[int, nn.Module] = {id(_blocks_of(trunk)): nn.ModuleList([onnx_blocks])}
    for module in trunk.modules():
        if isinstance(module, nn.MultiheadAttention):
            replacements[id(module)] = _AttentionPooling(module)
    # deepcopy takes what its memo holds for a module, and so never copies the blocks' weights.
    return _Int8Trunk(copy.deepcopy(trunk.network, replacements), trunk.architecture)


class _Int8Trunk(Trunk):
    """A backbone whose blocks are `_OnnxBlocks`."""

    def _tokens(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        # The blocks give the halfway patches in the place of the last ones.
        tokens = self.network(inputs).last_hidden_state
        return tokens[:, 0], tokens[:, 1:]


class _OnnxBlocks(nn.Module):
    """Stands in for all of a transformer's blocks, and runs them in ONNX Runtime.

    Each image runs alone on a thread. So no scale depends on its batch, and no core waits for another.
    """

    def __init__(self, session: Any) -> None:
        super().__init__()
        self._session = session

    def forward(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            return torch.cat(list(pool.map(self._through, tokens.cpu().split(1)))).to(tokens.device)

    def _through(self, tokens: Tensor) -> Tensor:
        return torch.from_numpy(self._session.run(None, {"tokens": tokens.contiguous().numpy(force=True)})[0])


class _AttentionPooling(nn.Module):
    """SigLIP's last attention. It has one query, so that and the pooled token are projected, and not every token."""

    def __init__(self, attention: nn.MultiheadAttention) -> None:
        super().__init__()
        self._attention = attention

    def forward(self, query: Tensor, tokens: Tensor, *_: object, **__: object) -> tuple[Tensor, None]:
        attention = self._attention
        heads = self._attention.num_heads
        to_query, to_key, to_value = attention.in_proj_weight.view(3, heads, attention.head_dim, -1)
        # The keys' bias adds the same to every score, which the softmax ignores.
        query_bias, _key_bias, value_bias = attention.in_proj_bias.view(3, heads, -1)
        queries = torch.einsum("bw,hdw->bhd", query[:, 0], to_query) + query_bias
        scores = torch.einsum("bhd,hdw->bhw", queries, to_key) @ tokens.mT / math.sqrt(attention.head_dim)
        values = torch.einsum("bhw,hdw->bhd", scores.softmax(2) @ tokens, to_value) + value_bias
        return attention.out_proj(values.flatten(1))[:, None], None


def _session_for(trunk: Trunk, whole_bytes: bool) -> Any:
    """An ONNX Runtime session that runs a backbone's blocks on one image's tokens."""
    # onnx is slow to import, and a warm run builds no graph.
    from acclimate._engine.onnx_graph import Graph, floats

    graph = Graph("blocks", whole_bytes)
    config: Any = trunk.network.config
    shape = [1, None, config.hidden_size]
    return graph.session(floats("tokens", shape), floats(add_blocks(graph, "tokens", trunk), shape))


def add_blocks(graph: "Graph", tokens: str, trunk: Trunk) -> str:
    """Add the steps that rotate one image's tokens, run a backbone's blocks, and rotate the tokens back.

    DINOv2 gives only its last class token. If it pools its patches, their tokens from half the depth follow that.
    """
    blocks = _blocks_of(trunk)
    config: Any = trunk.network.config
    width = config.hidden_size
    mixer = _hadamard(width, _FOLDED_CHANNELS)
    signs = 2.0 * torch.randint(2, (len(mixer),), generator=torch.Generator().manual_seed(0)) - 1
    # With its first sign positive, this rotation keeps each token's mean, so a LayerNorm does not notice it.
    basis = mixer * signs.index_fill(0, torch.tensor(0), 1) @ mixer
    depths = [graph.rotated(tokens, basis, width)]
    for block in blocks:
        # DINOv2's pooled output is its class token, so the last block need compute no other.
        class_token_only = block is blocks[-1] and config.model_type == "dinov2"
        writer = _BlockWriter(graph, block, basis, config)
        depths.append(writer.mlp(writer.attention(depths[-1], class_token_only)))
    tokens = graph.rotated(depths[-1], basis, width)
    if trunk.architecture.pools_patches:
        patches = graph.rotated(graph.later_tokens(depths[len(blocks) // 2]), basis, width)
        tokens = graph.node("Concat", tokens, patches, axis=1)
    return tokens


def _blocks_of(trunk: Trunk) -> nn.ModuleList:
    return next(module for module in trunk.modules() if isinstance(module, nn.ModuleList))


class _BlockWriter:
    """Adds one transformer block to a graph, whose tokens are rotated by `basis` throughout."""

    def __init__(self, graph: "Graph", block: nn.Module, basis: Tensor, config: Any) -> None:
        self._graph = graph
        self._block = block
        self._basis = basis
        self._config = config

    def attention(self, tokens: str, class_token_only: bool) -> str:
        """The tokens after the attention and its residual connection."""
        graph = self._graph
        heads = self._config.num_attention_heads
        norm = self._layer("norm1")
        within_head = _hadamard(self._config.hidden_size // heads, _FOLDED_CHANNELS)
        to_query = self._after_norm(self._layer("q_proj|query"), norm)
        to_key = self._after_norm(self._layer("k_proj|key"), norm)
        value_weight, value_bias = self._after_norm(self._layer("v_proj|value"), norm)
        to_value = (_rotated(value_weight.T, within_head).T, _rotated(value_bias, within_head))
        to_output = self._to_residual(self._layer("o_proj|out_proj|dense"), within_head, self._layer("layer_scale1"))

        normalised = self._normalised(tokens, norm)
        querying = normalised
        if class_token_only:
            querying = graph.first_token(normalised)
            tokens = graph.first_token(tokens)
        queries = graph.linear(querying, *to_query)
        keys = graph.linear(normalised, *to_key)
        values = graph.linear(normalised, *to_value)
        attended = graph.runtime_node("MultiHeadAttention", queries, keys, values, num_heads=heads)
        return graph.node("Add", tokens, graph.linear(attended, *to_output))

    def mlp(self, tokens: str) -> str:
        """The tokens after the MLP and its residual connection."""
        graph = self._graph
        norm = self._layer("norm2")
        first = self._layer("fc1")
        mixer = _hadamard(first.out_features, _APPLIED_CHANNELS)
        to_output = self._to_residual(self._layer("fc2"), mixer, self._layer("layer_scale2"))

        hidden = graph.linear(self._normalised(tokens, norm), *self._after_norm(first, norm))
        hidden = graph.runtime_node(_GELUS[self._config.hidden_act], hidden)
        hidden = graph.rotated(hidden, mixer, first.out_features)
        return graph.node("Add", tokens, graph.linear(hidden, *to_output))

    def _layer(self, ending: str) -> Any:
        """The first layer whose name ends in this pattern, or None. The networks name theirs differently."""
        return next((layer for name, layer in self._block.named_modules() if re.search(f"({ending})$", name)), None)

    def _normalised(self, rows: str, norm: nn.LayerNorm) -> str:
        return self._graph.node("LayerNormalization", rows, torch.ones(self._config.hidden_size), epsilon=norm.eps)

    def _after_norm(self, layer: nn.Linear, norm: nn.LayerNorm) -> tuple[Tensor, Tensor]:
        """The weight and bias of the layer after a LayerNorm, which takes over that one's scale and offset."""
        return _rotated(layer.weight * norm.weight, self._basis), _bias_of(layer) + layer.weight @ norm.bias

    def _to_residual(self, layer: nn.Linear, mixer: Tensor, layer_scale: Any) -> tuple[Tensor, Tensor]:
        """The weight and bias of a layer whose input is rotated by `mixer`, and whose output is added to the tokens."""
        factors = 1 if layer_scale is None else layer_scale.lambda1
        weight = _rotated(_rotated(layer.weight, mixer).T * factors, self._basis).T
        return weight, _rotated(_bias_of(layer) * factors, self._basis)


def _bias_of(layer: nn.Linear) -> Tensor:
    return torch.zeros(layer.out_features) if layer.bias is None else layer.bias


def _hadamard(width: int, most_channels: int) -> Tensor:
    """An orthogonal Hadamard matrix of at most `most_channels` rows, whose size divides `width`."""
    from scipy.linalg import hadamard

    channels = math.gcd(width, most_channels)
    return torch.from_numpy(hadamard(channels)).float() / math.sqrt(channels)


def _rotated(rows: Tensor, rotation: Tensor) -> Tensor:
    """The rows with each group of neighbouring channels rotated on its own."""
    return (rows.reshape(-1, len(rotation)) @ rotation).view(rows.shape)
