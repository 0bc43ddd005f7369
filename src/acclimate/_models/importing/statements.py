"""Settings under the names that training scripts and exporters commonly give them, in a file or beside it."""

import ast
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

from acclimate._data.limits import MAX_SETTINGS_BYTES
from acclimate._data.preprocessing import Interpolation
from acclimate._data.torch_types import is_tensor
from acclimate._errors import first_line
from acclimate._models.importing.settings import Statement
from acclimate._models.processors import as_size, processor_settings, saved_preprocessing
from acclimate._progress import say

# Where there are several, the most exact name comes first.
_SIZES = ("val_crop_size", "crop_size", "img_size", "image_size", "imgsz", "im_size", "input_size", "input_shape")
_RESIZES = ("val_resize_size", "resize_size", "resize")
_CROP_SHARES = ("crop_pct", "eval_crop_ratio", "crop_fraction")
_SCALINGS = [(f"{start}mean", f"{start}std") for start in ("", "image_", "img_", "pixel_", "norm_", "normalize_")]
_CLASSES = (
    *("class_to_idx", "idx_to_class", "id2label", "class_names", "label_names", "classes", "names", "labels"),
    "label2id",
)
_BY_NAME = ("class_to_idx", "label2id")
_TASKS = ("problem_type", "task", "task_type")
# A number outside these is the width of a layer, or a switch, and not the side of a picture.
_SIDES = range(8, 2000)


def statements_of(origin: str, table: Mapping[Any, Any]) -> list[Statement]:
    """What a table of settings states of the classes and the preprocessing.

    The weakest come first. A value that does not look like its setting is of something else, and is passed over.
    """
    table = {str(key).lower(): value for key, value in table.items()}

    def first(names: tuple[str, ...], read: Callable[[Any], Any]) -> Any:
        return next(filter(None, (read(parsed(table.get(name))) for name in names)), None)

    interpolation = str(table.get("interpolation")).lower()
    settings = {
        "size": first(_SIZES, sides_of),
        "resize": first(_RESIZES, sides_of),
        "crop_share": first(_CROP_SHARES, _crop_share_of),
        "squash": {"squash": True, "center": False}.get(str(table.get("crop_mode"))),
        "interpolation": interpolation if interpolation in get_args(Interpolation) else None,
    }
    scalings = (scaling_of(table.get(mean), table.get(std)) for mean, std in _SCALINGS)
    settings |= next(filter(None, scalings), {})
    if table.get("crop_mode") == "border" and len(settings.get("mean", ())) == 3:
        settings["pad"] = tuple(round(255 * level) for level in settings["mean"])
    stated = {name: value for name, value in settings.items() if value is not None}
    return [*classes_in(origin, table), Statement(origin, stated, is_multi_label=_is_multi_label(table))]


def _crop_share_of(value: Any) -> float | None:
    return value if isinstance(value, int | float) and 0.5 <= value <= 2 else None


def _is_multi_label(table: Mapping[str, Any]) -> bool:
    task = "".join(str(table.get(name)) for name in _TASKS).lower().replace("_", "").replace("-", "")
    return "multilabel" in task or any(parsed(table.get(key)) is True for key in ("multilabel", "multi_label"))


def classes_in(origin: str, table: Mapping[str, Any]) -> list[Statement]:
    """Each list of classes in a table. The weakest come first."""
    lists = {key: _classes_of(parsed(table.get(key)), key in _BY_NAME) for key in reversed(_CLASSES)}
    return [Statement(f"`{key}` in {origin}", classes=names) for key, names in lists.items() if names]


def parsed(value: Any) -> Any:
    """The value that a piece of metadata stands for. Text may hold JSON or a Python literal."""
    if is_tensor(value):
        return value.flatten().tolist() if value.numel() <= 4 else None
    if not isinstance(value, str):
        return value
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError):
            return parse(value)
    return value


def sides_of(value: Any) -> int | tuple[int, int] | None:
    """An image size, from a side, a height and a width, or a shape that also has the channels and the batch."""
    numbers = _as_list(value)
    sides = [number for number in numbers if isinstance(number, int) and number in _SIDES]
    if len(sides) not in (1, 2) or len(numbers) > 4:
        return None
    return as_size(sides[0], sides[-1])


def scaling_of(mean: Any, std: Any) -> dict[str, list[float]]:
    """The mean and deviation for pixels in 0..1. None of those is over 1, so larger ones were for 0..255."""
    mean = _as_list(parsed(mean))
    std = _as_list(parsed(std))
    if not all(isinstance(number, int | float) for number in (*mean, *std)) or {len(mean), len(std)} - {1, 3}:
        return {}
    white = 255 if max(*mean, *std) > 1 else 1
    return {"mean": [number / white for number in mean], "std": [number / white for number in std]}


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _classes_of(value: Any, is_by_name: bool) -> list[str] | None:
    """The class names in a list or a map.

    A map may go either way. Where its names are numbers too, it is taken to go the way that its title says.
    """
    if isinstance(value, Mapping):
        by_index = _in_order(value.keys(), value.values())
        by_name = _in_order(value.values(), value.keys())
        return (by_name or by_index) if is_by_name else (by_index or by_name)
    return _in_order(range(len(value)), value) if isinstance(value, list | tuple) else None


def _in_order(indices: Collection[Any], names: Collection[Any]) -> list[str] | None:
    """The names by index. None unless the indices count from 0, and the names are two or more different texts."""
    found = dict(zip(map(str, indices), names, strict=True))
    ordered: list[Any] = [found.get(str(index)) for index in range(len(names))]
    are_texts = all(isinstance(name, str) for name in ordered)
    return ordered if are_texts and len(set(ordered)) == len(ordered) > 1 else None


def table_in(file: Path) -> dict[str, Any]:
    """The JSON object in a file. It is empty for a file that is missing or holds anything else."""
    with suppress(OSError, ValueError, RecursionError):
        if file.stat().st_size > MAX_SETTINGS_BYTES:
            say(f"Warning: {file} is not read, since it is past the limit of {MAX_SETTINGS_BYTES // 2**20} MiB.")
        elif isinstance(content := json.loads(file.read_bytes()), dict):
            return content
    return {}


def folder_of(path: Path) -> Path:
    """The folder of a model's other files. The hub keeps its ONNX files in a subfolder."""
    return path.parent.parent if path.parent.name == "onnx" else path.parent


def statements_beside(path: Path) -> Iterator[Statement]:
    """What is stated in the files that timm, transformers and its ONNX exporter save with a model's weights."""
    folder = folder_of(path)
    config = table_in(folder / "config.json")
    of_timm = config.get("pretrained_cfg")
    if isinstance(of_timm, dict):
        yield from statements_of("config.json beside it", config | of_timm)
        return
    if "model_type" in config:
        yield from statements_of("config.json beside it", config)
    try:
        if settings := processor_settings(str(folder)):
            yield Statement("the image processor beside it", dict(saved_preprocessing(str(folder), settings, True)))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        say(f"Warning: passing over the image processor beside {path}, which cannot be followed: {first_line(error)}")
