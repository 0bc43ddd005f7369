"""How many false detections go, and how many true ones stay, after 48 answers on the labelling page.

Usage: python benchmarks/false_boxes.py BCCD [--overlap 0.3] [--seeds 3] [--answers 48]

BCCD has Pascal VOC's `Annotations` and `JPEGImages`. The first third of its frames train a model. The rest are darkened
to half, and get a false box for every two true ones. Each seed deals those into frames to adapt to and frames to score.

A false box has the class and the size of a random true one. It lies anywhere that its IoU with every labelled box is
under `--overlap`. At 0.3 it mostly holds parts of cells. The detector's confidences are random, and give nothing away.
It takes about four minutes on one core, or one once the features are cached.
"""

import argparse
import csv
import tempfile
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, ImageEnhance

import acclimate
from acclimate._data.labels.labelled import UNKNOWN
from acclimate._data.places import Box, Place
from acclimate._label.recording import Changes
from acclimate._label.session import Session
from acclimate._label.updating import update
from acclimate._progress import muted

BRIGHTNESS = 0.5
MOST_TRIES = 10_000
ONE_CLASS = "cell"


class Detection(NamedTuple):
    frame: str
    box: Box
    label: str
    confidence: float
    is_false: bool = False

    @property
    def truth(self) -> str:
        return UNKNOWN if self.is_false else self.label


def area(box: Box) -> float:
    return max(0, box.x2 - box.x1) * max(0, box.y2 - box.y1)


def overlap(first: Box, second: Box) -> float:
    shared = area(Box(*map(max, first[:2], second[:2]), *map(min, first[2:], second[2:])))
    return shared / (area(first) + area(second) - shared)


def misplaced(
    like: Box, frame: tuple[int, int], labelled: list[Box], most_overlap: float, generator: np.random.Generator
) -> Box | None:
    """A box of the same size, anywhere in the frame that it has little overlap with each labelled one."""
    size = like.x2 - like.x1, like.y2 - like.y1
    for _ in range(MOST_TRIES):
        box = Box.from_corner([*generator.integers(np.subtract(frame, size) + 1), *size])
        if all(overlap(box, other) < most_overlap for other in labelled):
            return box
    return None


def detections_of(bccd: Path, dark: Path, most_overlap: float) -> list[Detection]:
    """The labelled boxes, and the false ones. The darkened frames are written to `dark`."""
    generator = np.random.default_rng(0)
    true = []
    for file in sorted(bccd.glob("Annotations/*.xml")):
        for found in ElementTree.parse(file).iter("object"):
            box = Box.of(found.findtext(f"bndbox/{corner}") for corner in ("xmin", "ymin", "xmax", "ymax"))
            if area(box):
                true.append(Detection(f"{file.stem}.jpg", box, found.findtext("name"), generator.uniform(0.3, 1)))

    false = []
    dark.mkdir()
    for name in dict.fromkeys(found.frame for found in true):
        frame = Image.open(bccd / "JPEGImages" / name)
        ImageEnhance.Brightness(frame).enhance(BRIGHTNESS).save(dark / name, quality=90)
        labelled = [found.box for found in true if found.frame == name]
        for number in generator.integers(len(true), size=len(labelled) // 2):
            like = true[number]
            if box := misplaced(like.box, frame.size, labelled, most_overlap, generator):
                false.append(Detection(name, box, like.label, generator.uniform(0.3, 1), is_false=True))
    return true + false


def as_table(path: Path, frames: Path, detections: list[Detection]) -> Path:
    with path.open("w", newline="") as file:
        rows = ([frames / found.frame, *found.box, found.label, found.confidence] for found in detections)
        csv.writer(file).writerows([["path", *Box._fields, "label", "confidence"], *rows])
    return path


def answer_and_update(run: Path, detections: list[Detection], count: int) -> str:
    """Answer the page's questions truly, and update the run. Returns the name of the model that it then recommends."""
    truth = {(found.frame, found.box): found.truth for found in detections}
    session = Session(run)
    queue = [question["id"] for question in session.state()["teach"]["queue"]]
    for _ in range(count):
        place = Place.of(session.run.pictures.paths[queue[0]])
        change = {"image": queue[0], "label": truth[Path(place.file).name, place.box], "was": None}
        session.record(Changes.model_validate({"mode": "teach", "changes": [change]}))
        # The page shows the next question before the server has heard this answer.
        queue = list(dict.fromkeys([*queue[1:2], *(question["id"] for question in session.state()["teach"]["queue"])]))
    update(session.run, None, "auto")
    return acclimate.confirm(run).recommended


def of_one_class(detections: list[Detection]) -> list[Detection]:
    return [found._replace(label=ONE_CLASS) for found in detections]


def shares_of(result: acclimate.Evaluation) -> tuple[float, float]:
    return result.false_dropped, result.true_kept


def one_seed(work: Path, bccd: Path, detections: list[Detection], seed: int, answers: int) -> dict[str, list[float]]:
    """For each kind of model, the `shares_of` RUN/model, and then those of the recommended model."""
    dark = work / "dark"
    names = sorted({found.frame for found in detections})
    third = len(names) // 3
    names[third:] = np.random.default_rng(seed).permutation(names[third:])
    source, target, later = (
        [found for found in detections if found.frame in part] for part in np.array_split(names, 3)
    )
    labelled = as_table(work / "source.csv", bccd / "JPEGImages", [found for found in source if not found.is_false])
    cases = {
        "a trained model": (acclimate.train(labelled, seed=seed), target, later),
        "the detector's output": (None, target, later),
        "the same, with one class": (None, of_one_class(target), of_one_class(later)),
    }
    rows = {}
    for number, (title, (model, seen, unseen)) in enumerate(cases.items()):
        run = work / f"run-{seed}-{number}"
        table = as_table(work / f"target-{seed}-{number}.csv", dark, seen)
        acclimate.adapt(model or table, table, run, seed=seed)
        recommended = answer_and_update(run, seen, answers)
        truth = as_table(work / "truth.csv", dark, [found._replace(label=found.truth) for found in unseen])
        results = {name: acclimate.evaluate(run / name, truth) for name in {"model", recommended}}
        rows[title] = [share for name in ("model", recommended) for share in shares_of(results[name])]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("bccd", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--answers", type=int, default=48)
    parser.add_argument("--overlap", type=float, default=0.3)
    options = parser.parse_args()
    bccd = options.bccd.absolute()
    with tempfile.TemporaryDirectory() as folder, muted():
        detections = detections_of(bccd, Path(folder, "dark"), options.overlap)
        results = [one_seed(Path(folder), bccd, detections, seed, options.answers) for seed in range(options.seeds)]
    print(f"After {options.answers} answers, on later frames: the mean of {options.seeds} seeds, and their range")
    print("| MODEL | RUN/model: false dropped | true kept | recommended: false dropped | true kept |")
    print("|---|---|---|---|---|")
    for title in results[0]:
        columns = np.array([rows[title] for rows in results]).T
        cells = (f"{shares.mean():.1%} ({shares.min():.0%} to {shares.max():.0%})" for shares in columns)
        print(f"| {title} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
