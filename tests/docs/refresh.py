"""Follow the guides on real images with the default networks, and write the numbers that they print into them.

Usage: PYTHONPATH=tests:benchmarks python tests/docs/refresh.py DATA FOLDER [GUIDE...]

DATA has field/waste, field/solar and boxes/bccd. The guides' inputs are made in FOLDER, with the whole output of every
command in `outputs.txt`. An output whose wording has changed is printed, and left for you to mend.
"""

import csv
import os
import random
import sys
from pathlib import Path

import timm
import torch
from false_boxes import detections_of
from guides import DOCS, GUIDES, Reader
from PIL import Image
from sklearn.linear_model import LogisticRegression


def shuffled(domain):
    files = sorted(domain.glob("*/*"))
    return random.Random(0).sample(files, len(files))


def save_labelled(folder, files):
    for number, file in enumerate(files):
        Path(folder, file.parent.name).mkdir(parents=True, exist_ok=True)
        Path(folder, file.parent.name, f"{number}{file.suffix}").write_bytes(file.read_bytes())


def save_unlabelled(folder, files, truth):
    Path(folder).mkdir(exist_ok=True)
    for file in files:
        name = f"{len(truth)}.jpg"
        Image.open(file).convert("RGB").save(Path(folder, name), quality=95)
        truth[name] = file.parent.name


def save_checkpoint(files):
    """A ResNet-18 as an owner's own script would leave it."""
    network = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
    with torch.no_grad():
        features = torch.cat([network(transform(Image.open(file).convert("RGB"))[None]) for file in files])
    head = LogisticRegression(max_iter=1000).fit(features, [file.parent.name for file in files])
    layer = {"fc.weight": torch.tensor(head.coef_).float(), "fc.bias": torch.tensor(head.intercept_).float()}
    torch.save(network.state_dict() | layer, "weights.pt")
    Path("classes.txt").write_text("\n".join(head.classes_))


def save_detections(bccd, truth):
    found = detections_of(bccd, Path("frames"), most_overlap=0.1)
    frames = sorted({box.frame for box in found})
    for folder, table, names in (("monday", "monday.csv", frames[:15]), ("tuesday-frames", "tuesday.csv", frames[-5:])):
        Path(folder).mkdir(exist_ok=True)
        for name in names:
            Path("frames", name).rename(Path(folder, name))
        rows = [[box.frame, *box.box, box.label, box.confidence] for box in found if box.frame in names]
        with Path(table).open("w", newline="") as file:
            csv.writer(file).writerows([["path", "x1", "y1", "x2", "y2", "label", "confidence"], *rows])
    truth |= {(box.frame, int(box.box.x1), int(box.box.y1)): box.truth for box in found}


def make_inputs(data):
    """Write the folders that the guides name, and return the class of each unlabelled image."""
    truth = {}
    studio = shuffled(data / "field/waste/trashnet")[:300]
    web = shuffled(data / "field/waste/web")
    save_labelled("labelled", studio)
    save_unlabelled("new-site", web[:250], truth)
    save_labelled("sample", web[250:400])
    save_unlabelled("tuesday", web[400:450], truth)
    save_labelled("domains/studio", studio)
    save_labelled("domains/web", web[250:400])
    save_checkpoint(studio)

    save_labelled("cells", shuffled(data / "field/solar/mono")[:300])
    poly = shuffled(data / "field/solar/poly")
    good = [file for file in poly if file.parent.name == "functional"]
    defective = [file for file in poly if file.parent.name == "defective"]
    save_unlabelled("line", good[:285] + defective[:15], truth)
    save_labelled("line-sample", good[285:385] + defective[15:65])
    save_detections(data / "boxes/bccd", truth)
    return truth


def main(data, folder, *guides):
    data = Path(data).resolve()
    Path(folder).mkdir()
    os.chdir(folder)
    reader = Reader(make_inputs(data))
    for name in guides or GUIDES:
        guide = DOCS / name
        guide.write_text(reader.follow(guide.read_text(encoding="utf-8")), encoding="utf-8")
        outputs = [f"$ {line}\n{output}" for line, output in reader.outputs.items()]
        Path("outputs.txt").write_text("".join(outputs), encoding="utf-8")
    sys.exit("\n".join(reader.stale) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])
