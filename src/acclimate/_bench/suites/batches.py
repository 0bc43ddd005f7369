"""`bench batches`: whether one site's images in ten daily batches teach as much as the same images all at once.

ROOT is laid out as SET/DOMAIN/CLASS. For each pair and seed, a model with a profile adapts to three quarters of the
target with no labels, and the other quarter is scored. Each day's files are deleted, and only its model is carried on.
"""

from collections.abc import Sequence
from itertools import product

from acclimate._bench.cases import LATER_SHARE, Case
from acclimate._bench.image_sets import in_parts
from acclimate._bench.networks import remembered_sites
from acclimate._bench.runner import Runner
from acclimate._bench.scores import accuracy
from acclimate._bench.suite import Benchmark, Findings, Suite, check_plain_auto, open_fields
from acclimate._bench.tables import Record, figure, grouped, markdown_table, mean_figure
from acclimate._bench.variants import Variant
from acclimate._progress import muted, say

_BATCHES = 10


def _run(benchmark: Benchmark, cases: list[Case]) -> Findings:
    runner = benchmark.runner()
    records = []
    for case, variant in product(cases, benchmark.variants):
        records.append(_scored(runner, case, variant))
        say(f"{case.task.name}, seed {case.seed}, {variant.title}: done")
    return Findings.of_cases(benchmark.backbone, records, _table(records))


def _scored(runner: Runner, case: Case, variant: Variant) -> Record:
    """Adapt to three quarters of a target, at once and a tenth a day. The rest is scored."""
    seen, later = case.task.target.split(LATER_SHARE, case.seed)
    with muted():
        chain = [runner.profiled(case.task, variant.teacher, case.seed)]
        at_once = runner.adapted(chain[0], seen.images, variant, case.seed).model
        for batch in in_parts(seen, _BATCHES):
            _, model = runner.one_day(chain[-1], batch.images, variant, case.seed)
            chain.append(model)
    models = {"never adapted": chain[0], "the first day": chain[1], "ten days": chain[-1], "at once": at_once}
    scores = {
        title: accuracy(runner.networks.predicted(model, later.images), later.labels) for title, model in models.items()
    }
    new_sites = len(remembered_sites(chain[-1])) - 1
    return {"case": case.task.name, "seed": case.seed, "row": variant.title, "accuracy": scores, "sites": new_sites}


def _table(records: Sequence[Record]) -> str:
    titles = list(records[0]["accuracy"])
    lines = [[f"{case['case']}, {case['row']}", *map(figure, case["accuracy"].values())] for case in records]
    for row, cases in grouped(records, "row").items():
        lines.append([f"**{row}**", *(mean_figure([case["accuracy"][title] for case in cases]) for title in titles)])
    return markdown_table(["accuracy on later images, %", *titles], lines)


SUITE: Suite[list[Case]] = Suite(open_fields, _run, rows=("auto",), check=check_plain_auto)
