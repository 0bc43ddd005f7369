"""Shows that a change to the code has changed no result: record before it and after it, and compare the two folders.

Usage: python benchmarks/unchanged.py SOURCE TARGET OUTPUT, and then `diff -r BEFORE AFTER`.

SOURCE and TARGET each have a folder for each class, of which the first 40 images are used. TARGET needs up to 40 more
for a second day. It makes every kind of run at seed 0, with a ResNet-18 at 64 pixels, and uses the labelling page.
OUTPUT gets each record and table as text, with digests of the arrays, and without the dates, timings and versions.
"""

import hashlib
import json
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import acclimate
from acclimate._label.recording import Changes
from acclimate._label.session import Session

IMAGES_OF_A_CLASS = 40
VARYING = {"date", "timings", "versions"}


def copy_some(folder: Path, copy: Path, start: int = 0) -> Path:
    for kind in sorted(folder.iterdir()):
        (copy / kind.name).mkdir(parents=True)
        for file in sorted(kind.iterdir())[start : start + IMAGES_OF_A_CLASS]:
            shutil.copy(file, copy / kind.name)
    return copy


def make_runs(source: Path, target: Path, work: Path) -> None:
    later = copy_some(target, work / "later", IMAGES_OF_A_CLASS)
    source, target = copy_some(source, work / "source"), copy_some(target, work / "target")
    model = acclimate.train(source, work / "trained", backbone="timm/resnet18.a1_in1k", image_size=64)
    files = sorted(target.glob("*/*"))[::8]
    labelled = files, [file.parent.name for file in files]
    acclimate.predict(model, target, work / "table.csv", top_k=2)

    acclimate.adapt(model, target, work / "auto", site="first")
    acclimate.adapt(work / "auto", later, work / "next-day", labelled=labelled, unknown=True)
    acclimate.adapt(work / "next-day", source, work / "back-home", prior="source")
    acclimate.adapt(model, target, work / "tuned", teacher=None, keep_source=False, tune="last", epochs=1)
    acclimate.adapt(model, target, work / "find", find=model.classes[0], source=source)
    acclimate.adapt(work / "find", later, work / "find-again", labelled=labelled)
    acclimate.adapt(model, target, work / "shot", method="shot", plugins=["elr"], epochs=1, prior="estimate")
    acclimate.adapt(model, target, work / "dann", method="dann", plugins=["utep"], source=source, epochs=1)
    acclimate.adapt(work / "table.csv", target, work / "table", backbone="timm/resnet18.a1_in1k")
    for name in ("auto", "find"):
        use_the_page(shutil.copytree(work / name, work / f"{name}-updated"))
    Session(shutil.copytree(work / "auto", work / "switched")).hand_over(is_adapted=False)


def use_the_page(run: Path) -> None:
    session = Session(run)
    for mode in ["teach"] * 12 + ["check"] * 10:
        image = session.state()[mode]["queue"][0]["id"]
        label = Path(session.run.pictures.paths[image]).parent.name
        session.record(Changes(mode=mode, changes=[{"image": image, "label": label}]))
    session.update()
    while session.updater.status.is_running:
        time.sleep(0.1)
    assert session.state()["update"]["is_updated"]


def without_varying(value: object) -> object:
    if isinstance(value, dict):
        return {key: without_varying(inner) for key, inner in sorted(value.items()) if key not in VARYING}
    if isinstance(value, list):
        return [without_varying(inner) for inner in value]
    return value


def as_text(file: Path) -> str:
    """Tables and records whole, and arrays by their digests."""
    if file.suffix == ".json":
        return json.dumps(without_varying(json.loads(file.read_bytes())), indent=1)
    if file.suffix == ".npz":
        arrays = dict(np.load(file))
        facts = json.loads(arrays.pop("facts").item())
        del arrays["outline"]
        digests = {name: hashlib.sha256(array.tobytes()).hexdigest() for name, array in arrays.items()}
        return json.dumps(without_varying(facts | digests), indent=1)
    return file.read_text()


def main(source: Path, target: Path, output: Path) -> None:
    # Runs record absolute paths, so every recording is made in one place.
    work = Path(tempfile.gettempdir(), "acclimate-unchanged")
    work.mkdir()
    try:
        make_runs(source, target, work)
        for file in work.rglob("*"):
            if file.suffix in (".json", ".npz", ".csv"):
                record = output / f"{file.relative_to(work)}.txt"
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_text(as_text(file))
    finally:
        shutil.rmtree(work)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
