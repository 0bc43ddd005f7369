"""The blocks of a frozen vision transformer, rewritten around int8 matrix products.

A few outlying channels would leave the rest with hardly any of the 256 steps, so whatever is rounded is first mixed by
a rotation, which the weights undo. Rotating and scaling around each layer costs as much as int8 saves; with the whole
stack in hand, every rotation but one folds into the weights. No scale depends on the other images of a batch.
"""

import math
import re
import warnings
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# transformers has given SigLIP's image network both names.
_KNOWN_NETWORKS = ("Dinov2Model", "SiglipVisionModel", "SiglipVisionTransformer")
# oneDNN's names for the approximations, which it applies as it multiplies.
_GELUS = {"gelu": "none", "gelu_pytorch_tanh": "tanh"}
_MIXED_CHANNELS = 32
_ZERO = 128
# A rotated token is about Gaussian. Beyond this many deviations, cutting it off loses less than coarser steps would.
_DEVIATIONS = 4.0
# More would fall out of the processor's cache, and fewer would not repay each call.
_TOKENS_A_THREAD = 1100


def has_vnni() -> bool:
    has = torch.cpu.get_capabilities()
    return bool(has.get("avx512_vnni") or has.get("avx_vnni"))


def has_kernels() -> bool:
    # torch has deprecated its quantised tensors, and nothing else of its own rounds as fast.
    return hasattr(torch, "quantize_per_tensor") and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def can_rewrite(network: Any) -> bool:
    return (
        has_kernels()
        and type(network).__name__ in _KNOWN_NETWORKS
        and network.config.hidden_act in _GELUS
        and not getattr(network.config, "use_swiglu_ffn", False)
    )


@torch.no_grad()
def rewrite(network: Any) -> None:
    """The network goes on giving its pooled output, and no other."""
    place, blocks = next(each for each in network.named_modules() if isinstance(each[1], nn.ModuleList))
    stack = _Stack(blocks, network.config, pools_first_token=network.config.model_type == "dinov2")
    network.set_submodule(place, nn.ModuleList([stack]))
    # torch warns of its quantised tensors once, at the first.
    with warnings.catch_warnings(action="ignore"):
        _as_bytes(torch.zeros(1), 1.0)


