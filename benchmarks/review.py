"""Whether `threshold --accuracy 95%` keeps its promise, how much it accepts, and which other images get through.

Usage: python benchmarks/review.py DATA/field [--seed 0] [-o results/review]

DATA/field is laid out as SET/DOMAIN/CLASS. Each threshold is set from 300 labels, which are drawn many times over.

In the simulation, the chance of a mistake is a known function of the confidence. On the fields, a ResNet-18's head is
trained on three quarters of the source, and `auto` adapts it to half of the target. The other half is the population:
labels are drawn from it with replacement, and each threshold is judged on all of it. "Accepts" is the mean share that
is automatic, over that of the best threshold for the population. The arrays are saved, so a second start is quick.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from on_fields import auto_with, resnet_runner
from scipy.special import softmax

from acclimate import Model
from acclimate._analysis.review_sample import ReviewSample
from acclimate._analysis.selective import assured_confidence
from acclimate._api.review_outputs import outputs_of
from acclimate._api.threshold_samples import mean_embedding
from acclimate._bench.cases import LATER_SHARE, Task, field_cases
from acclimate._bench.image_sets import Labelled, Reader, at_most, through_other_camera
from acclimate._bench.store import stored_name
from acclimate._bench.tables import markdown_table
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._fitting.workbench import Workbench
from acclimate._progress import muted

ACCURACY = 0.95
LABELS = 300
SIMULATED_RUNS = 2000
FIELD_RUNS = 20
# Of each kind of other images.
OTHERS = 40
# By an image's place in order of confidence, from 0 for the most confident to 1: its chance of being wrong.
MISTAKES = {
    "just under 95% throughout": lambda place: np.full_like(place, 0.0501),
    "good": lambda place: 0.3 * place**3,
    "middling": lambda place: 0.6 * place**2,
    "poor": lambda place: 0.5 * place,
    "overconfident at the top": lambda place: np.where(place < 0.05, 0.15, 0.3 * place**3),
}
parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("-o", "--output", type=Path, default=Path("results/review"))
arguments = parser.parse_args()
seed = arguments.seed
generator = np.random.default_rng(seed)
runner = resnet_runner(arguments.output)
auto = auto_with(DEFAULT_NAMER)


def judged(is_accepted: np.ndarray, mistakes: np.ndarray) -> tuple[float, bool]:
    """The share of a population that is accepted, and whether the promise holds there."""
    return is_accepted.mean(), mistakes[is_accepted].sum() <= (1 - ACCURACY) * is_accepted.sum()


def best_share(confidences: np.ndarray, mistakes: np.ndarray) -> float:
    outcomes = (judged(confidences >= level, mistakes) for level in np.unique(confidences))
    return max((share for share, holds in outcomes if holds), default=0)


def summary(outcomes: list[tuple[float, bool]], best: float) -> list[str]:
    share, holds = np.mean(outcomes, axis=0)
    return [f"{holds:.1%}", f"{share:.0%}", f"{best:.0%}", f"{share / best:.2f}" if best else ""]


def simulated(name: str, tied: float = 0) -> list[str]:
    """`tied` is the share of the confidences that are 1.0."""
    places = np.linspace(0, 1, 2000)
    confidences = np.where(places < tied, 1, 1 - places / 2)
    mistakes = MISTAKES[name](places)
    outcomes = []
    for rows in generator.integers(len(places), size=(SIMULATED_RUNS, LABELS)):
        is_right = generator.random(LABELS) >= mistakes[rows]
        found = assured_confidence(confidences[rows], is_right, np.ones(LABELS, dtype=bool), ACCURACY)
        outcomes.append(judged(confidences >= (found or np.inf), mistakes))
    title = f"{name}, {tied:.0%} tied at 1.0" if tied else name
    return [f"simulated: {title}", *summary(outcomes, best_share(confidences, mistakes))]


def arrays_of(task: Task) -> dict[str, np.ndarray]:
    """What RUN/model and RUN/teacher-model make of the population, and what the first makes of other images."""
    training, held_out = task.training.split(LATER_SHARE, seed)
    original = runner.profiled(replace(task, training=training), DEFAULT_TEACHER, seed)
    run = runner.adapted(original, task.images, auto, seed)
    parts = {
        "later": task.unseen,
        "domain": at_most(held_out, OTHERS),
        "camera": through_other_camera(at_most(task.unseen, OTHERS), arguments.output / "camera"),
    }
    arrays = {f"{name}/{key}": values for name, part in parts.items() for key, values in seen(run.model, part).items()}
    arrays["source"] = mean_embedding(run.model._classifier, run.model._memory.source)
    logits = runner.networks.logits(run.teacher_model, task.unseen.images, original, DEFAULT_TEACHER)
    arrays["teacher/confidences"] = softmax(logits, 1).max(1)
    arrays["teacher/is_right"] = logits.argmax(1) == task.unseen.labels
    return arrays


def seen(model: Model, part: Labelled) -> dict[str, np.ndarray]:
    probabilities, embeddings, pixels = outputs_of(Workbench("cpu"), model._classifier, part.images)
    is_right = probabilities.argmax(1) == part.labels
    return {"confidences": probabilities.max(1), "is_right": is_right, "embeddings": embeddings, "pixels": pixels}


def saved_arrays(task: Task) -> dict[str, np.ndarray]:
    name = stored_name(task.training.fingerprint, task.target.fingerprint, seed, runner.networks.precision)
    path = arguments.output / "predictions" / f"{name}.npz"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.savez(path, **arrays_of(task))
    return dict(np.load(path))


def thresholds_alone(pairs: list[dict[str, np.ndarray]], part: str) -> list[str]:
    """With no test of the site."""
    outcomes = []
    for arrays in pairs:
        confidences = arrays[f"{part}/confidences"].astype(float)
        is_right = arrays[f"{part}/is_right"]
        for rows in generator.integers(len(is_right), size=(10 * FIELD_RUNS, LABELS)):
            found = assured_confidence(confidences[rows], is_right[rows], np.ones(LABELS, dtype=bool), ACCURACY)
            outcomes.append(judged(confidences >= (found or np.inf), ~is_right))
    return summary(outcomes, mean_best(pairs, part))


def mean_best(pairs: list[dict[str, np.ndarray]], part: str) -> float:
    return np.mean([best_share(arrays[f"{part}/confidences"], ~arrays[f"{part}/is_right"]) for arrays in pairs])


def sample_of(arrays: dict[str, np.ndarray], rows: np.ndarray, knows_source: bool = True) -> ReviewSample:
    parts = {key: arrays[f"later/{key}"][rows] for key in ("confidences", "is_right", "embeddings", "pixels")}
    rivals = [arrays["source"]] if knows_source else []
    return ReviewSample(**parts, is_distinct=np.ones(len(rows), dtype=bool), rivals=rivals)


def passing(sample: ReviewSample, arrays: dict[str, np.ndarray], part: str) -> np.ndarray:
    return sample.site_test.passes(arrays[f"{part}/embeddings"], arrays[f"{part}/pixels"])


def whole(pairs: list[dict[str, np.ndarray]]) -> tuple[list[str], list[list[str]]]:
    """With the test of the site: the figures of the population, and a row for each kind of other images."""
    outcomes = []
    others: dict[str, list[list[int]]] = {"domain": [], "camera": []}
    for arrays in pairs:
        for rows in generator.integers(len(arrays["later/is_right"]), size=(FIELD_RUNS, LABELS)):
            sample = sample_of(arrays, rows)
            confidence = sample.at(ACCURACY).confidence or np.inf
            is_accepted = passing(sample, arrays, "later") & (arrays["later/confidences"].astype(float) >= confidence)
            outcomes.append(judged(is_accepted, ~arrays["later/is_right"]))
            for part, counts in others.items() if np.isfinite(confidence) else ():
                is_right = arrays[f"{part}/is_right"]
                is_confident = arrays[f"{part}/confidences"] >= confidence
                masks = (is_confident, is_confident & passing(sample, arrays, part))
                counts.append(
                    [len(is_right), *(count for mask in masks for count in (mask.sum(), is_right[mask].sum()))]
                )
    table = []
    for part, counts in others.items():
        images, confident, confident_right, accepted, accepted_right = np.sum(counts, axis=0)
        by_confidence = f"{confident / images:.1%}, {confident_right / max(confident, 1):.0%} right"
        table.append([part, by_confidence, f"{accepted / images:.1%}, {accepted_right / max(accepted, 1):.0%} right"])
    return summary(outcomes, mean_best(pairs, "later")), table


def site_test_row(pairs: list[dict[str, np.ndarray]], labels: int, knows_source: bool, has_pixels: bool) -> list[str]:
    """The mean and the worst pair's share that passes a test, which is fitted to images that are not then scored."""
    shares = []
    for arrays in pairs:
        rows = generator.permutation(len(arrays["later/is_right"]))
        fitted, rest = np.split(rows, [min(labels, 2 * len(rows) // 3)])
        sample = sample_of(arrays, fitted, knows_source)
        if not has_pixels:
            sample = replace(sample, pixels=sample.pixels[:, :0])
        own, *others = (passing(sample, arrays, part) for part in ("later", "domain", "camera"))
        shares.append([1 - own[rest].mean(), *(passes.mean() for passes in others)])
    title = f"{labels} images{'' if knows_source else ', source unknown'}{'' if has_pixels else ', pictures gone'}"
    return [title, *(f"{column.mean():.1%} ({column.max():.0%})" for column in np.transpose(shares))]


with muted():
    pairs = [saved_arrays(case.task) for case in field_cases(arguments.root, Reader(), [seed], unseen=0.5)]
with_test, other_images = whole(pairs)
rows = [
    *map(simulated, MISTAKES),
    simulated("good", tied=0.4),
    ["fields: RUN/model", *with_test],
    ["fields: RUN/model, threshold alone", *thresholds_alone(pairs, "later")],
    ["fields: RUN/teacher-model, threshold alone", *thresholds_alone(pairs, "teacher")],
]
print(markdown_table([f"{LABELS} labels", "holds", "automatic", "best", "accepts"], rows))
print(markdown_table(["another site, where there is a threshold", "confident enough", "accepted"], other_images))
tests = [(200, True, True), (60, True, True), (200, False, True), (200, True, False)]
header = ["test fitted to", "own turned away", "other domain passes", "other camera passes"]
print(markdown_table(header, [site_test_row(pairs, *test) for test in tests]))
