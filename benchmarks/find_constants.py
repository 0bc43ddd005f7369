"""Set each constant of the ranking for a rare class with one field left out, and score the result on that field.

Usage: python benchmarks/find_constants.py DATA/field RESULTS_FOLDER CLASS...

It takes the cases of `bench find` for these classes, at a share of 5% and seeds 0, 1 and 2, with a ResNet-18 and no
namer. The source models are kept in the folder. It scores the recall on later images of the ranking in each network's
features, at the new site's own threshold for 5% false alarms, with no labels and with 48. Each constant is tried at two
other values with the rest fixed.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from left_out import best_value
from on_fields import auto_with, resnet_runner
from torch.nn import functional

from acclimate._adapt.find.ranking_data import Standardised, guide_of
from acclimate._bench.cases import field_cases
from acclimate._bench.image_sets import Reader
from acclimate._bench.suites.find import AT_A_TIME, LABELS, USUAL_SHARE, RareCase, rare_cases
from acclimate._bench.tables import markdown_table
from acclimate._core.evidence import Evidence
from acclimate._core.ranking import OTHER, RANKING, UNLABELLED, Ranker, RankingConfig, RankingData, cross_fitted
from acclimate._defaults import DEFAULT_TEACHER
from acclimate._models.alarm import DEFAULT_RATE, umbrella_threshold
from acclimate._progress import muted

# The keys are fields of RANKING.
OTHER_VALUES = {"shrinkage": (1.5, 6.0), "feedback": (0.25, 0.5), "prior_finds": (1.0, 4.0), "oddness": (0.0, 0.8)}
parser = argparse.ArgumentParser()
parser.add_argument("fields", type=Path)
parser.add_argument("folder", type=Path)
parser.add_argument("classes", nargs="+")
arguments = parser.parse_args()
runner = resnet_runner(arguments.folder)
variant = auto_with("none")


class Arrays:
    """One case's views, the model's own first, with its later images in the same features."""

    def __init__(self, case: RareCase) -> None:
        task, later = case.task, case.later.images
        source = runner.profiled(task, DEFAULT_TEACHER, case.seed)
        run = runner.adapted(source, task.images, variant, case.seed, find=case.sought)
        arrays = run._result.evidence.arrays
        self.evidence = Evidence.from_arrays(arrays)
        self.classes = torch.from_numpy(np.isin(source.classes, case.sought))
        self.views = [RankingData.from_arrays(arrays, f"search/{space}") for space in ("own", "teacher")]
        truth = torch.from_numpy(np.where(case.is_sought(task.target), 0, OTHER))
        self.truth = self.views[0].labels.scatter_reduce(0, torch.from_numpy(arrays["rows"]), truth, "amax")
        _, own_profile, patch_profile = source._memory.source.profiles
        own = torch.from_numpy(runner.networks.features(source, later))
        patches = runner.networks.teacher(DEFAULT_TEACHER).features_with_patches(later, source._classifier)
        oddness = run.teacher_model._classifier.top.neck(patches)[:, -1]
        on_patches = replace(self.views[1], features=patch_profile.standardised(patches), oddness=oddness)
        self.later = [
            replace(self.views[0], features=own_profile.standardised(own)),
            Standardised(on_patches, patch_profile.mean, patch_profile.spread).with_class_token_doubled().data,
        ]
        self.is_sought = torch.from_numpy(case.is_sought(case.later))

    def recalls(self, config: RankingConfig) -> list[float]:
        guide = guide_of(self.evidence, self.views[1], self.classes, config)
        views = [replace(view, guide=functional.pad(guide, (0, 0, 0, len(view) - len(guide)))) for view in self.views]
        rankers = [Ranker(view, torch.arange(len(view)), config) for view in views]
        labels = views[0].labels.clone()
        for _ in range(LABELS // AT_A_TIME):
            scores = sum(
                ranker.fitted(labels).scores(view).amax(1) for ranker, view in zip(rankers, views, strict=True)
            )
            asked = (
                scores.masked_fill((labels != UNLABELLED) | (views[0].sites > 0), -torch.inf).topk(AT_A_TIME).indices
            )
            labels[asked] = self.truth[asked]
        found = []
        for given in (views[0].labels, labels):
            for view, later in zip(views, self.later, strict=True):
                ranking, unseen = cross_fitted(replace(view, labels=given), config)
                threshold = umbrella_threshold(unseen.amax(1)[(given < 0) & (view.sites == 0)].numpy(), DEFAULT_RATE)
                found.append(100 * float((ranking.scores(later, self.is_sought).amax(1) > threshold).float().mean()))
        return found


pairs = field_cases(arguments.fields, Reader(), seeds=(0, 1, 2))
cases = list(rare_cases(pairs, arguments.classes, [USUAL_SHARE]))
with muted():
    prepared, fields = [Arrays(case) for case in cases], np.array([case.dataset for case in cases])


def recalls(values: dict[str, float], is_wanted: np.ndarray) -> np.ndarray:
    return np.array([prepared[row].recalls(replace(RANKING, **values)) for row in np.flatnonzero(is_wanted)])


every = np.ones(len(cases), dtype=bool)
shipped = recalls({}, every)
tried = {
    name: {getattr(RANKING, name): shipped} | {value: recalls({name: value}, every) for value in values}
    for name, values in OTHER_VALUES.items()
}
left_out = shipped.copy()
for field in dict.fromkeys(fields.tolist()):
    best = {name: best_value(found, fields == field, np.mean) for name, found in tried.items()}
    left_out[fields == field] = recalls(best, fields == field)
    print(f"Without {field}:", best)
rows = {"as shipped": shipped, "set without the scored field": left_out}
rows |= {f"{name} = {value}": tried[name][value] for name, values in OTHER_VALUES.items() for value in values}
titles = [f"{labels}, {space} features" for labels in ("no labels", "48 labels") for space in ("own", "teacher's")]
print(
    markdown_table(["", *titles], ([name, *(f"{each:.1f}" for each in found.mean(0))] for name, found in rows.items()))
)
