"""How often the peak of a heat map lies in a white blood cell's true box, beside the centre and a random map.

Usage: python benchmarks/heat_maps.py BCCD [--kinds LABELLED]

BCCD has the folders JPEGImages and Annotations. Every third frame trains a model to tell crops with a white cell from
crops without one. The other frames are scored. LABELLED has a folder for each kind of white cell, for a second model.

Each model is a head on a ResNet-18, and then on DINOv2-small. A scored crop holds its cell at a random place, mostly
near an edge, which is drawn at seeds 0, 1 and 2. It takes about three minutes on one core.
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image

import acclimate

BACKBONES = ("timm/resnet18.a1_in1k", "facebook/dinov2-small")
SEEDS = (0, 1, 2)
# A scored crop is a square of so many times the cell's longer side, if the frame has room.
WIDTH_IN_CELLS = 2.5
# Both shapes of the Beta distribution that places the cell in it. Under 1, the cell is mostly near an edge.
UNEVENNESS = 0.25
TRAINING_CROPS_OF_A_FRAME = 3
TRAINING_SIDES = (160, 280)
IMAGES_OF_A_KIND = 25


class Box(NamedTuple):
    left: int
    top: int
    right: int
    bottom: int

    def holds(self, x: float, y: float) -> bool:
        return self.left <= x < self.right and self.top <= y < self.bottom

    def touches(self, other: "Box") -> bool:
        is_beside = self.right <= other.left or other.right <= self.left
        return not (is_beside or self.bottom <= other.top or other.bottom <= self.top)


class Frame(NamedTuple):
    picture: Image.Image
    cell: Box


def frames_in(root: Path) -> Iterator[Frame]:
    """The frames that have exactly one white cell."""
    for file in sorted((root / "Annotations").glob("*.xml")):
        cells = [found for found in ElementTree.parse(file).iter("object") if found.findtext("name") == "WBC"]
        if len(cells) == 1:
            box = Box(*(int(cells[0].findtext(f"bndbox/{edge}")) for edge in ("xmin", "ymin", "xmax", "ymax")))
            yield Frame(Image.open(root / "JPEGImages" / f"{file.stem}.jpg").convert("RGB"), box)


def training_crops(frames: list[Frame]) -> list[tuple[Image.Image, str]]:
    """Random squares that hold the cell's middle, and as many that miss the cell altogether."""
    generator = np.random.default_rng(0)
    crops = []
    for picture, cell in frames:
        squares = []
        for side in generator.integers(*TRAINING_SIDES, 200):
            left, top = (generator.integers(length - side) for length in picture.size)
            squares.append(Box(left, top, left + side, top + side))
        middle = (cell.left + cell.right) / 2, (cell.top + cell.bottom) / 2
        with_cell = [square for square in squares if square.holds(*middle)]
        without = [square for square in squares if not square.touches(cell)]
        for label, chosen in (("white cell", with_cell), ("none", without)):
            crops += [(picture.crop(square), label) for square in chosen[:TRAINING_CROPS_OF_A_FRAME]]
    return crops


def with_margins(frame: Frame, generator: np.random.Generator) -> Frame:
    """A square that holds the whole cell, with wide and uneven margins."""
    picture, cell = frame
    side = min(*picture.size, round(WIDTH_IN_CELLS * max(cell.right - cell.left, cell.bottom - cell.top)))

    def start(low: int, high: int, length: int) -> int:
        first = max(0, high - side)
        last = min(low, length - side)
        return round(first + (last - first) * generator.beta(UNEVENNESS, UNEVENNESS))

    left = start(cell.left, cell.right, picture.width)
    top = start(cell.top, cell.bottom, picture.height)
    moved = Box(cell.left - left, cell.top - top, cell.right - left, cell.bottom - top)
    return Frame(picture.crop((left, top, left + side, top + side)), moved)


def kinds_in(root: Path) -> list[tuple[Image.Image, str]]:
    folders = sorted(folder for folder in root.iterdir() if folder.is_dir())
    files = [file for folder in folders for file in sorted(folder.iterdir())[:IMAGES_OF_A_KIND]]
    return [(Image.open(file).convert("RGB"), file.parent.name) for file in files]


def hits(peaks: list[tuple[float, float]], crops: list[Frame]) -> str:
    """The percentage of the peaks that lie in their cells, for each seed and over all."""
    inside = [cell.holds(x * crop.width, y * crop.height) for (x, y), (crop, cell) in zip(peaks, crops, strict=True)]
    by_seed = 100 * np.reshape(inside, (len(SEEDS), -1)).mean(1)
    return f"{by_seed.mean():.0f}% (by seed: {', '.join(f'{share:.0f}' for share in by_seed)})"


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("bccd", type=Path)
    parser.add_argument("--kinds", type=Path)
    arguments = parser.parse_args()

    frames = list(frames_in(arguments.bccd))
    scored = [frame for number, frame in enumerate(frames) if number % 3]
    generators = [np.random.default_rng(seed) for seed in SEEDS]
    crops = [with_margins(frame, generator) for generator in generators for frame in scored]
    print(f"{len(scored)} cells, {len(crops)} crops")
    print(f"the centre: {hits([(0.5, 0.5)] * len(crops), crops)}")
    # The peak of a random map is anywhere, so it hits a box as often as the box is large.
    areas = [(cell.right - cell.left) * (cell.bottom - cell.top) / crop.width**2 for crop, cell in crops]
    print(f"a random map: {np.mean(areas):.0%}")

    tasks = {"white cell or none": training_crops(frames[::3])}
    if arguments.kinds:
        tasks["kinds of white cell"] = kinds_in(arguments.kinds)
    for task, labelled in tasks.items():
        for backbone in BACKBONES:
            model = acclimate.train(labelled, backbone=backbone, profile=False)
            with tempfile.TemporaryDirectory() as folder:
                explained = acclimate.explain(model, [crop for crop, _ in crops], folder)
            said = [explanation.models["model"] for explanation in explained]
            answers = dict(Counter(prediction.label for prediction in said))
            peaks = [prediction.peak for prediction in said]
            print(f"{task}, {backbone}: {hits(peaks, crops)}; it answers {answers}", flush=True)


if __name__ == "__main__":
    main()
