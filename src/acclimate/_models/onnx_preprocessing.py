"""A model's preprocessing as ONNX steps, which go before its network so that a server cannot get them wrong.

ONNX's own Resize lacks half of Pillow's filters. So each axis is resampled by a matrix that the graph works out from
the picture's size, by Pillow's formulas, and only for the pixels that the crop keeps.

Every step is in float64. That holds Pillow's whole-number sums exactly, and the tools that quantise a graph or convert
it to float16 leave it alone.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from acclimate._data.pixels.sources import least_shrunk_side
from acclimate._data.preprocessing import Preprocessing, input_shape, margin, resized_shape

IMAGES = "images"
PROBABILITIES = "probabilities"
NETWORK_INPUT = "preprocessed"
NETWORK_OUTPUT = "logits"
EMBEDDINGS = "embeddings"
_PREFIX = "acclimate.preprocessing/"
_LUMA = np.array([19595, 38470, 7471]) / 2**16
# Pillow rounds a filter's weights to this many parts.
_WEIGHT_PARTS = 2.0**22
# And a pixel's share of its block to this many.
_AREA_PARTS = 2.0**24


class _Steps:
    """Builds a list of ONNX nodes.

    `steps.Add(a, b)` appends that operator, and returns its output's name. A number becomes a constant.
    """

    def __init__(self, scope: str = "") -> None:
        self._prefix = _PREFIX + scope
        self.nodes: list[Any] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        from onnx import helper, numpy_helper

        def constant(value: Any) -> str:
            return self.Constant(value=numpy_helper.from_array(np.asarray(value)))

        def step(*inputs: Any, **attributes: Any) -> str:
            names = [given if isinstance(given, str) else constant(given) for given in inputs]
            output = f"{self._prefix}{len(self.nodes)}"
            self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
            return output

        return step

    def branch(self) -> Any:
        """The steps as a branch of an If, which gives the last one's pixels."""
        from onnx import TensorProto, helper

        pixels = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.DOUBLE, [None, 3, None, None])
        return helper.make_graph(self.nodes, self._prefix, [], [pixels])

    def cast(self, values: str, kind: type) -> str:
        from onnx import helper

        return self.Cast(values, to=helper.np_dtype_to_tensor_dtype(np.dtype(kind)))


def add_preprocessing(model: Any, preprocessing: Preprocessing) -> None:
    """Make a graph from NETWORK_INPUT to NETWORK_OUTPUT take N x H x W x 3 bytes, and give probabilities.

    Any later output stays as it is.
    """
    from onnx import TensorProto, helper

    steps = _Steps()
    graph = model.graph
    _prepare(steps, preprocessing)
    steps.nodes[-1].output[0] = NETWORK_INPUT
    softmax = helper.make_node("Softmax", [NETWORK_OUTPUT], [PROBABILITIES], f"{_PREFIX}softmax", axis=1)
    classes = graph.output[0].type.tensor_type.shape.dim[1].dim_value
    graph.value_info.extend([*graph.input, graph.output[0]])
    _replace(graph.node, [*steps.nodes, *graph.node, softmax])
    _replace(graph.input, [helper.make_tensor_value_info(IMAGES, TensorProto.UINT8, ["batch", "height", "width", 3])])
    graph.output[0].CopyFrom(helper.make_tensor_value_info(PROBABILITIES, TensorProto.FLOAT, ["batch", classes]))


def as_served(inputs: np.ndarray, preprocessing: Preprocessing) -> np.ndarray:
    """The pictures that a graph with these steps turns into these N x C x H x W inputs.

    They have the size that it resizes to, so that it only crops them. This needs nothing of the graph but its input,
    which outlasts any tool that rewrites it.
    """
    mean, std = _scaling(preprocessing)
    levels = ((inputs * std + mean) * 255).round().clip(0, 255).astype(np.uint8)
    colours = np.broadcast_to(levels, (len(levels), 3, *levels.shape[2:]))
    whole = math.floor if preprocessing.floor_crop else round
    borders = []
    for resized, kept in zip(resized_shape(preprocessing), input_shape(preprocessing), strict=True):
        before = whole((resized - kept) / 2)
        borders.append((before, resized - kept - before))
    pictures = np.pad(colours.transpose(0, 2, 3, 1), [(0, 0), *borders, (0, 0)])
    return pictures[..., ::-1] if preprocessing.bgr else pictures


def _scaling(preprocessing: Preprocessing) -> tuple[np.ndarray, np.ndarray]:
    return np.reshape(preprocessing.mean, (-1, 1, 1)), np.reshape(preprocessing.std, (-1, 1, 1))


def _replace(field: Any, items: list[Any]) -> None:
    """Replace the items of a repeated protobuf field. The new ones may include the old."""
    count = len(field)
    field.extend(items)
    del field[:count]


