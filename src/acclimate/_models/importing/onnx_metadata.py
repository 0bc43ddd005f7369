"""What an ONNX file's metadata says of its input and its classes, as each common exporter writes it."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from acclimate._errors import UsageError
from acclimate._models.importing.conventions import MINUS_ONE_TO_ONE, ZERO_TO_255, ZERO_TO_ONE
from acclimate._models.importing.settings import Statement
from acclimate._models.importing.statements import parsed, scaling_of, sides_of, statements_of

_NOMINAL_RANGES = {
    "nominalrange_0_255": ZERO_TO_255,
    "normalized_0_1": ZERO_TO_ONE,
    "normalized_1_1": MINUS_ONE_TO_ONE,
    "nominalrange_16_235": {"mean": (-16 / 219,), "std": (1 / 219,)},
}


def statements_in(metadata: Mapping[str, str], path: Path) -> Iterator[Statement]:
    """What the metadata states, in any exporter's keys. The weakest come first."""
    # ONNX's own keys, and their values, may be in any case.
    lowered = {key.lower(): str(value).lower() for key, value in metadata.items()}
    yield from _of_the_standard(lowered)
    if lowered.get("author") == "ultralytics":
        _refuse_other_task(path, lowered.get("task", "classify"))
        steps = {"crop_share": 1, "squash": False, "interpolation": "bilinear", "bgr": False}
        yield Statement("Ultralytics' rule for classifiers", ZERO_TO_ONE | steps)
    if custom_vision := _under("customvision.", lowered):
        yield _of_custom_vision(custom_vision, path)
    if openvino := _under("model_info ", metadata):
        yield _of_openvino(openvino, path)
    yield from statements_of("the file's metadata", metadata)


def _under(prefix: str, metadata: Mapping[str, str]) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}


def _refuse_other_task(path: Path, task: str) -> None:
    if "classif" not in task.lower():
        raise UsageError(
            f"{path} states that its task is {task!r}. acclimate adapts only classifiers, which give a whole picture "
            "one class. Export a classification model."
        )


def _of_the_standard(metadata: Mapping[str, str]) -> Iterator[Statement]:
    """What ONNX's own keys for images state."""
    layout = metadata.get("image.bitmappixelformat")
    span = metadata.get("image.nominalpixelrange", "")
    if layout or span:
        yield Statement("what Windows ML does with such a file", ZERO_TO_255 | {"crop_share": 1}, is_guess=True)
    if layout:
        yield Statement("the file's Image.BitmapPixelFormat", {"bgr": layout.startswith("bgr")})
    if span in _NOMINAL_RANGES:
        yield Statement("the file's Image.NominalPixelRange", _NOMINAL_RANGES[span])


def _of_custom_vision(metadata: Mapping[str, str], path: Path) -> Statement:
    """What Azure Custom Vision's keys state."""
    task = metadata.get("postprocess.method", "classification")
    steps = _under("preprocess.", metadata)
    _refuse_other_task(path, task)
    target = sides_of([parsed(steps.get("targetheight")), parsed(steps.get("targetwidth"))])
    crop = sides_of([parsed(steps.get("cropheight")), parsed(steps.get("cropwidth"))])
    settings: dict[str, Any] = {"size": crop or target, "resize": target} if target else {}
    if "resizemethod" in steps:
        settings["squash"] = steps["resizemethod"] == "stretch"
    scaling = scaling_of(steps.get("normalizemean"), steps.get("normalizestd"))
    # A mean of 0 and a deviation of 1 say only that nothing follows the nominal range.
    if scaling and (set(scaling["mean"]), set(scaling["std"])) != ({0}, {1}):
        settings |= scaling
    return Statement("Custom Vision's metadata", settings, is_multi_label="multilabel" in task)


def _of_openvino(metadata: Mapping[str, str], path: Path) -> Statement:
    """What the keys of Intel Geti and OpenVINO's training extensions state.

    Their order of colours is relative to the caller's, so it says nothing here.
    """
    _refuse_other_task(path, metadata.get("model_type", "classification"))
    mean = [parsed(word) for word in metadata.get("mean_values", "").split()]
    std = [parsed(word) for word in metadata.get("scale_values", "").split()]
    settings: dict[str, Any] = dict(scaling_of(mean, std))
    fit = metadata.get("resize_type")
    if fit in ("standard", "crop"):
        settings |= {"crop_share": 1, "squash": fit == "standard"}
    elif fit == "fit_to_window_letterbox":
        settings["pad"] = (parsed(metadata.get("pad_value", "0")),) * 3
    is_multi_label = metadata.get("multilabel", "").lower() == "true"
    return Statement("the file's model_info", settings, metadata.get("labels", "").split() or None, is_multi_label)
