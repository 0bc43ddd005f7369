"""Whether the teacher's patches would help plain `auto`, as one more opinion.

Usage: python benchmarks/patch_opinion.py DATA/field FIELD... [-o results/fields]

The opinion is linear discriminant analysis in the profile of the patches. Each pair is adapted with and without it,
with no labels, and scored on the quarter of the target that was left out. The last row takes, for each field,
whichever is better on the other fields.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np

from acclimate._adapt.auto import gathering, opinions, strategy
from acclimate._adapt.auto.head import FrozenBackbone
from acclimate._adapt.context import Context
from acclimate._bench.cases import LATER_SHARE, Task, field_cases
from acclimate._bench.image_sets import Reader
from acclimate._bench.runner import Runner
from acclimate._bench.tables import markdown_table
from acclimate._bench.variants import make_variants
from acclimate._core.evidence import Opinion
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._fitting.plan import Request
from acclimate._progress import muted

parser = argparse.ArgumentParser()
parser.add_argument("root", type=Path)
parser.add_argument("fields", nargs="+")
parser.add_argument("-o", "--output", type=Path, default=Path("results/fields"))
arguments = parser.parse_args()
runner = Runner("cpu", arguments.output, "timm/resnet18.a1_in1k", None, Request())
(auto,) = make_variants(["auto"], (), {}, Request(), "uda", DEFAULT_TEACHER, DEFAULT_NAMER, 0)


def patch_opinion(context: Context) -> Opinion:
    backbone = FrozenBackbone.of_teacher(context, with_patches=True)
    return replace(opinions.lda_opinion(backbone.profile, backbone.features), name="patches")


def accuracies(task: Task) -> list[list[float]]:
    """Those of RUN/model and of teacher-model, without the opinion and with it."""
    original = runner.profiled(task, DEFAULT_TEACHER, 0)
    found = []
    for askers in (opinions.OPINIONS, (*opinions.OPINIONS, patch_opinion)):
        with patch.object(strategy, "gather", partial(gathering.gather, askers=askers)):
            run = runner.adapted(original, task.images, auto, 0)
        later = task.unseen
        logits = [
            runner.networks.logits(model, later.images, original, DEFAULT_TEACHER)
            for model in (run.model, run.teacher_model)
        ]
        found.append([100 * np.mean(said.argmax(1) == later.labels) for said in logits])
    return found


with muted():
    cases = [
        case
        for case in field_cases(arguments.root, Reader(), [0], unseen=LATER_SHARE)
        if case.dataset in arguments.fields
    ]
    scores = np.array([accuracies(case.task) for case in cases])
fields = np.array([case.dataset for case in cases])
left_out = [scores[row, scores[fields != field].mean((0, 2)).argmax()] for row, field in enumerate(fields)]
rows = {"without": scores[:, 0], "with the patches' opinion": scores[:, 1], "chosen on the other fields": left_out}
lines = ([name, *(f"{value:.1f}" for value in np.mean(found, 0))] for name, found in rows.items())
print(markdown_table(["", "RUN/model", "teacher-model"], lines))