def _prepare(steps: _Steps, preprocessing: Preprocessing) -> None:
    """Add the steps from the pictures' bytes to the network's input: shrink, resize, crop, pad and normalise."""
    sides = [steps.cast(steps.Gather(steps.Shape(IMAGES), axis), np.float64) for axis in (1, 2)]
    pixels = steps.cast(steps.Transpose(IMAGES, perm=[0, 3, 1, 2]), np.float64)
    if preprocessing.interpolation != "nearest":
        pixels, sides = _shrunk(steps, pixels, sides, max(input_shape(preprocessing)) + 2 * margin(preprocessing))
    rows = _resampling(steps, preprocessing, sides, axis=0)
    columns = _resampling(steps, preprocessing, sides, axis=1)
    # Some versions of ONNX Runtime fuse a Transpose and a MatMul into an operator that they lack for float64.
    pixels = _as_levels(steps, steps.Einsum(pixels, columns, equation="nchw,vw->nchv"))
    pixels = _as_levels(steps, steps.MatMul(rows, pixels))
    if preprocessing.pad:
        # A row of a matrix adds up to 1 inside the picture, and to 0 in the padding.
        down = steps.Round(steps.ReduceSum(rows, [1]))
        across = steps.Round(steps.ReduceSum(columns, [1]))
        is_padding = steps.Sub(1.0, steps.Mul(down, steps.Transpose(across)))
        pixels = steps.Add(pixels, steps.Mul(is_padding, np.array(preprocessing.pad, np.float64).reshape(3, 1, 1)))
    if len(preprocessing.mean) == 1:
        pixels = _as_levels(steps, steps.ReduceSum(steps.Mul(pixels, _LUMA.reshape(3, 1, 1)), [1]))
    elif preprocessing.bgr:
        pixels = steps.Gather(pixels, [2, 1, 0], axis=1)
    mean, std = _scaling(preprocessing)
    steps.cast(steps.Div(steps.Sub(steps.Div(pixels, 255.0), mean), std), np.float32)


def _shrunk(steps: _Steps, pixels: str, sides: list[str], needed_side: int) -> tuple[str, list[str]]:
    """The pixels and their sides after `shrunk`, which averages the blocks of a large picture."""
    block = steps.Max(steps.Floor(steps.Div(steps.Min(*sides), least_shrunk_side(needed_side))), 1.0)
    counts = [steps.Floor(steps.Div(steps.Add(side, steps.Sub(block, 1.0)), block)) for side in sides]
    large = _Steps("large/")
    _block_means(large, pixels, sides, counts, block)
    small = _Steps("small/")
    small.Identity(pixels)
    return steps.If(steps.Greater(block, 1.0), then_branch=large.branch(), else_branch=small.branch()), counts


def _block_means(steps: _Steps, pixels: str, sides: list[str], counts: list[str], block: str) -> None:
    """Pillow's `reduce`, to `counts` blocks down and across. The last ones may be short."""

    def whole_numbers(*values: Any) -> str:
        return steps.cast(steps.Concat(*(steps.Unsqueeze(value, [0]) for value in values), axis=0), np.int64)

    lacking = [steps.Sub(steps.Mul(count, block), side) for count, side in zip(counts, sides, strict=True)]
    filled = steps.Pad(pixels, whole_numbers(*[0.0] * 6, *lacking))
    blocks = steps.Reshape(filled, whole_numbers(-1.0, 3.0, counts[0], block, counts[1], block))
    sums = steps.ReduceSum(steps.ReduceSum(blocks, [3], keepdims=0), [4], keepdims=0)
    heights, widths = (steps.Min(steps.Range(side, 0.0, steps.Sub(0.0, block)), block) for side in sides)
    areas = steps.Mul(steps.Unsqueeze(heights, [1]), widths)
    shares = steps.Div(steps.Floor(steps.Div(_AREA_PARTS, areas)), _AREA_PARTS)
    steps.Floor(steps.Mul(steps.Add(sums, steps.Floor(steps.Div(areas, 2.0))), shares))


def _as_levels(steps: _Steps, pixels: str) -> str:
    """Round to whole levels from 0 to 255, as Pillow does after each pass."""
    return steps.Min(steps.Max(steps.Floor(steps.Add(pixels, 0.5)), 0.0), 255.0)


def _resized_and_offset(steps: _Steps, preprocessing: Preprocessing, sides: list[str], axis: int) -> tuple[Any, str]:
    """The picture's length on one axis once it is resized, and how far into that the crop starts."""
    box = [float(side) for side in resized_shape(preprocessing)]
    kept = float(input_shape(preprocessing)[axis])
    centred = steps.Floor if preprocessing.floor_crop else steps.Round
    resized: Any = box[axis]
    if preprocessing.squash:
        return resized, centred(steps.Div(steps.Sub(resized, kept), 2.0))
    scaled = steps.Div(steps.Mul(box[1 - axis], sides[axis]), sides[1 - axis])
    if preprocessing.pad:
        resized = steps.Max(steps.Min(box[axis], steps.Round(scaled)), 1.0)
        padding = steps.Floor(steps.Div(steps.Sub(box[axis], resized), 2.0))
        return resized, steps.Sub(centred((box[axis] - kept) / 2), padding)
    whole = steps.Round if isinstance(preprocessing.resize, tuple) else steps.Floor
    resized = steps.Max(box[axis], whole(scaled))
    return resized, centred(steps.Div(steps.Sub(resized, kept), 2.0))


