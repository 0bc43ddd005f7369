"""Whether `drift` names the right change and the right camera fault, and names none in unchanged batches.

Usage: python benchmarks/appearance.py DATA/field [--seeds 0 1 2]

DATA/field is laid out as SET/DOMAIN/CLASS. It needs only pixels, and runs no network.
For each domain and seed, half of 400 images are the site's, and every batch is of the others.
A change's strength is random. Each field is scored with the number of standard errors that is best on the others.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

from acclimate._analysis.appearance_shift import STANDARD_ERRORS, appearance_shift
from acclimate._analysis.camera_faults import faulty_frames
from acclimate._bench.image_sets import Reader
from acclimate._bench.tables import markdown_table
from acclimate._frozen.frames import frames_from, measured
from acclimate._progress import muted
from acclimate._result import Aspect, CameraFault

IMAGES = 400
BATCH = 50
SMALL_BATCH = 20
STANDARD_ERRORS_TRIED = (2.0, STANDARD_ERRORS, 4.0)
# The channels that a tint raises and lowers.
TINTS = np.array([[1, 0, -1], [-1, 0, 1], [0, 1, 0], [0, -1, 0], [1, 0, 0], [0, 0, 1]])
CHANGES = {
    "darkened": Aspect.BRIGHTNESS,
    "blurred": Aspect.SHARPNESS,
    "tinted": Aspect.COLOUR,
    "darkened by a gamma": Aspect.BRIGHTNESS,
    "lower in contrast": Aspect.CONTRAST,
    "halved in size": Aspect.SIZE,
}
# These are tried on batches of both sizes.
MAIN_CHANGES = ("darkened", "blurred", "tinted")


@dataclass(frozen=True)
class Outcome:
    """What was said of one batch. `named` has the changes for each number of standard errors."""

    field: str
    kind: str
    truth: Aspect | CameraFault | None
    named: dict[float, list[Aspect]]
    fault: CameraFault | None

    def said(self, standard_errors: float) -> list[Aspect | CameraFault]:
        return [self.fault] if self.fault else [*self.named[standard_errors]]

    def is_exact(self, standard_errors: float) -> bool:
        return self.said(standard_errors) == ([self.truth] if self.truth else [])


def through_curves(picture: Image.Image, gains: np.ndarray, gamma: float = 1) -> Image.Image:
    levels = 255 * np.outer(gains, np.linspace(0, 1, 256) ** gamma)
    return picture.point(levels.round().clip(0, 255).astype(int).ravel().tolist())


def changed(picture: Image.Image, kind: str, strength: float, tint: np.ndarray) -> Image.Image:
    """A copy with one change, whose `strength` runs from 0 to 1."""

    def between(mild: float, strong: float) -> float:
        return mild + strength * (strong - mild)

    match kind:
        case "darkened":
            return through_curves(picture, np.full(3, between(0.7, 0.4)))
        case "blurred":
            return picture.filter(ImageFilter.GaussianBlur(between(1, 3)))
        case "tinted":
            return through_curves(picture, 1 + between(0.15, 0.3) * tint)
        case "darkened by a gamma":
            return through_curves(picture, np.ones(3), gamma=between(1.6, 2.4))
        case "lower in contrast":
            return ImageEnhance.Contrast(picture).enhance(between(0.6, 0.3))
        case _:
            return picture.reduce(2)


def broken(picture: Image.Image, fault: CameraFault, generator: np.random.Generator) -> Iterator[Image.Image]:
    """The frames of a broken camera, each with sensor noise and a timestamp."""
    pixels = np.asarray(picture)
    if fault is not CameraFault.FROZEN:
        pixels = np.full_like(pixels, 4 if fault is CameraFault.BLACK else generator.integers(60, 250))
    for number in range(SMALL_BATCH):
        noisy = pixels + 3 * generator.standard_normal(pixels.shape, dtype=np.float32)
        frame = Image.fromarray(noisy.clip(0, 255).round().astype(np.uint8))
        ImageDraw.Draw(frame).text((1, 0), f"{7 * number:03}:12:30", "white", font_size=frame.height // 10)
        yield frame


def unchanged_batches(
    rest: np.ndarray, labels: np.ndarray, generator: np.random.Generator
) -> Iterator[tuple[str, np.ndarray]]:
    """The rows of batches of the images that the site never saw."""
    for count in (10, SMALL_BATCH, BATCH):
        yield f"unchanged, {count} images", generator.permutation(rest)[:count]
    yield "unchanged, all the other images", rest
    yield "unchanged, with five bursts of 20", np.append(rest[:BATCH], np.repeat(rest[:5], 19))
    for label in np.unique(labels):
        own = rest[labels[rest] == label][:45]
        if len(own) >= 18:
            yield "unchanged, 90% of one class", np.append(own, rest[labels[rest] != label][: len(own) // 9])


def outcomes_at(domain: Path, number: int, seeds: Sequence[int]) -> Iterator[Outcome]:
    with muted():
        data = Reader(max_images=IMAGES)(domain)
    pictures = [data.images.picture(index) for index in range(len(data))]
    rows = np.stack([measured(picture) for picture in pictures])
    for seed in seeds:
        generator = np.random.default_rng([seed, number])
        own, rest = np.array_split(generator.permutation(len(data)), 2)
        site = frames_from(rows[own], [b""] * len(own)).to_remember()
        strength = generator.random()
        tint = TINTS[generator.integers(len(TINTS))]

        batches = [(kind, None, rows[batch]) for kind, batch in unchanged_batches(rest, data.labels, generator)]
        for kind, aspect in CHANGES.items():
            counts = (BATCH, SMALL_BATCH) if kind in MAIN_CHANGES else (SMALL_BATCH,)
            copies = np.stack([measured(changed(pictures[row], kind, strength, tint)) for row in rest[: counts[0]]])
            batches += [(f"{kind}, {count} images", aspect, copies[:count]) for count in counts]
        for fault in CameraFault:
            taken = broken(pictures[rest[0]], fault, generator)
            batches.append((f"{fault}, {SMALL_BATCH} frames", fault, np.stack([measured(frame) for frame in taken])))

        for kind, truth, batch in batches:
            frames = frames_from(batch, [b""] * len(batch))
            faulty = faulty_frames(frames, [site])
            sound = frames.appearance.subset(faulty.sound_rows)
            shifts = {errors: appearance_shift("", site, sound, errors) for errors in STANDARD_ERRORS_TRIED}
            named = {
                errors: [change.aspect for change in shift.changes] if shift else [] for errors, shift in shifts.items()
            }
            yield Outcome(domain.parent.name, kind, truth, named, faulty.camera_fault)


def best_without(field: str, outcomes: Sequence[Outcome]) -> float:
    """The number of standard errors with the fewest mistakes on the other fields.

    A false alarm counts double, as it does in the aims of 90% right and 95% quiet.
    """
    others = [outcome for outcome in outcomes if outcome.field != field]
    quiet = [outcome for outcome in others if outcome.truth is None]
    moved = [outcome for outcome in others if isinstance(outcome.truth, Aspect)]

    def score(errors: float) -> float:
        return 2 * np.mean([o.is_exact(errors) for o in quiet]) + np.mean([o.truth in o.said(errors) for o in moved])

    return max(STANDARD_ERRORS_TRIED, key=score)


def table(outcomes: Sequence[Outcome], chosen: dict[str, float]) -> str:
    marks = defaultdict(list)
    for outcome in outcomes:
        errors = chosen[outcome.field]
        is_exact = outcome.is_exact(errors)
        marks[outcome.kind].append((is_exact or outcome.truth in outcome.said(errors), is_exact, bool(outcome.fault)))
    rows = [
        [kind, str(len(found)), *(f"{100 * share:.0f}" for share in np.mean(found, 0))] for kind, found in marks.items()
    ]
    return markdown_table(["batch", "batches", "% right", "% with nothing else named", "% called a camera fault"], rows)


parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
arguments = parser.parse_args()
domains = sorted(path for path in arguments.root.glob("*/*") if path.is_dir())
found = [outcome for number, domain in enumerate(domains) for outcome in outcomes_at(domain, number, arguments.seeds)]
best = {domain.parent.name: best_without(domain.parent.name, found) for domain in domains}
print(table(found, best))
print(f"Standard errors: {STANDARD_ERRORS} as shipped. With each field left out: {best}")
