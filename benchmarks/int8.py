"""The teacher's model as an int8 file, beside fp32: its speed, and its labels for later images.

Usage: OMP_NUM_THREADS=1 python benchmarks/int8.py DATA/field [-o results/int8]

On the five `PAIRS`, at seed 0, a ResNet-18 adapts to three quarters of the target with 48 labels and no namer. Its
teacher's model is scored on the rest. Three of the pairs are also run with `--find`, as in `bench find`. The labels in
fp32 are those of `predict`, through the cache. "Deployed" is the precision that a deployment picks, from what the model
remembers or from later images. With a full cache this takes about four minutes.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
import torch
from on_fields import auto_with, resnet_runner

import acclimate
from acclimate._bench.answers import at_once, questions_of, searched
from acclimate._bench.cases import LATER_SHARE, Case, Task, field_cases
from acclimate._bench.image_sets import Images, Reader, at_most
from acclimate._bench.suites.find import AT_A_TIME, LABELS, USUAL_SHARE, rare_cases
from acclimate._bench.tables import markdown_table
from acclimate._data.tensors import canvas, centre, stack
from acclimate._defaults import DEFAULT_TEACHER
from acclimate._deploy.served_file import write_served
from acclimate._host import keep_freed_memory
from acclimate._models.onnx_runtime import session_of
from acclimate._progress import muted

PAIRS = ("egypt:spain", "nih:guangzhou", "mono:poly", "neu:xsdd", "trashnet:web")
SOUGHT = ("pneumonia", "defective", "metal")
MOST_LATER = 150
BATCHES, ROUNDS = (1, 16), 3
parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("-o", "--output", type=Path, default=Path("results/int8"))
arguments = parser.parse_args()
runner = resnet_runner(arguments.output)
auto = auto_with("none")
files = {precision: arguments.output / f"{precision}.onnx" for precision in ("fp32", "int8")}
keep_freed_memory()


def teacher_model(task: Task, **search: list[str]) -> acclimate.Model:
    source = runner.profiled(task, DEFAULT_TEACHER, 0)
    first = runner.adapted(source, task.images, auto, 0, **search)
    asked = searched(first, task.target, LABELS, AT_A_TIME) if search else at_once(questions_of(first), LABELS)
    return runner.adapted(source, task.images, auto, 0, labelled=task.target.subset(asked), **search).teacher_model


def inputs_of(model: acclimate.Model, images: Images) -> np.ndarray:
    canvases = stack([canvas(images, row, model.preprocessing) for row in range(len(images))])
    return centre(canvases, model.preprocessing).contiguous().numpy()


def labels_of(model: acclimate.Model, images: Images) -> tuple[np.ndarray, np.ndarray]:
    """The classes in fp32, and those that the int8 file gives."""
    session = session_of(acclimate.export(model, files["int8"], int8=True, force=True), torch.get_num_threads())
    (logits,) = session.run(None, {"images": inputs_of(model, images)})
    return runner.networks.predicted(model, images), logits.argmax(1)


def deployed(model: acclimate.Model, images: Images | None) -> str:
    return write_served(model, arguments.output, images)


def print_speed(model: acclimate.Model, images: Images) -> None:
    """In CPU time, as the median of rounds in which the files take turns."""
    sessions = [
        session_of(acclimate.export(model, file, int8=precision == "int8", force=True), threads=1)
        for precision, file in files.items()
    ]
    inputs = inputs_of(model, images.subset(np.arange(max(BATCHES))))
    rows = []
    for batch in BATCHES:
        times = [[], []]
        for _ in range(ROUNDS if batch > 1 else 3 * ROUNDS):
            for session, taken in zip(sessions, times, strict=True):
                started = time.process_time()
                session.run(None, {"images": inputs[:batch]})
                taken.append(1000 * (time.process_time() - started) / batch)
        exact, rounded = map(statistics.median, times)
        rows.append([f"ms an image, batch {batch}", f"{exact:.0f}", f"{rounded:.0f}", f"{exact / rounded:.2f}"])
    exact, rounded = (file.stat().st_size / 1e6 for file in files.values())
    rows.append(["MB", f"{exact:.0f}", f"{rounded:.0f}", f"{exact / rounded:.2f}"])
    print(markdown_table(["", *files, "ratio"], rows))


def percents(*masks: np.ndarray) -> list[str]:
    return [f"{100 * mask.mean():.1f}" for mask in masks]


def print_classifiers(cases: list[Case]) -> None:
    rows, every = [], []
    for case in cases:
        task = case.task.with_unseen(LATER_SHARE, 0)
        later = task.unseen
        model = teacher_model(task)
        exact, rounded = labels_of(model, later.images)
        every.append(np.stack([exact == later.labels, rounded == later.labels, exact != rounded]))
        rows.append([task.name, str(len(later)), *percents(*every[-1]), deployed(model, None)])
    together = np.concatenate(every, axis=1)
    rows.append(["all", str(together.shape[1]), *percents(*together), ""])
    print(markdown_table(["pair", "images", "accuracy, fp32", "int8", "labels changed", "deployed, no images"], rows))
    print_speed(model, later.images)


def print_searches(cases: list[Case]) -> None:
    rows = []
    for case in rare_cases(cases, SOUGHT, [USUAL_SHARE]):
        later = at_most(case.later, MOST_LATER)
        model = teacher_model(case.task, find=case.sought)
        alarms = [np.isin(model.classes, case.sought)[labels] for labels in labels_of(model, later.images)]
        is_sought = case.is_sought(later)
        figures = percents(*(is_alarm[part] for part in (~is_sought, is_sought) for is_alarm in alarms))
        rows.append(
            [case.task.name, f"{(~is_sought).sum()} + {is_sought.sum()}", *figures, deployed(model, later.images)]
        )
    titles = ["false alarms, fp32", "int8", "recall, fp32", "int8", "deployed, with images"]
    print(markdown_table(["pair, with --find", "others + finds", *titles], rows))


with muted():
    pairs = field_cases(arguments.root, Reader(), [0], PAIRS)
    print_classifiers(pairs)
    print_searches(pairs)
