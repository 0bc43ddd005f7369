"""A deployment with two cameras, over 30 nights of `update` with at most 12 true answers a night.

Usage: python benchmarks/nights.py DATA/field [--seed 0] [--pair SOURCE:TARGET ...] [-o results/nights]

A ResNet-18's head is trained on 40% of a source. The first camera sees other images of that source, until on night 11
it is replaced by a darker one. The second sees the target, and is black on night 20. Each night a camera gives 50
images of its pool, whose files are then deleted. A quarter of each domain is kept for scoring, and no update sees it.

It reports the two cameras' mean accuracy at the end, beside the original's and that of `adapt` on the whole pools with
as many labels. It also gives the worst loss on any night, the answers, the folder's size and the camera faults found.
A quarter is 74 to 151 images, on which two equally good models can differ by 5 points. So the worst loss is given again
with the source's pool scored too, unless a run learned from that.
DATA/field is laid out as SET/DOMAIN/CLASS. Each pair's record is saved, so a second start goes on from there.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from on_fields import resnet_runner

import acclimate
from acclimate._bench.answers import at_once, questions_of
from acclimate._bench.cases import Task, field_cases, in_three_parts
from acclimate._bench.image_sets import Labelled, Reader, copied_to, through_other_camera
from acclimate._bench.store import stored_name
from acclimate._bench.tables import markdown_table
from acclimate._data.images import open_images
from acclimate._data.labels.target_labels import by_hash, merged
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._deploy.folder import Deployment
from acclimate._progress import muted

NIGHTS = 30
CHANGE = 11
BLACKOUT = 20
BATCH = 50
ANSWERS = 12
parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--pair", action="append", default=[])
parser.add_argument("-o", "--output", type=Path, default=Path("results/nights"))
arguments = parser.parse_args()
seed = arguments.seed
runner = resnet_runner(arguments.output)
networks = {"teacher": runner.networks.teacher(DEFAULT_TEACHER), "namer": runner.networks.namer(DEFAULT_NAMER)}


def loaded_once(read: Callable[[Deployment], acclimate.Model]) -> Callable[[Deployment], acclimate.Model]:
    """Reading the same model twice a night would be a third of the time."""
    latest: dict[tuple[Path, str], acclimate.Model] = {}

    def model(deployment: Deployment) -> acclimate.Model:
        key = deployment.path, deployment.model_id
        if key not in latest:
            latest.clear()
            latest[key] = read(deployment)
        return latest[key]

    return model


Deployment.model = loaded_once(Deployment.model)


def megabytes(folder: Path) -> float:
    """A file with several names counts once."""
    return sum({file.stat().st_ino: file.stat().st_size for file in folder.rglob("*") if file.is_file()}.values()) / 1e6


def answer(deployment: Path, waiting: list[str], truth: dict[bytes, str], said: dict[bytes, str]) -> int:
    """Answer one question at a time, as on the page, until the candidate is settled or the night's answers are up."""
    for count in range(ANSWERS):
        if not waiting:
            return count
        key = open_images(waiting[0]).hashes[0]
        said[key] = truth[key]
        table = deployment.with_name("answer.csv")
        table.write_text(f'path,label\n{waiting[0]},"{truth[key]}"\n')
        waiting = acclimate.confirm(deployment, table).waiting
    return ANSWERS


def in_one_run(original: acclimate.Model, pools: dict[str, Labelled], counts: dict[str, int]) -> acclimate.Model:
    """What `adapt` recommends from each look's whole pool, with as many labels from its `label-next.csv`."""
    model = original
    for look, pool in pools.items():
        first = acclimate.adapt(model, pool.images, seed=seed, **networks)
        asked = pool.subset(at_once(questions_of(first), counts[look])) if counts[look] else None
        run = acclimate.adapt(model, pool.images, labelled=asked, seed=seed, **networks) if asked else first
        model = run.teacher_model if run.recommended == "teacher-model" else run.model
    return model


