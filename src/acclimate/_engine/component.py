"""What a method or a plug-in is, and what the loop shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from acclimate._models.top import Top


class BaseOptions(BaseModel):
    """The base of a component's options. Each field's docstring is shown by `acclimate methods`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class Setup:
    """The sizes that a component needs in order to build its buffers."""

    images: int
    classes: int
    width: int
    source_images: int = 0
    prior: Tensor | None = None
    # For a plug-in, the method that it is added to.
    method: Any = None


@dataclass(frozen=True)
class Batch:
    """Some images as the model now sees them. Only labelled streams have `labels`."""

    index: Tensor
    features: Tensor
    logits: Tensor
    labels: Tensor | None = None

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)


@dataclass
class Step:
    """One training step. `prepare` hooks fill in the last four fields, for the `losses` hooks to read."""

    target: Batch
    progress: float
    head: nn.Module
    source: Batch | None = None
    labelled: Batch | None = None
    view_logits: Sequence[Tensor] = ()
    pseudo_labels: Tensor | None = None
    pseudo_label_weight: float = 1.0
    source_weights: Tensor | None = None
    target_weights: Tensor | None = None


@dataclass
class Epoch:
    """The start of an epoch. Reading `target` or `source` makes one full pass, in evaluation mode, shared by all."""

    number: int
    progress: float
    _survey: Callable[[str], Batch] = field(repr=False)

    @cached_property
    def target(self) -> Batch:
        return self._survey("target")

    @cached_property
    def source(self) -> Batch:
        return self._survey("source")


@dataclass(frozen=True)
class Parts:
    """The model's trainable parts, for a component that edits gradients."""

    trunk: Sequence[nn.Parameter]
    top: Top


class Component(nn.Module):
    """A method or a plug-in: it turns a step into named losses, which the loop adds up.

    A later component's loss replaces an earlier one of the same name. Keep per-image state in buffers, so that it is
    moved, saved and resumed. Parameters are trained at the neck's rate.

    Attributes:
        needs: What must be there: "source" or "views" from the loop, or something that the method `provides`.
        Options: A subclass of BaseOptions with this component's options.
        provides: What this offers to others. Two components cannot provide the same thing.
    """

    name: ClassVar[str]
    paper: ClassVar[str] = ""
    needs: ClassVar[frozenset[str]] = frozenset()
    provides: ClassVar[frozenset[str]] = frozenset()
    freezes_head: ClassVar[bool] = False

    Options: ClassVar[Any] = BaseOptions

    def __init__(self, options: Any, setup: Setup) -> None:
        super().__init__()
        self.options = options

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        """The loop's settings that this prefers to the defaults."""
        return {}

    def refresh(self, epoch: Epoch) -> None:
        """Called before each epoch, without gradients."""

    def prepare(self, step: Step) -> None:
        """Called for every component before any `losses`, to label or weight the step's images."""

    def losses(self, step: Step) -> dict[str, Tensor]:
        return {}

    def edit_gradients(self, parts: Parts) -> None:
        """Called between the backward pass and the update."""
