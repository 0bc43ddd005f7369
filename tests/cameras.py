"""Cameras whose pictures are named after their classes, and an owner who answers for them."""

import csv
import io
from pathlib import Path

import numpy as np
from PIL import Image
from support import SHAPES, shape_images

from acclimate._deploy.review_answers import ReviewAnswers
from acclimate._deploy.review_queue import ReviewQueue

_LOOKS = {
    "usual": lambda pixels: pixels,
    "washed": lambda pixels: pixels * 0.3 + (150, 130, 90),
    "blue": lambda pixels: pixels * (0.1, 0.2, 0.35) + (0, 0, 160),
    "black": lambda pixels: pixels * 0.01,
}


def labelled_by(pixels, labels):
    return pixels, np.array(SHAPES)[labels]


def pictures(look, seed, count=60):
    """Grainy bars as a camera with this look takes them, and their classes."""
    pixels, labels = shape_images(count, seed)
    pixels = (pixels + np.random.default_rng(seed).normal(0, 40, pixels.shape)).clip(0, 255)
    return labelled_by(_LOOKS[look](pixels).clip(0, 255).astype(np.uint8), labels)


def day(folder, look, seed, count=60):
    """Add a day's pictures to a folder, and return that."""
    folder.mkdir(exist_ok=True)
    for number, (pixels, label) in enumerate(zip(*pictures(look, seed, count), strict=True)):
        Image.fromarray(pixels).save(folder / f"{label}-{look}-{seed}-{number}.png")
    return folder


def send_to_review(deployment, look, count, site=None, boxes=()):
    """Put pictures in a deployment's queue, as its server would. Returns the class of each, by the page's ID."""
    truth = {}
    known = ReviewAnswers(deployment).doubts()
    pixels, labels = pictures(look, seed=50)
    for picture, label in zip(pixels[:count], labels, strict=False):
        content = io.BytesIO()
        Image.fromarray(picture).save(content, "PNG")
        ReviewQueue(deployment).add(content.getvalue(), ".png", site, boxes)
        truth = {key: str(label) for key in ReviewAnswers(deployment).doubts() if key not in known} | truth
    return truth


def class_of(path):
    return Path(path).name.partition("-")[0]


def fill_in(table, label_of=class_of, count=None):
    """Answer the first questions of a `confirm.csv`."""
    with table.open(newline="") as file:
        header, *rows = csv.reader(file)
    for row in rows[:count]:
        row[-1] = label_of(row[0])
    with table.open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
