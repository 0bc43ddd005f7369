"""`bench`: methods side by side on a data set, scored afterwards from saved predictions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from acclimate._bench.arguments import check_arguments, check_outputs, default_rows
from acclimate._bench.datasets import (
    BATCHES,
    DATASETS,
    DAYS,
    DRIFT,
    FIELD,
    FIND,
    HARM,
    OPEN_SET,
    Dataset,
    dataset_key,
    find_domains,
)
from acclimate._bench.days import run_batches, run_days
from acclimate._bench.drift_suite import run_drift
from acclimate._bench.find import SHARES, rare_cases, run_find
from acclimate._bench.find_tables import find_tables
from acclimate._bench.harm import harm_overview, harm_tables, summarise_harm
from acclimate._bench.harm_cases import HARM_BACKBONES
from acclimate._bench.honesty import honesty_table, summarise_honesty
from acclimate._bench.label_curves import curves_table, label_curves
from acclimate._bench.open_set import run_open_set
from acclimate._bench.runner import Runner
from acclimate._bench.suites import Reader, chosen_pairs, field_cases, pair_task, run_harm, run_pairs
from acclimate._bench.tables import class_table, curves_by_method, results_table, summarise, table_by_task
from acclimate._bench.tasks import WHOLE, Case
from acclimate._bench.variants import make_variants
from acclimate._data.images import as_path
from acclimate._data.reading import Reading, ReadingRules, as_reading
from acclimate._data.tables.class_files import read_classes
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._engine.component import PAPER_DATASETS
from acclimate._engine.runtime import get_runtime
from acclimate._environment import describe_environment
from acclimate._errors import UsageError, listing
from acclimate._files import StrPath, write_bytes, write_json, write_text
from acclimate._fitting.backbones import backbone_name
from acclimate._fitting.plan import Request
from acclimate._loading.class_names import as_names
from acclimate._progress import is_first_process
from acclimate._report.plots import accuracy_by_epoch, accuracy_by_labels


@dataclass(frozen=True)
class BenchResult:
    """`results` is the content of results.json, and `markdown` that of results.md. Accuracies are percentages."""

    path: Path
    results: dict[str, Any]
    markdown: str


def bench(
    dataset: str,
    root: StrPath,
    output: StrPath | None = None,
    *,
    methods: Sequence[str] = (),
    plugins: Sequence[str] = (),
    seeds: Sequence[int] = (0, 1, 2),
    setting: str = "uda",
    pairs: Sequence[str] = (),
    sweep: Mapping[str, Sequence[Any]] | None = None,
    backbone: StrPath | None = None,
    image_size: int | None = None,
    classes: StrPath | Sequence[str] | None = None,
    max_images: int | None = None,
    unseen: float = 0.0,
    labels: Sequence[int] = (),
    oracle: bool = False,
    gates: bool = True,
    teacher: str = DEFAULT_TEACHER,
    namer: str = DEFAULT_NAMER,
    budget: float = DEFAULT_BUDGET,
    tune: str | None = None,
    recipe: str | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    skip_bad: bool = False,
    force: bool = False,
    reading: Reading | None = None,
    find: str | Sequence[str] | None = None,
) -> BenchResult:
    """Train a source model on each domain, adapt it to each other one, and score the last epoch.

    Started again with the same output folder, it goes on from the runs that are finished.

    Args:
        dataset: office31, office-home, visda, domainnet, pacs, digits, folder, field, harm, unknown, drift, days,
            batches or find.
        methods: Rows such as "shot+elr" or "shot+elr:elr.beta=0.9". auto also takes source=yes, profile=no,
            namer=none, unknown=yes, keep-source=no, and asked=onnx, probabilities or labels.
        plugins: Plug-ins to add to every row.
        setting: "uda", "ssda" (1% of the target labelled) or "ssl" (3 labelled images a class, and no source).
        pairs: Only these pairs, such as "amazon:webcam".
        sweep: Options with the values to try, such as {"elr.beta": [0.5, 0.9]}.
        classes: Only these classes, as a list or a file.
        max_images: At most this many images from each domain.
        unseen: A share of each target that adaptation never sees, scored in a column of its own.
        labels: Numbers of target labels at which to score each auto row too, with a plot in labels.png.
        oracle: Add a column with the best epoch by target labels, and plot every epoch in curves.png.
        gates: Whether G-SFDA starts from a source model with gates.
        force: Replace a results.json or results.md that `bench` did not write.
        find: For `find`, the class of each set that is made rare.
    """
    key = dataset_key(dataset, [FIELD, HARM, OPEN_SET, DRIFT, DAYS, BATCHES, FIND])
    seeds = list(dict.fromkeys(seeds))
    check_arguments(key, setting, seeds, pairs, classes, max_images, unseen, labels, oracle, teacher, find)
    if recipe == "paper" and key in PAPER_DATASETS:
        recipe = f"paper:{key}"
    request, *_ = (Request(tune, recipe, epochs, batch_size, seed, settings or {}) for seed in seeds)
    rows_asked = methods or default_rows(key, plugins, labels)
    variants = make_variants(rows_asked, plugins, sweep or {}, request, setting, teacher, namer, budget, oracle, gates)
    folder = Path(output or Path("results", key if setting == "uda" else f"{key}-{setting}")).expanduser()
    check_outputs(folder, classes, labels, oracle, force)
    runtime = get_runtime(device)
    name = backbone_name(backbone, request, setting == "ssl")
    root = Path(root).expanduser()
    wanted = read_classes(file) if (file := as_path(classes)) else classes
    rules = ReadingRules(as_reading(reading), skip_bad=skip_bad)
    read = Reader(wanted or DATASETS.get(key, Dataset()).classes, max_images, rules)  # type: ignore[arg-type]

    results: dict[str, Any] = {
        "dataset": key,
        "setting": setting,
        "seeds": seeds,
        "recipe": recipe,
        "max_images": max_images,
    }
    runner = Runner(device, folder, name, image_size, request, epochs if key == FIND else None)
    backbones = {part: str(backbone or default) for part, default in HARM_BACKBONES.items()}
    runners = {part: Runner(device, folder, backbones[part], image_size, request) for part in backbones}
    if key == OPEN_SET:
        if len(variants) > 1 or not variants[0].arguments["unknown"]:
            raise UsageError(
                "`bench unknown` runs a single method, which must have unknown=yes, as in --method auto:unknown=yes."
            )
        cases_found, table = run_open_set(root, read, runners, variants[0], seeds, unseen, *labels)
        results |= {"backbone": backbones, "rows": [], "cases": cases_found}
        name = listing(dict.fromkeys(backbones[case["part"]] for case in cases_found))
    elif key in (DRIFT, DAYS, BATCHES):
        cases = field_cases(root, read, pairs, setting, 0, seeds)
        cases_found, table = {
            DRIFT: partial(run_drift, runner, cases, teacher, device),
            DAYS: partial(run_days, runner, cases, variants, device),
            BATCHES: partial(run_batches, runner, cases, variants),
        }[key]()
        results |= {"backbone": name, "rows": [], "cases": cases_found}
    elif key == FIND:
        if len(variants) > 1 or not variants[0].spec.is_auto or variants[0].asked:
            raise UsageError("`bench find` runs only auto, once. Give at most one --method, such as auto:namer=none.")
        rare = list(rare_cases(field_cases(root, read, pairs, setting, 0, seeds), as_names(find), SHARES))
        cases_found = run_find(runner, rare, variants[0], device)
        results |= {"backbone": name, "rows": [], "cases": cases_found}
        table = find_tables(cases_found)
    elif key == HARM:
        records = run_harm(root, read, runners, variants, seeds, sorted(set(labels)))
        results |= {"backbone": backbones, "rows": summarise_harm(records), "cases": records}
        table, name = harm_tables(results["rows"], records), listing(backbones.values())
    elif key == FIELD:
        cases = field_cases(root, read, pairs, setting, unseen, seeds)
        scores, records = run_pairs(runner, cases, variants, False)
        rows, harm = [summarise(title, by_task, None) for title, by_task in scores.items()], summarise_harm(records)
        results |= {"backbone": name, "metric": "accuracy", "rows": rows, "harm": harm, "cases": records}
        note = "The accuracy in %. ± is the standard deviation over seeds."
        table = f"{table_by_task(rows)}\n{note}\n\n{harm_overview(harm)}"
    else:
        spec = DATASETS[key]
        domains = find_domains(spec, root, bool(wanted))
        chosen = chosen_pairs(spec, list(domains), pairs, setting)
        tasks = [(seed, pair_task(pair, domains, read, setting, unseen, seed)) for seed in seeds for pair in chosen]
        cases = [(seed, Case(key, WHOLE, task)) for seed, task in tasks]
        scores, records = run_pairs(runner, cases, variants, spec.per_class_mean)
        is_standard = setting == "uda" and not (wanted or max_images or unseen) and chosen == spec.pairs(spec.domains)
        published = spec.published if is_standard else {}
        rows = [summarise(title, by_task, published.get(title)) for title, by_task in scores.items()]
        metric = "per-class mean" if spec.per_class_mean else "accuracy"
        results |= {"backbone": name, "metric": metric, "rows": rows, "cases": records}
        table = (
            f"{results_table(rows)}\nThe {metric} in %, at the last epoch. ± is the standard deviation over seeds.\n"
        )
        if any(row["published"] for row in rows[1:]):
            table += "The published figures are for a ResNet tuned whole, at its best epoch by target labels.\n"
        if spec.per_class_mean:
            table += f"\n{class_table(rows)}"
    if results["rows"]:
        table += honesty_table(summarise_honesty(records))
    if labels and key not in (HARM, OPEN_SET):
        (alone,) = make_variants(["labelled-only"], (), {}, Request(tune, recipe), "ssl", teacher, namer, budget)
        results["labels"] = curves = label_curves(
            runner, cases, variants, replace(alone, uses_source=False), sorted(set(labels))
        )
        table += curves_table(curves)
        means = {title: {count: point["mean"] for count, point in curve.items()} for title, curve in curves.items()}
        write_bytes(folder / "labels.png", accuracy_by_labels(means))
    if oracle and (panels := curves_by_method(results["rows"])):
        write_bytes(folder / "curves.png", accuracy_by_epoch(panels))
    results["unseen"] = unseen
    results |= {"settings": {variant.title: variant.settings for variant in variants}}
    results |= describe_environment(runtime.device) | {"teacher_precision": runner.precision}
    markdown = f"# {key} ({setting}): {name}, seeds {listing(seeds)}\n\n{table}"
    if is_first_process():
        write_json(folder / "results.json", results)
        write_text(folder / "results.md", markdown)
    return BenchResult(folder, results, markdown)
