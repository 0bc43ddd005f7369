"""What a method or a plug-in is, and what the loop shows it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict
from torch import Tensor, nn

from acclimate._models.top import Top

T = TypeVar("T")
PAPER_DATASETS = ("office31", "office-home", "visda", "domainnet")


class Capability(StrEnum):
    """What a component `needs` or `provides`. The value is how a message names it. Your own may be any string.

    `--prior` is refused unless a component provides DIVERSITY, whose term must then use `Setup.prior`.
    """

    SOURCE = "source"
    VIEWS = "views"
    DISCRIMINATOR = "a discriminator"
    DIVERSITY = "a diversity term"
    ELR = "the ELR term"
    FIXED_LABELS = "fixed labels"
    NOISE_LOSS = "the pseudo-label loss"


@dataclass(frozen=True)
class Paper:
    """What `--recipe paper` was asked for.

    Attributes:
        dataset: One of PAPER_DATASETS.
        setting: "uda", "ssda" or "ssl".
        shared: The settings that all methods of this kind get, by their full names.
    """

    dataset: str
    setting: str = "uda"
    shared: Mapping[str, Any] = field(default_factory=dict)

    @property
    def is_office(self) -> bool:
        """Whether the data set is Office-31 or Office-Home."""
        return self.dataset in ("office31", "office-home")

    def pick(self, office31: T, office_home: T, visda: T, domainnet: T) -> T:
        """The value for this recipe's data set."""
        return (office31, office_home, visda, domainnet)[PAPER_DATASETS.index(self.dataset)]


class BaseOptions(BaseModel):
    """The base of a component's options. Each field's docstring is shown by `acclimate methods`."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, populate_by_name=True, use_attribute_docstrings=True
    )


@dataclass(frozen=True)
class Setup:
    """The sizes that a component needs in order to build its buffers.

    Attributes:
        images: How many target images there are.
        width: The length of the neck's output, which is a batch's `features`.
        prior: The target's class shares, if they are not taken to be equal.
        method: For a plug-in, the method that it is added to.
    """

    images: int
    classes: int
    width: int
    source_images: int = 0
    prior: Tensor | None = None
    method: Any = None


@dataclass(frozen=True)
class Batch:
    """Some images as the model now sees them.

    Attributes:
        index: Each image's position in its set, which is its row in a per-image buffer.
        features: The neck's output, images x width.
        logits: Images x classes.
        labels: The true classes, for labelled images only.
    """

    index: Tensor
    features: Tensor
    logits: Tensor
    labels: Tensor | None = None

    @cached_property
    def probabilities(self) -> Tensor:
        return self.logits.softmax(1)


@dataclass
class Step:
    """One training step. `prepare` hooks fill in the last four fields, for the `losses` hooks to read.

    Attributes:
        progress: The share of training that is done, from 0 to 1. Formulas call it t.
        head: Turns features into logits.
        source: Labelled source images, if a component needs SOURCE.
        labelled: Labelled target images, if there are any.
        view_logits: The logits of two augmented views of the target batch, if a component needs VIEWS.
        pseudo_labels: A class for each target image, if the method trains on any. A noise loss takes these.
        pseudo_label_weight: The weight of the loss on them.
        source_weights: Each source image's weight in an adversarial loss. `target_weights` has the target's.
    """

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
    _forward_pass: Callable[[str], Batch] = field(repr=False)

    @cached_property
    def target(self) -> Batch:
        """All the target images."""
        return self._forward_pass("target")

    @cached_property
    def source(self) -> Batch:
        """All the source images."""
        return self._forward_pass("source")


@dataclass(frozen=True)
class Parts:
    """The model's trainable parts, for a component that edits gradients.

    Attributes:
        trunk: The backbone's parameters that are being tuned, if any.
        top: The layers after the backbone, which are its `neck` and its `head`.
    """

    trunk: Sequence[nn.Parameter]
    top: Top


class Component(nn.Module):
    """A method or a plug-in: it turns a step into named losses, which the loop adds up.

    A later component's loss replaces an earlier one of the same name. Keep per-image state in buffers, so that it is
    moved, saved and resumed. Parameters are trained at the neck's rate. The first line of a subclass's docstring is its
    summary in `acclimate methods` and in a run's report. `acclimate.extend` has an example, and the hooks in order.

    Attributes:
        name: What `--method` or `--with` takes, and the group of its options in `--set`.
        paper: The citation that `acclimate methods` shows.
        needs: What must be there: SOURCE or VIEWS from the loop, or a Capability that the method `provides`.
        provides: What this offers to others. Two components cannot provide the same thing.
        freezes_head: The head does not learn.
        averages_statistics: BatchNorm keeps the plain mean of the last epoch's batches, and not a moving average.
        source_options: Arguments of `train` that make the source model which this method does best from.
        table: The name of a CSV file in the run, for what `measure` returns.
        Options: A subclass of BaseOptions with this component's options.
    """

    name: ClassVar[str]
    paper: ClassVar[str] = ""
    needs: ClassVar[frozenset[str]] = frozenset()
    provides: ClassVar[frozenset[str]] = frozenset()
    freezes_head: ClassVar[bool] = False
    averages_statistics: ClassVar[bool] = False
    source_options: ClassVar[Mapping[str, Any]] = {}
    table: ClassVar[str] = ""

    Options: ClassVar[Any] = BaseOptions

    def __init__(self, options: Any, setup: Setup) -> None:
        """Create buffers and layers here, at the sizes in `setup`. `options` is an instance of `Options`."""
        super().__init__()
        self.options = options

    @classmethod
    def loop_settings(cls, options: Any) -> dict[str, Any]:
        """The loop's settings that this prefers to the defaults, such as `{"epochs": 10}`. The user's own win."""
        return {}

    @classmethod
    def preferred_tune(cls, paper: Paper | None) -> str:
        """How deep a method tunes when the user does not say: "head", "norm", "last" or "all"."""
        return "all" if paper else "head"

    @classmethod
    def paper_settings(cls, options: Any, paper: Paper) -> dict[str, Any]:
        """Settings for `--recipe paper`, by their full names. Those of a plug-in that is not in use are passed over."""
        return {}

    @classmethod
    def new_top(cls, options: Any, paper: Paper | None) -> dict[str, Any] | None:
        """The shape of a neck and head to train from scratch, in place of the model's own, as fields of `TopShape`.

        By default there is none, unless an adversarial method runs under `--recipe paper`.
        """
        if paper and Capability.SOURCE in cls.needs and Capability.DISCRIMINATOR in cls.provides:
            return {"neck": 256, "relu": True, "head": "linear"}
        return None

    def prepare_top(self, top: Top) -> bool:
        """Change the neck and head for training. Returns whether that changed their outputs."""
        return False

    def finish_top(self, top: Top) -> None:
        """Undo whatever `prepare_top` did for training alone, before the model is scored or kept."""

    def measure(self, batch: Batch) -> dict[str, Tensor]:
        """The columns of `table`, for all the images of one domain. Called after training, without gradients."""
        return {}

    def refresh(self, epoch: Epoch) -> None:
        """Update what needs all the images, such as pseudo-labels. Called before each epoch, without gradients."""

    def prepare(self, step: Step) -> None:
        """Called for every component before any `losses`, to label or weight the step's images."""

    def losses(self, step: Step) -> dict[str, Tensor]:
        """This step's losses, each a scalar with its weight applied. The run's history keeps them by name."""
        return {}

    def edit_gradients(self, parts: Parts) -> None:
        """Mask or scale the gradients in place. Called between the backward pass and the update."""
