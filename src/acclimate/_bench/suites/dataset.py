"""`bench office31` and the like: the pairs of domains of one data set, as the papers report them.

For each seed it trains a model on each domain, adapts it to each other one with every method, and scores the last
epoch on the images that it adapted to. `--unseen` keeps a share of them back, and scores that too. `--setting ssda`
labels 1% of the target, and `ssl` 3 images of each class with no source. Those images are not scored.

ROOT has two or more domains. Each is a folder of class folders, NAME.npz, or a list of `path index` lines called
NAME.txt or NAME_list.txt. Case and punctuation do not count in these names:

    office31: amazon, dslr, webcam.
    office-home: Art, Clipart, Product, Real World.
    visda: train, validation. It is scored by the mean over classes.
    domainnet: real, clipart, painting, sketch, with 40 classes. NAME_train_mini.txt and NAME_train.txt work too.
    pacs: photo, art_painting, cartoon, sketch.
    digits: usps, mnist, svhn.
    folder: any, as folders or .npz files.

The layouts of Office-Home, VisDA-C and DomainNet have been tested only on small stand-ins.
"""

from collections.abc import Mapping, Sequence
from functools import partial

from acclimate._bench.cases import WHOLE, Case, chosen_pairs, pair_task
from acclimate._bench.comparison import compare, extra_columns, findings_of, with_spread
from acclimate._bench.datasets import Dataset, find_domains
from acclimate._bench.suite import Benchmark, Findings, Suite
from acclimate._bench.tables import Row, figure, markdown_table

# The cases, and the published figures that they can be compared with.
_Opened = tuple[list[Case], Mapping[str, float]]


def suite_of(dataset: Dataset) -> Suite[_Opened]:
    return Suite(partial(_open_cases, dataset), partial(_run, dataset), takes_labels=True, classes=dataset.classes)


def _open_cases(dataset: Dataset, benchmark: Benchmark) -> _Opened:
    options = benchmark.options
    domains = find_domains(dataset, options.root, any_classes=bool(options.classes))
    pairs = chosen_pairs(dataset, list(domains), options.pairs, options.setting)
    cases = []
    for seed in options.seeds:
        for pair in pairs:
            task = pair_task(pair, domains, benchmark.read, options.setting, options.unseen, seed)
            cases.append(Case(options.name, WHOLE, task, seed))
    is_whole = not (options.classes or options.max_images or options.unseen)
    is_as_published = options.setting == "uda" and is_whole and pairs == dataset.pairs(dataset.domains)
    return cases, dataset.published if is_as_published else {}


def _run(dataset: Dataset, benchmark: Benchmark, opened: _Opened) -> Findings:
    cases, published = opened
    runner = benchmark.runner()
    rows, records = compare(runner, cases, benchmark.variants, dataset.per_class_mean, published)
    metric = "per-class mean" if dataset.per_class_mean else "accuracy"
    tables = f"{_table(rows)}\nThe {metric} in %, at the last epoch. ± is the standard deviation over seeds.\n"
    if any(row["published"] for row in rows[1:]):
        tables += "The published figures are for a ResNet tuned whole, at its best epoch by target labels.\n"
    if dataset.per_class_mean:
        tables += f"\n{_class_table(rows)}"
    return findings_of(benchmark, runner, cases, {"metric": metric, "rows": rows, "cases": records}, tables)


def _table(rows: Sequence[Row]) -> str:
    """A line for each method, and a column for each task."""
    extras = extra_columns(rows)
    lines = []
    for row in rows:
        by_task = [with_spread(task) for task in row["tasks"].values()]
        lines.append([row["method"], *by_task, f"**{with_spread(row)}**", *(figure(row.get(name)) for name in extras)])
    return markdown_table(["method", *rows[0]["tasks"], "mean", *extras.values()], lines)


def _class_table(rows: Sequence[Row]) -> str:
    """A column for each class, as VisDA-C is reported."""
    lines = ([row["method"], *map(figure, row["classes"].values()), f"**{row['mean']:.1f}**"] for row in rows)
    return markdown_table(["method", *rows[0]["classes"], "mean"], lines)
