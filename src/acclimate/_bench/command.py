"""`bench`: check the options, run a suite, and write its results."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from acclimate import Reading, UsageError
from acclimate._bench.image_sets import Reader
from acclimate._bench.networks import environment_of
from acclimate._bench.store import remove_stale
from acclimate._bench.suite import Benchmark, Findings, Options, Suite
from acclimate._bench.suites import SUITES, suite_name
from acclimate._bench.variants import Request, make_variants, recipe_for, source_backbone
from acclimate._defaults import DEFAULT_BUDGET, DEFAULT_NAMER, DEFAULT_TEACHER
from acclimate._errors import listing
from acclimate._files import StrPath, write_bytes, write_json, write_text
from acclimate._loading.class_names import as_names
from acclimate._output.guard import check_file, first_line_matches
from acclimate._progress import is_first_process

_HEADING = r"# [\w-]+ \((uda|ssda|ssl)\): .*, seeds .*"


@dataclass(frozen=True)
class BenchResult:
    """What `bench` measured. Accuracies are percentages.

    `results` is the content of results.json in the folder `path`, and `markdown` that of results.md.
    """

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

    Started again with the same output folder, it goes on from the runs that are finished. If acclimate's code has
    changed, it deletes their models and predictions, and starts afresh.

    Args:
        dataset: office31, office-home, visda, domainnet, pacs, digits, folder, field, harm, unknown, drift, days,
            batches or find. The docstrings in `acclimate._bench.suites` say what each measures.
        root: A data set's domains. For field, drift, days, batches and find it is laid out as SET/DOMAIN/CLASS. For
            harm and unknown it holds data sets, such as office31/ and field/.
        methods: Rows such as "shot+elr" or "shot+elr:elr.beta=0.9". auto also takes source=yes, profile=no,
            namer=none, unknown=yes, keep-source=no, and asked=onnx, probabilities or labels.
        plugins: Plug-ins to add to every row.
        setting: "uda", "ssda" (1% of the target labelled) or "ssl" (3 labelled images a class, and no source).
        pairs: Only these pairs, such as "amazon:webcam".
        sweep: Options with the values to try, such as {"elr.beta": [0.5, 0.9]}.
        classes: Only these classes, as a list or a file.
        max_images: At most this many images from each domain.
        unseen: A share of each target that adaptation never sees, scored in a column of its own. The suites drift,
            days, batches and find have their own split, and pass this over.
        labels: Numbers of target labels at which to score each auto row too, with a plot in labels.png.
        oracle: Add a column with the best epoch by target labels, and plot every epoch in curves.png.
        gates: Whether G-SFDA starts from a source model with gates.
        force: Replace a results.json or results.md that `bench` did not write.
        find: For `find`, the class of each set that is made rare.
    """
    name = suite_name(dataset)
    suite = SUITES[name]
    # Every seed is checked now, though each run puts its own in the request.
    requests = [Request(tune, recipe_for(name, recipe), epochs, batch_size, seed, settings or {}) for seed in seeds]
    options = Options(
        name=name,
        root=Path(root).expanduser(),
        setting=setting,
        seeds=list(dict.fromkeys(seeds)),
        pairs=pairs,
        classes=classes,
        max_images=max_images,
        unseen=unseen,
        labels=labels,
        oracle=oracle,
        find=as_names(find),
        backbone=str(backbone) if backbone else None,
        image_size=image_size,
        teacher=teacher,
        namer=namer,
        budget=budget,
        request=requests[0] if requests else Request(),
        device=device,
    )
    _check_options(suite, options)
    rows = methods or _default_rows(suite, plugins, labels)
    variants = make_variants(
        rows, plugins, sweep or {}, options.request, setting, teacher, namer, budget, oracle, gates
    )
    folder = Path(output or _default_folder(options)).expanduser()
    _check_outputs(folder, options, force)
    environment = environment_of(device)
    read = Reader.of(classes, suite.classes, max_images, reading, skip_bad)
    benchmark = Benchmark(options, variants, folder, source_backbone(backbone, options.request, setting), read)

    cases = suite.open_cases(benchmark)
    read.refuse_unmatched()
    findings = suite.run(benchmark, cases)
    return _written(benchmark, findings, environment)


def _check_options(suite: Suite[Any], options: Options) -> None:
    if options.setting not in ("uda", "ssda", "ssl"):
        raise UsageError(f"Unknown setting {options.setting!r}. Choose uda, ssda or ssl.")
    has_too_few_images = options.max_images is not None and options.max_images < 2
    if not options.seeds or not 0 <= options.unseen < 1 or has_too_few_images:
        raise UsageError(
            "A benchmark needs at least one seed, an --unseen share from 0 to under 1, and --max-images of 2 or more."
        )
    if suite.check:
        suite.check(options)
    if options.labels and (not suite.takes_labels or options.setting != "uda" or min(options.labels) < 1):
        raise UsageError(
            "--labels takes numbers of 1 or more. It works only with a data set, `field`, `harm` or `unknown`, and "
            "without --setting."
        )
    if options.find and not suite.takes_find:
        raise UsageError("--find goes only with `bench find`.")


def _default_rows(suite: Suite[Any], plugins: Sequence[str], labels: Sequence[int]) -> Sequence[str]:
    if plugins:
        return ["shot"]
    return suite.rows_with_labels if labels else suite.rows


def _default_folder(options: Options) -> Path:
    if options.setting == "uda":
        return Path("results", options.name)
    return Path("results", f"{options.name}-{options.setting}")


def _check_outputs(folder: Path, options: Options, force: bool) -> None:
    """Refuse to replace a file that `bench` did not write. A plot is known by the results beside it."""
    inputs = [options.classes]
    check_file(folder / "results.json", inputs, force, _is_earlier_results)
    check_file(folder / "results.md", inputs, force, first_line_matches(_HEADING))
    for plot, is_drawn in (("labels.png", options.labels), ("curves.png", options.oracle)):
        if is_drawn:
            check_file(folder / plot, inputs, force, lambda _: _is_earlier_results(folder / "results.json"))


def _is_earlier_results(path: Path) -> bool:
    try:
        return {"dataset", "setting", "seeds", "rows"} <= json.loads(path.read_bytes()).keys()
    except (ValueError, AttributeError, FileNotFoundError):
        return False


def _written(benchmark: Benchmark, findings: Findings, environment: Mapping[str, Any]) -> BenchResult:
    options = benchmark.options
    results = {
        "dataset": options.name,
        "setting": options.setting,
        "seeds": options.seeds,
        "recipe": options.request.recipe,
        "max_images": options.max_images,
        **findings.results,
        "unseen": options.unseen,
        "settings": {variant.title: variant.settings for variant in benchmark.variants},
        **environment,
    }
    heading = f"# {options.name} ({options.setting}): {listing(findings.backbones)}, seeds {listing(options.seeds)}"
    markdown = f"{heading}\n\n{findings.tables}"
    if is_first_process():
        for name, content in findings.plots.items():
            write_bytes(benchmark.folder / name, content)
        write_json(benchmark.folder / "results.json", results)
        write_text(benchmark.folder / "results.md", markdown)
        # The evidence behind the results that these replace can go now.
        remove_stale(benchmark.folder)
    return BenchResult(benchmark.folder, results, markdown)
