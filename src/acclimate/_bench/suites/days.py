"""`bench days`: what one model gains and forgets as it goes round three sites for nine days.

ROOT is laid out as SET/DOMAIN/CLASS. The sites are a pair's target, that target through a darker and noisier camera,
and its source. The model is trained on 40% of the source. Another 35% of each domain is dealt into three days, and the
last quarter is scored after every day. No run has labels, is told its site or is confirmed.

It reports the accuracy at each site, how far each ends under its best day, and whether `adapt` and `drift` knew it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from acclimate import Model
from acclimate._bench.cases import Case, in_three_parts
from acclimate._bench.image_sets import Labelled, in_parts, through_other_camera
from acclimate._bench.networks import remembered_sites
from acclimate._bench.runner import Runner
from acclimate._bench.scores import accuracy
from acclimate._bench.suite import Benchmark, Findings, Suite, check_plain_auto, open_fields
from acclimate._bench.tables import Record, count_of, figure, grouped, markdown_table, mean_figure
from acclimate._bench.variants import Variant
from acclimate._progress import muted, say

_SOURCE = "source"
_TARGET = "target"
_CAMERA = "camera"
_SITES = (_SOURCE, _TARGET, _CAMERA)
_ROUND = (_TARGET, _CAMERA, _SOURCE)
_DAYS_AT_A_SITE = 3
_DRIFT_BATCH = 50


@dataclass(frozen=True)
class _SiteImages:
    """A site's images. None is in two of the `days`, and those that come `later` are never adapted to."""

    days: list[Labelled]
    later: Labelled


def _run(benchmark: Benchmark, cases: list[Case]) -> Findings:
    runner = benchmark.runner()
    records = []
    for case in cases:
        training, sites = _three_sites(case, benchmark.folder / "other-camera")
        for variant in benchmark.variants:
            with muted():
                first = runner.profiled(replace(case.task, training=training), variant.teacher, case.seed)
                days = list(_nine_days(runner, first, sites, variant, case.seed))
            start = {
                name: accuracy(runner.networks.predicted(first, site.later.images), site.later.labels)
                for name, site in sites.items()
            }
            records.append(
                {"case": case.task.name, "seed": case.seed, "row": variant.title, "start": start, "days": days}
            )
            say(f"{case.task.name}, seed {case.seed}, {variant.title}: done")
    tables = "\n".join([_accuracy_table(records), _loss_table(records), _drift_table(records)])
    return Findings.of_cases(benchmark.backbone, records, tables)


def _three_sites(case: Case, folder: Path) -> tuple[Labelled, dict[str, _SiteImages]]:
    """The source model's training images, and each site's. The other camera's files are kept in `folder`."""
    training, source = _divided(case.task.training, case.seed)
    _, target = _divided(case.task.target, case.seed)
    days = [through_other_camera(day, folder) for day in target.days]
    camera = _SiteImages(days, through_other_camera(target.later, folder))
    return training, {_SOURCE: source, _TARGET: target, _CAMERA: camera}


def _divided(domain: Labelled, seed: int) -> tuple[Labelled, _SiteImages]:
    training, seen, later = in_three_parts(domain, seed)
    return training, _SiteImages(in_parts(seen, _DAYS_AT_A_SITE), later)