def _resampling(steps: _Steps, preprocessing: Preprocessing, sides: list[str], axis: int) -> str:
    """A matrix from one axis of the picture to that of the input, which resizes it and crops its middle."""
    resized, offset = _resized_and_offset(steps, preprocessing, sides, axis)
    wanted = steps.Add(offset, np.arange(input_shape(preprocessing)[axis], dtype=np.float64)[:, None])
    places = steps.Min(steps.Max(wanted, 0.0), steps.Sub(resized, 1.0))
    weights = _weights(steps, preprocessing.interpolation, sides[axis], resized, places)
    is_inside = steps.Less(steps.Abs(steps.Sub(places, wanted)), 0.5)
    return _where(steps, is_inside, weights)


def _weights(steps: _Steps, interpolation: str, side: str, resized: Any, places: str) -> str:
    """How much each of the `side` pixels counts at each of these places of the resized picture."""
    scale = steps.Div(side, resized)
    given = steps.Range(0.0, side, 1.0)
    if interpolation == "nearest":
        # Pillow adds its steps up one by one, and that sum's rounding decides a centre between two pixels.
        centres = steps.CumSum(steps.Mul(steps.Min(steps.Range(0.5, resized, 1.0), 1.0), scale), 0)
        nearest = steps.Floor(steps.Gather(centres, steps.cast(places, np.int64)))
        return steps.cast(steps.Equal(steps.cast(nearest, np.int64), steps.cast(given, np.int64)), np.float64)
    centres = steps.Mul(steps.Add(places, 0.5), scale)
    # A filter widens as a picture shrinks, so that every pixel counts.
    width = steps.Max(scale, 1.0)
    distances = steps.Mul(steps.Add(steps.Sub(given, centres), 0.5), steps.Reciprocal(width))
    weights = _filter(steps, interpolation, distances)
    if interpolation == "box":
        # Only a box has weight at its edges, where a pixel counts as Pillow's rounding of them has it.
        first = steps.Floor(steps.Add(steps.Add(centres, steps.Mul(width, -0.5)), 0.5))
        end = steps.Floor(steps.Add(steps.Add(centres, steps.Mul(width, 0.5)), 0.5))
        weights = _where(steps, steps.And(steps.GreaterOrEqual(given, first), steps.Less(given, end)), weights)
    shares = steps.Div(weights, steps.ReduceSum(weights, [1]))
    return steps.Div(steps.Round(steps.Mul(shares, _WEIGHT_PARTS)), _WEIGHT_PARTS)


def _where(steps: _Steps, condition: str, weights: Any) -> str:
    """The weights where the condition holds, and zero elsewhere."""
    return steps.Mul(steps.cast(condition, np.float64), weights)


def _filter(steps: _Steps, name: str, distances: str) -> str:
    """The weight that one of Pillow's filters gives at these distances."""
    where = partial(_where, steps)

    def sinc(values: str) -> str:
        angles = steps.Mul(steps.Max(values, 1e-12), math.pi)
        return steps.Div(steps.Sin(angles), angles)

    def polynomial(*factors: float) -> Any:
        """By Horner's rule, with the highest power's factor first."""
        value: Any = factors[0]
        for factor in factors[1:]:
            value = steps.Add(steps.Mul(value, far), factor)
        return value

    if name == "box":
        return where(steps.And(steps.Greater(distances, -0.5), steps.LessOrEqual(distances, 0.5)), 1.0)
    far = steps.Abs(distances)
    if name == "bilinear":
        return steps.Max(steps.Sub(1.0, far), 0.0)
    if name == "bicubic":
        outer = where(steps.And(steps.GreaterOrEqual(far, 1.0), steps.Less(far, 2.0)), polynomial(-0.5, 2.5, -4.0, 2.0))
        return steps.Add(where(steps.Less(far, 1.0), polynomial(1.5, -2.5, 0.0, 1.0)), outer)
    if name == "lanczos":
        return where(steps.Less(far, 3.0), steps.Mul(sinc(far), sinc(steps.Div(far, 3.0))))
    # The last of the filters is Hamming's.
    cosine = steps.Sin(steps.Mul(steps.Add(far, 0.5), math.pi))
    return where(steps.Less(far, 1.0), steps.Mul(sinc(far), steps.Add(steps.Mul(cosine, 0.46), 0.54)))
