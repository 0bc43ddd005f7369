"""The trunk: any image network as a backbone, which is a function from images to feature vectors."""

import inspect
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import torch
from torch import nn

from acclimate._data.preprocessing import refusal_of
from acclimate._errors import UsageError
from acclimate._models.architectures import Architecture
from acclimate._models.class_list import output_counts
from acclimate._models.lineage import weights_hash
from acclimate._models.patches import PATCH_SPACE, with_extremes

_RESIZE = "interpolate_pos_encoding"
# What a head's place does with its input during this thread's pass, from the head's number.
_at_head: ContextVar[Callable[[int, torch.Tensor], torch.Tensor]] = ContextVar("at_head")


class HeadPlace(nn.Module):
    """Stands where a head was. What reaches it is the features, whatever the network goes on to do."""

    def __init__(self, number: int = 0) -> None:
        super().__init__()
        self.number = number

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return _at_head.get(lambda _, given: given)(self.number, features)


class Trunk(nn.Module):
    """A backbone, or a classifier whose last linear layer has been taken out."""

    def __init__(self, network: nn.Module, architecture: Architecture) -> None:
        super().__init__()
        self._hashes: dict[str, str] | None = {}
        self.network = network
        self.architecture = architecture
        is_transformers = architecture.library == "transformers"
        # Without this, transformers' ViTs refuse any size but the one that they were trained at.
        can_resize = is_transformers and _RESIZE in inspect.signature(network.forward).parameters
        self._options = {_RESIZE: True} if can_resize else {}
        self._masks = is_transformers and architecture.name == "vit_mae"
        if self._masks:
            network.config.mask_ratio = 0.0  # type: ignore[union-attr]
        # The libraries' own classifiers end in their one head, and a pass with no detour compiles better.
        is_wrapped = architecture.library == "custom" and bool(architecture.heads)
        self._is_tapped = is_wrapped or bool(architecture.second_head)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        """The N x D features of a batch of preprocessed images."""
        if not self.architecture.one_at_a_time:
            return self._features(inputs)
        with _running_statistics_in_use(self.network):
            return torch.cat([self._features(image).reshape(1, -1) for image in inputs.split(1)])

    def _features(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self._is_tapped:
            return self._outputs(inputs)
        reached, _ = self._tapped(inputs, lambda _, features: features)
        return torch.cat(reached, 1)

    def _outputs(self, inputs: torch.Tensor) -> torch.Tensor:
        """Run the network to its end."""
        if self.architecture.pools_patches:
            patch = self.architecture.config["patch_size"]
            return with_extremes(*self._tokens(inputs), inputs.shape[2] // patch, inputs.shape[3] // patch)
        options: dict[str, Any] = dict(self._options)
        if self.architecture.library == "custom":
            # A user's forward may call `view`, which channels-last tensors do not allow.
            inputs = inputs.contiguous()
        if self._masks:
            # ViT-MAE would shuffle its patches at random, even where it keeps them all.
            patch = self.architecture.config["patch_size"]
            patches = (inputs.shape[2] // patch) * (inputs.shape[3] // patch)
            options["noise"] = torch.arange(patches, device=inputs.device).expand(len(inputs), -1)
        return self._vectors(self.network(inputs, **options))

    def _tokens(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The last block's class token, and the patch tokens at half the depth, which still describe local texture."""
        network: Any = self.network
        outputs = network(inputs, output_hidden_states=True)
        halfway = outputs.hidden_states[network.config.num_hidden_layers // 2]
        return outputs.pooler_output, network.layernorm(halfway[:, 1:])

    def with_patches(self) -> "Trunk":
        """The same network, with the extremes of its patches after its usual features. It must have `has_patches`."""
        return Trunk(self.network, self.architecture.model_copy(update={"pools_patches": True}))

    def _tapped(
        self, inputs: torch.Tensor, answer: Callable[[int, torch.Tensor], torch.Tensor]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """What reached each head, and what the network made of the heads' answers."""
        reached: dict[int, torch.Tensor] = {}

        def note(number: int, features: torch.Tensor) -> torch.Tensor:
            reached[number] = torch.atleast_2d(features).flatten(1)
            return answer(number, features)

        token = _at_head.set(note)
        try:
            outputs = self._outputs(inputs)
        finally:
            _at_head.reset(token)
        return [reached[number] for number in sorted(reached)], outputs

    def _vectors(self, output: Any) -> torch.Tensor:
        """One vector for each image, from whatever kind of output the network's library gives."""
        for name in ("logits", "pooler_output"):
            if getattr(output, name, None) is not None:
                return getattr(output, name).flatten(1)
        if hasattr(output, "last_hidden_state"):
            hidden = output.last_hidden_state
            if hidden.ndim == 4:
                return hidden.mean((2, 3))
            has_class_token = hasattr(getattr(self.network, "embeddings", None), "cls_token")
            return hidden[:, 0] if has_class_token else hidden.mean(1)
        if isinstance(output, tuple | list):
            output = output[0]
        return output.flatten(1) if output.ndim > 1 else output

    def placed(self, device: torch.device) -> Self:
        """Move it to the device for inference, in the fastest memory layout that it allows."""
        self.to(device).eval()
        return self if self.architecture.library == "custom" else self.to(memory_format=torch.channels_last)

    def prepare(self, example: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Get ready to run on inputs like `example`. Returns a fixed probe of that shape, and its features."""
        self.placed(example.device)
        probe = torch.linspace(-1, 1, example.numel(), device=example.device).view(example.shape)
        with self.explaining_refusals(probe):
            return probe, self.respond(probe)

    @staticmethod
    @contextmanager
    def explaining_refusals(inputs: torch.Tensor) -> Iterator[None]:
        """Turn the network's failure on these inputs into a UsageError that names their shape."""
        try:
            yield
        except (RuntimeError, AssertionError, ValueError) as error:
            if isinstance(error, torch.OutOfMemoryError | UsageError) or "allocate memory" in str(error):
                raise
            raise refusal_of(inputs.shape[1:], error) from error

    @torch.no_grad()
    def respond(self, probe: torch.Tensor) -> torch.Tensor:
        """The features for a probe, once it is seen that at most a softmax follows the head."""
        if self.architecture.heads and not self._ends_in_its_head(probe):
            raise UsageError(
                f"{self.architecture.name} does not end in its linear layer {self.architecture.head!r}, or in a "
                "softmax of it. Remove what follows it, or name the last layer with acclimate.wrap(..., head=NAME). "
                "A sigmoid on each of several outputs makes a multi-label model, which acclimate does not adapt."
            )
        return self(probe)

    def _ends_in_its_head(self, probe: torch.Tensor) -> bool:
        """Put made-up logits in the head's place, and see whether they or their probabilities come out."""

        def made_up(number: int, features: torch.Tensor) -> torch.Tensor:
            return torch.linspace(-2 - number, 3, features.numel(), device=features.device).view(features.shape)

        if self.architecture.one_at_a_time:
            probe = probe[:1]
        reached, outputs = self._tapped(probe, made_up)
        if len(reached) != len(self.architecture.heads):
            return False
        logits = torch.stack([made_up(number, features) for number, features in enumerate(reached)]).mean(0)
        endings = [logits, logits.softmax(1), logits.log_softmax(1)]
        if self.architecture.single_logit:
            endings = [logits, logits[:, :1], logits.sigmoid(), logits.sigmoid()[:, :1]]
        flat = outputs.flatten()
        fitting = [ending.flatten() for ending in endings if ending.numel() == len(flat)]
        return any(torch.allclose(ending, flat, atol=1e-5) for ending in fitting)

    def loaded(self) -> "Trunk":
        """A trunk that can be run, which any but an `UnloadedTrunk` is already."""
        return self

    @property
    def nbytes(self) -> int:
        return sum(weight.nbytes for weight in self.state_dict().values())

    def identity(self) -> str:
        """A short text that identifies the weights.

        Unlike the fingerprint, it outlasts a library's renaming of layers, so stored features go by it.
        """
        return self._once("identity", lambda: identity_of(self.state_dict().values()))

    def fingerprint(self, without: Collection[nn.Module] | None = None) -> str:
        """A hash of the architecture and weights, apart from the weights of the modules in `without`.

        The cache's keys give `without`, and so are always made afresh.
        """
        architecture = self.architecture
        config = {key: value for key, value in architecture.config.items() if key != "transformers_version"}
        name = f"{architecture.library} {architecture.name} {sorted(config.items())}"
        if architecture.replaced or self._masks:
            name += f"{architecture.replaced} unmasked"
        if without is not None:
            return self._hashed(name, without)
        return self._once(name, lambda: self._hashed(name, ()))

    def _once(self, key: str, work: Callable[[], str]) -> str:
        """Work out a hash once.

        Hashing the weights is slow, and only a copy is ever trained. So any other trunk remembers its hashes.
        """
        if self._hashes is None:
            return work()
        if key not in self._hashes:
            self._hashes[key] = work()
        return self._hashes[key]

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"_hashes": None})

    def _hashed(self, name: str, without: Collection[nn.Module]) -> str:
        left_out = {name for name, module in self.network.named_modules() if module in without}
        weights = (
            (key, tuple(tensor.shape), tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy())
            for key, tensor in self.network.state_dict().items()
            if key.rpartition(".")[0] not in left_out
        )
        return weights_hash(name, weights)


@contextmanager
def _running_statistics_in_use(network: nn.Module) -> Iterator[None]:
    """Keep BatchNorm in evaluation mode, since the statistics of a single image would ruin it."""
    layers = [layer for layer in network.modules() if layer.training and hasattr(layer, "running_mean")]
    for layer in layers:
        layer.training = False
    try:
        yield
    finally:
        for layer in layers:
            layer.training = True


def space_of(identity: str, preprocessing: object, pools_patches: bool) -> str:
    """The name under which the features of a backbone with this identity are stored."""
    return f"{identity} {preprocessing}{PATCH_SPACE if pools_patches else ''}"


def identity_of(tensors: Iterable[torch.Tensor]) -> str:
    """Identifies weights by their values alone, since libraries rename and reorder layers."""
    weights = [weight.detach().cpu() for weight in tensors if weight.is_floating_point()]
    total = math.fsum(float(weight.double().abs().sum()) for weight in weights)
    return f"{sum(map(torch.numel, weights))} {total:.8e}"


def find_heads(network: nn.Module, class_count: int) -> list[str]:
    """The name of the last linear layer with an output for each class, and in a distilled model the other one's."""
    linears = {name: module.out_features for name, module in network.named_modules() if isinstance(module, nn.Linear)}
    if not linears:
        raise UsageError(f"{type(network).__name__} has no linear layer. The classifier must end in an nn.Linear.")
    name, outputs = list(linears.items())[-1]
    width = next((count for count in output_counts(class_count) if count in linears.values()), None)
    fitting = [name for name, count in linears.items() if count == width]
    if not fitting:
        raise UsageError(
            f"{class_count} class names were given, but the last linear layer ({name}) has {outputs} outputs."
        )
    is_distilled = len(fitting) > 1 and re.search(r"(?<![a-z])dist(ill|ill?ation)?(?![a-z])", fitting[-1])
    return fitting[-2:] if is_distilled else fitting[-1:]
