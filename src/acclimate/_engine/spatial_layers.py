"""Finding the layers of any network whose outputs are laid out over the image, and where each of their cells lies.

This is our own heuristic, and it goes by shapes alone. A convolution or a pooling layer says what the grid is. A later
output is on that grid, or on a coarser one as in Swin, if its shape fits. Any further tokens, such as a class token and
registers, are taken to come first.
"""

import math
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

# A coarser grid says too little of where anything is, so an earlier layer is used.
_FEWEST_CELLS = 9
_MOST_OTHER_TOKENS = 9
_SLIDING = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)


class Axis(NamedTuple):
    """The rows or the columns of a grid. The first cell's centre and the step are shares of the input's side."""

    cells: int
    first: float
    step: float

    @classmethod
    def even(cls, cells: int) -> "Axis":
        return cls(cells, 0.5 / cells, 1 / cells)

    def merged(self, factor: int) -> "Axis":
        """The axis after so many neighbouring cells have become one."""
        return Axis(math.ceil(self.cells / factor), self.first + self.step * (factor - 1) / 2, self.step * factor)


class Grid(NamedTuple):
    rows: Axis
    columns: Axis

    @classmethod
    def even(cls, height: int, width: int) -> "Grid":
        return cls(Axis.even(height), Axis.even(width))

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.cells, self.columns.cells

    @property
    def cells(self) -> int:
        return math.prod(self.shape)

    def and_coarser(self) -> Iterator["Grid"]:
        """This grid, and each that cutting it into patches or halving it again and again would give."""
        height, width = self.shape
        for factor in range(1, min(self.shape) + 1):
            if height % factor == width % factor == 0 or factor.bit_count() == 1:
                yield Grid(self.rows.merged(factor), self.columns.merged(factor))


class _Layout(Enum):
    CHANNELS_FIRST = auto()
    CHANNELS_LAST = auto()
    TOKENS = auto()


@dataclass(frozen=True)
class SpatialLayer:
    """One layer's output for a single image."""

    output: Tensor
    grid: Grid
    layout: _Layout

    def by_cell(self, values: Tensor) -> Tensor:
        """The output, or a tensor of its shape, as cells x channels."""
        if self.layout is _Layout.CHANNELS_FIRST:
            return values[0].flatten(1).T
        return values.flatten(0, -2)[-self.grid.cells :]


@contextmanager
def spatial_layers(network: nn.Module, height: int, width: int) -> Iterator[list[SpatialLayer]]:
    """Yield a list that fills with the spatial layers, in order, as this thread runs the network on one image."""
    tracker = _Tracker(height, width)
    with ExitStack() as hooks:
        for module in network.modules():
            # A linear layer's output may be only an attention's keys or its values, where its input feeds both.
            if not isinstance(module, nn.Linear | torch.jit.ScriptModule):
                hooks.enter_context(module.register_forward_hook(tracker.note))
        yield tracker.layers


class _Tracker:
    """Follows the grid through one pass of a network."""

    def __init__(self, height: int, width: int) -> None:
        self.layers: list[SpatialLayer] = []
        self._grid = Grid.even(height, width)
        self._grids = {self._grid.shape: self._grid}
        self._thread = threading.get_ident()

    def note(self, module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        # A server's other threads may be predicting with the same network.
        if threading.get_ident() != self._thread:
            return
        if isinstance(output, tuple | list) and output:
            output = output[0]
        if not (isinstance(output, Tensor) and output.requires_grad):
            return
        # A convolution of a single cell, as in squeeze-and-excitation, leaves the grid as it is.
        if isinstance(module, _SLIDING) and arguments and math.prod(output.shape[2:]) > 1:
            self._follow(module, arguments[0].shape[-2:], output.shape[-2:])
        if layer := self._as_layer(output):
            self.layers.append(layer)

    def _follow(self, module: nn.Module, given: torch.Size, made: torch.Size) -> None:
        before = self._grids.get((given[0], given[1])) or Grid.even(*given)
        grid = Grid(_slid(module, before.rows, 0, made[0]), _slid(module, before.columns, 1, made[1]))
        self._grid = self._grids.setdefault(grid.shape, grid)

    def _as_layer(self, output: Tensor) -> SpatialLayer | None:
        is_map = output.ndim == 4 and len(output) == 1
        # A sequence may have its batch first or second. One with the cells last is a flattened map.
        is_sequence = output.ndim == 3 and 1 in output.shape[:2]
        for grid in self._grid.and_coarser():
            if grid.cells < _FEWEST_CELLS:
                break
            if is_map and grid == self._grid and output.shape[2:] == grid.shape:
                return SpatialLayer(output, grid, _Layout.CHANNELS_FIRST)
            if is_map and output.shape[1:3] == grid.shape:
                return SpatialLayer(output, grid, _Layout.CHANNELS_LAST)
            if is_sequence and 0 <= math.prod(output.shape[:2]) - grid.cells <= _MOST_OTHER_TOKENS:
                return SpatialLayer(output, grid, _Layout.TOKENS)
            if is_sequence and grid == self._grid and output.shape[2] == grid.cells:
                break
        return None


def _slid(module: nn.Module, axis: Axis, side: int, cells: int) -> Axis:
    """An axis after a convolution or a pooling layer. Padding moves the centres: a ResNet's by half of a cell."""

    def setting(name: str) -> Any:
        value = getattr(module, name, 1)
        return value[side] if isinstance(value, tuple | list) else value

    reach = (setting("kernel_size") - 1) * setting("dilation")
    stride = setting("stride")
    padding = setting("padding")
    if isinstance(padding, str) or cells != (axis.cells + 2 * padding - reach - 1) // stride + 1:
        # It pads by a rule of its own, which is taken to be alike at both ends.
        padding = ((cells - 1) * stride + reach + 1 - axis.cells) // 2
    return Axis(cells, axis.first + axis.step * (reach / 2 - padding), axis.step * stride)
