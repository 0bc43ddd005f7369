"""An imported model's settings, each with the place that it came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from pydantic import ValidationError

from acclimate._data.names import natural_key
from acclimate._data.preprocessing import Preprocessing, at_size, input_shape
from acclimate._errors import UsageError, listing
from acclimate._models.class_list import checked_classes
from acclimate._models.processors import as_size
from acclimate._progress import say

if TYPE_CHECKING:
    from acclimate._models.classifier import Classifier

SETTINGS = ("size", "resize", "squash", "pad", "interpolation", "mean", "std", "bgr")
# Names for `--arch-option` that are not the constructor's. Setting one to false overrules a refusal.
MULTI_LABEL = "multi_label"
STRICT = "strict"
CHECK_ORDER = "check_order"


@dataclass(frozen=True)
class Statement:
    """What one place says of a model.

    Attributes:
        settings: Fields of a `Preprocessing`. A "crop_share", of the resized picture's side, may stand for `resize`.
    """

    origin: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    classes: Sequence[str] | None = None
    is_multi_label: bool = False
    is_guess: bool = False


@dataclass(frozen=True)
class Hints:
    """What the user says. `options` are for the architecture's constructor."""

    flags: Statement = field(default_factory=lambda: Statement("given"))
    classes: list[str] | None = None
    ema: bool | None = None
    activation: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    # False where the user has said that a model which looks multi-label is not.
    multi_label: bool | None = None
    # False where the user has said that weights which go unused are not needed.
    strict: bool | None = None
    # False where the user has said that their order of the classes is right, whatever speaks against it.
    check_order: bool | None = None


@dataclass(frozen=True)
class Settled:
    """A preprocessing, and the statement that each of its settings was taken from."""

    preprocessing: Preprocessing
    sources: Mapping[str, Statement]

    @classmethod
    def of(cls, preprocessing: Preprocessing, origin: str, is_guess: bool) -> Self:
        """A preprocessing whose settings all come from one place."""
        return cls(preprocessing, dict.fromkeys(SETTINGS, Statement(origin, is_guess=is_guess)))

    def with_stated(self, statements: Sequence[Statement], flags: Statement) -> "Settled":
        """Apply the statements. Each overrules those before it, and the flags overrule them all."""
        settled = self
        for statement in statements:
            try:
                settled = settled.overruled_by(statement)
            except UsageError as error:
                say(f"Warning: passing over the settings in {statement.origin}. {error}")
        return settled.overruled_by(flags)

    def overruled_by(self, statement: Statement) -> "Settled":
        """Apply one statement. Raises UsageError if the result cannot be used."""
        own = self.preprocessing
        values = dict(statement.settings)
        channels = len(own.mean)
        for name in {"mean", "std"} & values.keys():
            # One value stands for all the channels.
            if len(values[name]) == 1:
                values[name] = [*values[name]] * channels
            if len(values[name]) != channels:
                wanted = "one value, since the model takes grey pictures" if channels == 1 else "one value or three"
                raise UsageError(f"The {name} has {len(values[name])} values, and it needs {wanted}.")
        # A picture is cropped, squashed or padded, and a padded one loses no border unless that is stated too.
        if values.get("pad") is not None:
            values = {"squash": False, "resize": None} | values
        elif "squash" in values:
            values["pad"] = None
        if "size" in values:
            sized = _checked({"size": values["size"]})
            if input_shape(sized) != input_shape(own):
                own = at_size(own, values["size"])
        if share := values.pop("crop_share", None):
            height, width = input_shape(own)
            values["resize"] = as_size(int(height / min(share, 1)), int(width / min(share, 1)))
        return Settled(_checked(dict(own) | values), {**self.sources, **dict.fromkeys(values, statement)})


@dataclass(frozen=True)
class Imported:
    """An importer's result: the classifier, and where each setting of its preprocessing came from."""

    classifier: "Classifier"
    sources: Mapping[str, Statement]


def _checked(values: Mapping[str, Any]) -> Preprocessing:
    try:
        return Preprocessing.model_validate(values)
    except ValidationError as error:
        problem = error.errors()[0]
        why = problem["msg"].removeprefix("Value error, ")
        if not problem["loc"]:
            raise UsageError(f"The preprocessing cannot be used: {why}.") from None
        raise UsageError(f"preprocessing.{problem['loc'][0]} cannot be {problem['input']!r}. {why}.") from None


def chosen_classes(given: list[str] | None, statements: Sequence[Statement]) -> list[str] | None:
    """The user's classes, or else the last that are stated."""
    stated = [statement.classes for statement in statements if statement.classes]
    if not stated:
        _doubt_numbered(given or [])
        return given
    return checked_classes(stated[-1]) if given is None else given


def _doubt_numbered(classes: list[str]) -> None:
    """Warn of classes in the order of their numbers, since torchvision and Keras sort class folders as text."""
    if classes != sorted(classes) and classes == sorted(classes, key=natural_key):
        say(
            "Warning: the classes are listed in the order of their numbers. If the model was trained on a folder for "
            f"each class, its outputs are probably in the order of text: {listing(sorted(classes), 6)}. If so, list "
            "them in that order. --check LABELLED shows which is right."
        )


def refuse_multi_label(origin: object, evidence: str, hints: Hints) -> None:
    """Raise UsageError for a model that seems to be multi-label, unless the user has said that it is not."""
    if hints.multi_label is not False:
        raise UsageError(
            f"{origin} is a multi-label model, going by {evidence}: it scores each class apart, so that an image may "
            "have several. acclimate adapts only classifiers that give an image one class.\n"
            f"If each image does have just one, run `acclimate import` on it with --arch-option {MULTI_LABEL}=false."
        )


def refuse_stated_multi_label(origin: object, statements: Sequence[Statement], hints: Hints) -> None:
    for statement in statements:
        if statement.is_multi_label:
            refuse_multi_label(origin, statement.origin, hints)