def simulated(task: Task, scratch: Path) -> dict:
    training, source, source_later = in_three_parts(task.training, seed)
    more, target, target_later = in_three_parts(task.target, seed)
    dark, dark_later = (through_other_camera(part, arguments.output / "dark") for part in (source, source_later))
    pools = {"source": source, "dark": dark, "target": merged([target, more])}
    later = {"source": source_later, "dark": dark_later, "target": target_later}
    later["whole source"] = merged([source, source_later])
    truth = {key: label for pool in pools.values() for key, label in by_hash(pool).items()}
    original = runner.profiled(replace(task, training=training), DEFAULT_TEACHER, seed)

    def scores(model: acclimate.Model) -> dict[str, float]:
        logits = {
            look: runner.networks.logits(model, part.images, original, DEFAULT_TEACHER) for look, part in later.items()
        }
        return {look: 100 * float(np.mean(logits[look].argmax(1) == part.labels)) for look, part in later.items()}

    deployment = scratch / "deployment"
    known = {acclimate.deploy(original, deployment).model_id: scores(original)}
    generator = np.random.default_rng(seed)
    said: dict[bytes, str] = {}
    nights = []
    for night in range(1, NIGHTS + 1):
        looks = {"one": "dark" if night >= CHANGE else "source", "two": "target"}
        updates = {}
        for camera, look in looks.items():
            batch = pools[look].subset(generator.permutation(len(pools[look]))[:BATCH])
            images = copied_to(scratch / "today", batch.images)
            if (night, camera) == (BLACKOUT, "two"):
                images = generator.integers(0, 6, (BATCH, 96, 96, 3), dtype=np.uint8)
            updates[camera] = acclimate.update(deployment, images, site=camera, **networks)
            shutil.rmtree(scratch / "today")
        answers = answer(deployment, list(updates["two"].waiting), truth, said)
        model_id = Deployment(deployment).model_id
        if model_id not in known:
            known[model_id] = scores(Deployment(deployment).model())
        nights.append(
            {
                "looks": list(looks.values()),
                "scores": known[model_id],
                "answers": answers,
                "adapted": [camera for camera, update in updates.items() if update.adapted],
                "faults": [camera for camera, update in updates.items() if update.camera_fault],
                "verdicts": [update.verdict for update in updates.values()],
                "megabytes": megabytes(deployment),
            }
        )
    counts = {look: len(said.keys() & set(pool.images.hashes)) for look, pool in pools.items()}
    one_run = in_one_run(original, {look: pools[look] for look in ("target", "dark")}, counts)
    return {"original": scores(original), "one_run": scores(one_run), "promotions": len(known) - 1, "nights": nights}


def records() -> Iterator[tuple[str, dict]]:
    """Each pair's, which is kept so that a second start goes on."""
    for case in field_cases(arguments.root, Reader(), [seed], arguments.pair):
        task = case.task
        name = stored_name(task.training.fingerprint, task.target.fingerprint, seed, runner.networks.precision)
        file = arguments.output / "records" / f"{name}.json"
        if not file.exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=arguments.output) as scratch:
                file.write_text(json.dumps(simulated(task, Path(scratch).absolute())))
        yield task.name, json.loads(file.read_text())


def figures(record: dict) -> dict[str, float]:
    nights = record["nights"]
    original = record["original"]

    def at_the_end(scores: dict[str, float]) -> float:
        return (scores["dark"] + scores["target"]) / 2

    def worst_loss(source: str) -> float:
        scored = {"source": source, "dark": "dark", "target": "target"}
        return max(
            original[look] - night["scores"][look] for night in nights for look in map(scored.get, night["looks"])
        )

    is_pool_learned = any("one" in night["adapted"] for night in nights[: CHANGE - 1])
    return {
        "original": at_the_end(original),
        "at the end": at_the_end(nights[-1]["scores"]),
        "one run": at_the_end(record["one_run"]),
        "worst loss": worst_loss("source"),
        "with the source's pool": worst_loss("source" if is_pool_learned else "whole source"),
        "promotions": record["promotions"],
        "answers": sum(night["answers"] for night in nights),
        "in the last 5 nights": sum(night["answers"] for night in nights[-5:]),
        "most MB, nights 11 to 20": max(night["megabytes"] for night in nights[10:20]),
        "21 to 30": max(night["megabytes"] for night in nights[20:]),
    }


with muted():
    found = dict(records())
rows = {name: figures(record) for name, record in found.items()}
titles = list(next(iter(rows.values())))
rows["mean"] = {title: np.mean([row[title] for row in rows.values()]) for title in titles}
print(
    markdown_table(
        ["pair", *titles], ([name, *(f"{value:.1f}" for value in row.values())] for name, row in rows.items())
    )
)
safe, safe_with_pool = (
    sum(rows[name][title] <= 5 for name in found) for title in ("worst loss", "with the source's pool")
)
caught = sum(record["nights"][BLACKOUT - 1]["faults"] == ["two"] for record in found.values())
faults = sum(len(night["faults"]) for record in found.values() for night in record["nights"])
print(f"No camera was ever over 5 points under its original in {safe} of {len(found)} runs.")
print(f"With the source's pool scored too, that holds in {safe_with_pool}.")
print(f"The blackout was caught in {caught}, and {faults - caught} other nights were called a camera fault.")
