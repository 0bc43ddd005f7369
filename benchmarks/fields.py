"""What `auto` does at a new site and at the source, with and without labels, beside a plain logistic regression.

Usage: python benchmarks/fields.py DATA/field [--seed 0] [-o results/fields]

A ResNet-18's head is trained on three quarters of the source, and adapted to three quarters of the target. Each cell is
the accuracy on the other quarter of the new site / of the source. The labels answer the first rows of `label-next.csv`.
"Confirmed" is the recommended model once the true labels have answered `confirm.csv` for as long as it asks.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from acclimate import Model
from acclimate._bench.answers import at_once, questions_of, recommended_model, settled
from acclimate._bench.cases import LATER_SHARE, Task, field_cases
from acclimate._bench.image_sets import Labelled, Reader
from acclimate._bench.runner import Runner
from acclimate._bench.tables import markdown_table
from acclimate._bench.variants import make_variants
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._fitting.plan import Request
from acclimate._progress import muted

LABELS = (0, 12, 48)
BASELINE_DRAWS = 5
parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("-o", "--output", type=Path, default=Path("results/fields"))
arguments = parser.parse_args()
seed = arguments.seed
runner = Runner("cpu", arguments.output, "timm/resnet18.a1_in1k", None, Request())
(auto,) = make_variants(["auto"], (), {}, Request(), "uda", DEFAULT_TEACHER, DEFAULT_NAMER, 0)


def baseline(task: Task, training: Labelled, tests: Sequence[Labelled], original: Model, labels: int) -> list[float]:
    """On the teacher's standardised features, from the source's images and random labels that weigh five of them."""

    def features(part: Labelled) -> np.ndarray:
        return runner.networks.teacher_features(DEFAULT_TEACHER, part.images, original).numpy()

    scores, source, target = [], features(training), features(task.target)
    for draw in range(BASELINE_DRAWS if labels else 1):
        rows = np.random.default_rng([seed, draw]).permutation(len(target))[:labels]
        model = make_pipeline(StandardScaler(), LogisticRegression(C=0.02, max_iter=1000)).fit(
            np.concatenate([source, target[rows]]),
            np.concatenate([training.labels, task.target.labels[rows]]),
            logisticregression__sample_weight=np.repeat([1, 5], [len(source), labels]),
        )
        scores.append([100 * model.score(features(part), part.labels) for part in tests])
    return np.mean(scores, axis=0).tolist()


def measured(task: Task) -> dict[tuple[str, int], list[float]]:
    """By the row's title and the number of labels."""
    training, held_out = task.training.split(LATER_SHARE, seed)
    tests = (task.unseen, held_out)
    original = runner.profiled(replace(task, training=training), DEFAULT_TEACHER, seed)

    def accuracies(model: Model) -> list[float]:
        predicted = (runner.networks.logits(model, part.images, original, DEFAULT_TEACHER).argmax(1) for part in tests)
        return [100 * np.mean(said == part.labels) for said, part in zip(predicted, tests, strict=True)]

    adapted = partial(runner.adapted, images=task.images, variant=auto, seed=seed)
    first = adapted(original)
    unprofiled = runner.source(replace(task, training=training), seed)
    found = {}
    for labels in LABELS:
        asked = task.target.subset(at_once(questions_of(first), labels))
        options = {"labelled": asked} if labels else {}
        run = adapted(original, **options) if labels else first
        models = {"given": original, "adapted": run.best_guess or run.model, "teacher_model": run.teacher_model}
        judgement, answers = settled(run._result, task.target)
        rows = {
            "original": original,
            "RUN/model": run.model,
            "teacher-model": run.teacher_model,
            "recommended": run.teacher_model if run.recommended == "teacher-model" else run.model,
            "confirmed": models[recommended_model(run._result, judgement)],
            "--no-keep-source": adapted(original, keep_source=False, **options).model,
            "no profile": adapted(unprofiled, **options).model,
            "--namer none": adapted(original, namer="none", **options).model,
        }
        found |= {(title, labels): accuracies(model) for title, model in rows.items()}
        found["baseline", labels] = baseline(task, training, tests, original, labels)
        found["answers", labels] = [answers]
    return found


def cell(values: Sequence[float]) -> str:
    return " / ".join(f"{value:.1f}" for value in values)


with muted():
    cases = field_cases(arguments.root, Reader(), [seed], unseen=LATER_SHARE)
    pairs = {case.task.name: measured(case.task) for case in cases}
means = defaultdict(list)
for title, labels in next(iter(pairs.values())):
    means[title].append(cell(np.mean([found[title, labels] for found in pairs.values()], axis=0)))
print(
    markdown_table(
        ["mean", *(f"{labels} labels" for labels in LABELS)], ([title, *row] for title, row in means.items())
    )
)
shown = [("original", 0), ("RUN/model", 0), ("confirmed", 0), ("answers", 0), ("RUN/model", 48), ("recommended", 48)]
header = ["pair", *(f"{title}, {labels}" for title, labels in shown)]
print(markdown_table(header, ([name, *(cell(found[key]) for key in shown)] for name, found in pairs.items())))