class _Stack(nn.Module):
    def __init__(self, blocks: nn.ModuleList, config: Any, pools_first_token: bool) -> None:
        super().__init__()
        width = config.hidden_size
        rotation = torch.linalg.qr(torch.randn(width, width, generator=torch.Generator().manual_seed(0))).Q
        # Every reader of a token is a LayerNorm, so its mean can go too. That leaves them only a length to divide by.
        self._basis = rotation - rotation.mean(0)
        self._blocks = [_Block(block, self._basis, config) for block in blocks]
        self._pooled = 1 if pools_first_token else None

    def forward(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        images = max(1, _TOKENS_A_THREAD * torch.get_num_threads() // tokens.shape[1])
        return torch.cat([self._through(part @ self._basis) @ self._basis.T for part in tokens.split(images)])

    def _through(self, tokens: Tensor) -> Tensor:
        for block in self._blocks[:-1]:
            tokens = block(tokens)
        return self._blocks[-1](tokens, self._pooled)


class _Block:
    def __init__(self, block: nn.Module, basis: Tensor, config: Any) -> None:
        def part(ending: str) -> Any:
            return next((each for name, each in block.named_modules() if re.search(f"({ending})$", name)), None)

        def affine(ending: str) -> tuple[Tensor, Tensor]:
            layer = part(ending)
            return layer.weight, torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias

        def reader(weight: Tensor, bias: Tensor, norm: nn.LayerNorm, gelu: str | None = None) -> _Reader:
            return _Reader((weight * norm.weight) @ basis, bias + weight @ norm.bias, norm.eps, gelu)

        def writer(weight: Tensor, bias: Tensor, mixer: Tensor, scale: Any) -> _Writer:
            scaled = basis if scale is None else scale.lambda1[:, None] * basis
            return _Writer(scaled.T @ _mixed(weight, mixer), bias @ scaled)

        self._heads = config.num_attention_heads
        within_head, self._mixer = _mixer(config.hidden_size // self._heads), _mixer(part("fc1").out_features)
        query, key, value = affine("q_proj|query"), affine("k_proj|key"), affine("v_proj|value")
        value = _mixed(value[0].T, within_head).T, _mixed(value[1], within_head)
        weight, bias = (torch.cat(each) for each in zip(query, key, value, strict=True))
        self._attention_in = reader(weight, bias, part("norm1"))
        self._attention_out = writer(*affine("o_proj|out_proj|dense"), within_head, part("layer_scale1"))
        self._mlp_in = reader(*affine("fc1"), part("norm2"), _GELUS[config.hidden_act])
        self._mlp_out = writer(*affine("fc2"), self._mixer, part("layer_scale2"))

    def __call__(self, tokens: Tensor, wanted: int | None = None) -> Tensor:
        """Updates the first `wanted` tokens in place, and returns them."""
        query, key, value = self._attention_in(tokens).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query[:, :, :wanted], key, value)
        tokens = self._attention_out.add(attended.transpose(1, 2).flatten(2), tokens[:, :wanted])
        return self._mlp_out.add(_mixed(self._mlp_in(tokens), self._mixer), tokens)


class _Reader:
    """A LayerNorm, and the linear layer after it."""

    def __init__(self, weight: Tensor, bias: Tensor, eps: float, gelu: str | None) -> None:
        self._product, self._eps = _Product(weight, bias, _DEVIATIONS, gelu), eps

    def __call__(self, tokens: Tensor) -> Tensor:
        variance = torch.linalg.vector_norm(tokens, dim=-1, keepdim=True).square() / tokens.shape[-1]
        return self._product(tokens * (variance + self._eps).rsqrt())


class _Writer:
    """A linear layer whose output is added to the tokens. Its rows differ greatly in size, so each has its scale."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self._product, self._bias = _Product(weight, None, 1.0), bias

    def add(self, rows: Tensor, tokens: Tensor) -> Tensor:
        largest = torch.maximum(rows.amax(-1, keepdim=True), -rows.amin(-1, keepdim=True)).clamp_min(1e-12)
        return tokens.addcmul_(self._product(rows.mul_(1 / largest)), largest).add_(self._bias)


class _Product:
    """A linear layer for inputs within ±`limit`."""

    def __init__(self, weight: Tensor, bias: Tensor | None, limit: float, gelu: str | None = None) -> None:
        # Without VNNI, pairs of products are added up in 16 bits, which whole bytes would overflow.
        steps = weight.abs().amax(1).clamp_min(1e-12) / (127 if has_vnni() else 63)
        packed = torch.ops.onednn.qlinear_prepack((weight / steps[:, None]).round().to(torch.int8).contiguous(), None)
        self._step = limit / 127
        self._weights = packed, steps, torch.zeros(len(steps), dtype=torch.long), bias
        self._afterwards: tuple[str, list[float], str] = ("gelu", [], gelu) if gelu else ("none", [], "")

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.ops.onednn.qlinear_pointwise(
            _as_bytes(rows, self._step), self._step, _ZERO, *self._weights, 1.0, 0, torch.float32, *self._afterwards
        )


def _as_bytes(rows: Tensor, step: float) -> Tensor:
    rounded = torch.quantize_per_tensor(rows.contiguous(), step, _ZERO, torch.quint8)
    # `int_repr` would copy the bytes, more slowly than they were made.
    return torch.empty(0, dtype=torch.uint8).set_(rounded.untyped_storage()).view(rows.shape)


def _mixer(width: int) -> Tensor:
    from scipy.linalg import hadamard

    channels = math.gcd(width, _MIXED_CHANNELS)
    return torch.from_numpy(hadamard(channels)).float() / math.sqrt(channels)


def _mixed(rows: Tensor, mixer: Tensor) -> Tensor:
    return (rows.reshape(-1, len(mixer)) @ mixer).view(rows.shape)