def _nine_days(
    runner: Runner, model: Model, sites: dict[str, _SiteImages], variant: Variant, seed: int
) -> Iterator[Record]:
    """Each day's record: what the run made of that day's site, and how the model then does at all three.

    No run is told its site.
    """
    generator = np.random.default_rng(seed)
    adapted_to = {_SOURCE}
    # The name that the model has given each site.
    known_as = {_SOURCE: _SOURCE}
    for day in range(_DAYS_AT_A_SITE * len(_ROUND)):
        visit, place = divmod(day, len(_ROUND))
        here = _ROUND[place]
        run, model = runner.one_day(model, sites[here].days[visit].images, variant, seed)
        expected = {}
        if run.decision == "adopt":
            adapted_to.add(here)
            expected = _expected_changes(run.details["earlier_sites"])
        if run.site not in known_as.values():
            known_as.setdefault(here, run.site)
        served = adapted_to
        if variant.arguments["keep_source"] is False:
            is_served = dict(remembered_sites(model))
            served = {name for name, own_name in known_as.items() if is_served.get(own_name)}

        scores = {}
        for name, site in sites.items():
            batch = site.later.subset(generator.permutation(len(site.later))[:_DRIFT_BATCH])
            found = runner.drift(model, batch.images, variant.teacher)
            predicted = runner.networks.predicted(model, site.later.images)
            scores[name] = {
                "accuracy": accuracy(predicted, site.later.labels),
                "balanced_accuracy": accuracy(predicted, site.later.labels, per_class_mean=True),
                "was_adapted_to": name in adapted_to,
                "is_served": name in served,
                "drifted": found.drifted,
                "is_named": found.site == known_as.get(name),
                "expected_change": None if name == here else expected.get(known_as.get(name, "")),
            }
        yield {"site": here, "decision": run.decision, "recognised": known_as.get(here) == run.site, "sites": scores}


def _expected_changes(earlier_sites: Sequence[Record]) -> dict[str, float]:
    """The change of accuracy in points that a run expects at each earlier site, where it can tell."""
    return {row["site"]: 100 * (row["after"] - row["before"]) for row in earlier_sites if row["after"] is not None}


def _curves(cases: Sequence[Record], site: str, key: str = "accuracy") -> np.ndarray:
    """A site's figures, with a row for each case and a column for each day."""
    return np.array([[day["sites"][site][key] for day in case["days"]] for case in cases])


def _accuracy_table(records: Sequence[Record]) -> str:
    lines = []
    for row, cases in grouped(records, "row").items():
        for site in _SITES:
            start = mean_figure([case["start"][site] for case in cases])
            lines.append([row, site, start, *map(figure, _curves(cases, site).mean(0))])
    days = [f"{number}: {day['site']}" for number, day in enumerate(records[0]["days"], 1)]
    return markdown_table(["accuracy on later images, %", "site", "start", *days], lines)


def _loss_table(records: Sequence[Record]) -> str:
    """How far each site ends under its best day. That day is taken in each case, and then the cases are averaged."""
    lines = []
    for row, cases in grouped(records, "row").items():
        for site in _SITES:
            plain = _curves(cases, site)
            balanced = _curves(cases, site, "balanced_accuracy")
            losses = plain.max(1) - plain[:, -1]
            balanced_losses = balanced.max(1) - balanced[:, -1]
            changes = np.diff(plain, prepend=[[case["start"][site]] for case in cases])
            errors = np.abs(_curves(cases, site, "expected_change").astype(float) - changes)
            error = np.nanmean(errors) if np.isfinite(errors).any() else None
            lines.append([row, site, *map(figure, [losses.mean(), losses.max(), balanced_losses.mean(), error])])
    header = ["points under its best day", "site", "mean", "worst case", "mean, balanced"]
    return markdown_table([*header, "the expected change's error"], lines)


def _drift_table(records: Sequence[Record]) -> str:
    lines = []
    for row, cases in grouped(records, "row").items():
        days = [day for case in cases for day in case["days"]]
        sites = [site for day in days for site in day["sites"].values()]
        outcomes = [
            [site["drifted"] is False for site in sites if site["is_served"]],
            [site["is_named"] for site in sites if site["is_served"]],
            [site["drifted"] is True for site in sites if not site["is_served"]],
            [day["recognised"] for day in days],
        ]
        lines.append([row, *map(count_of, outcomes)])
    header = ["drift", "quiet at a served site", "which it names", "found at another", "`adapt` knew the site"]
    return markdown_table(header, lines)


SUITE: Suite[list[Case]] = Suite(open_fields, _run, rows=("auto", "auto:keep-source=no"), check=check_plain_auto)
