"""`bench days`: one model that goes round three sites for nine days, and one site's images in ten batches.

Each day's files take the names of the day before's and are then deleted, and only `RUN/model` is carried on.
"""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._analysis.metrics import balanced_accuracy
from acclimate._api.drift import drift
from acclimate._api.run import Run
from acclimate._bench.days_tables import by_row, days_tables
from acclimate._bench.runner import Runner
from acclimate._bench.sites import CAMERA, DAYS_AT_A_SITE, SOURCE, TARGET, SiteImages, three_sites
from acclimate._bench.tables import Record, markdown_table
from acclimate._bench.tasks import Case
from acclimate._bench.variants import Variant
from acclimate._data.images import Images, open_images
from acclimate._data.labels.labelled import Labelled
from acclimate._loading.load import load
from acclimate._loading.model import Model
from acclimate._progress import muted, say

_ROUND = (TARGET, CAMERA, SOURCE)
_DRIFT_BATCH, _BATCHES, _LATER_SHARE = 50, 10, 0.25


def run_days(
    runner: Runner, cases: Sequence[tuple[int, Case]], variants: Sequence[Variant], device: str
) -> tuple[list[Record], str]:
    records: list[Record] = []
    for seed, case in cases:
        training, sites = three_sites(case.task, seed, runner.folder / "other-camera")
        for variant in variants:
            with muted():
                first = runner.profiled(replace(case.task, training=training), variant.arguments["teacher"], seed)
                days = list(_nine_days(runner, first, sites, variant, seed, device))
            start = {name: _accuracy(runner, first, site.later) for name, site in sites.items()}
            records.append({"case": case.task.name, "seed": seed, "row": variant.title, "start": start, "days": days})
            say(f"{case.task.name}, seed {seed}, {variant.title}: done")
    return records, days_tables(records)


def _nine_days(
    runner: Runner, model: Model, sites: dict[str, SiteImages], variant: Variant, seed: int, device: str
) -> Iterator[Record]:
    """No run is told its site. `adapted` has the sites that a run has adapted the model to, and the source."""
    adapted, generator = {SOURCE}, np.random.default_rng(seed)
    teacher: Any = runner.teacher(variant.arguments["teacher"])
    names = {SOURCE: SOURCE}
    for day in range(DAYS_AT_A_SITE * len(_ROUND)):
        here = _ROUND[day % len(_ROUND)]
        run, model = _one_day(runner, model, sites[here].days[day // len(_ROUND)].images, variant, seed)
        adapted |= {here} if run.decision == "adopt" else set()
        known_as = names.setdefault(here, run.site) if run.site not in names.values() else names.get(here)
        status = {site.name: site.is_served for site in model._memory.sites}
        expected = {row["site"]: row for row in run.details["earlier_sites"] if row["after"] is not None}
        record: Record = {"site": here, "decision": run.decision, "recognised": known_as == run.site, "sites": {}}
        for name, site in sites.items():
            batch = site.later.subset(generator.permutation(len(site.later))[:_DRIFT_BATCH])
            found = drift(model, batch.images, teacher=teacher, device=device)
            change = expected.get(names.get(name, "")) if run.decision == "adopt" and name != here else None
            record["sites"][name] = {
                "accuracy": _accuracy(runner, model, site.later),
                "balanced_accuracy": _balanced_accuracy(runner, model, site.later),
                "was_adapted_to": name in adapted,
                "is_served": name in adapted
                if variant.arguments["keep_source"] is not False
                else status.get(names.get(name, ""), False),
                "drifted": found.drifted,
                "is_named": found.site == names.get(name),
                "expected_change": change and 100 * (change["after"] - change["before"]),
            }
        yield record


def _one_day(runner: Runner, model: Model, images: Images, variant: Variant, seed: int) -> tuple[Run, Model]:
    with _scratch(runner.folder) as folder:
        (today := folder / "today").mkdir()
        for number, name in enumerate(images.names):
            if Path(name).is_file():
                shutil.copyfile(name, today / f"{number:04}{Path(name).suffix}")
            else:
                images.picture(number).save(today / f"{number:04}.png")
        run = runner.adapted(model, open_images(today, images.scale.rules), variant, seed)
        run.model.save(folder / "model")
        return run, load(folder / "model")._at(None)


@contextmanager
def _scratch(parent: Path) -> Iterator[Path]:
    parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".day-", dir=parent) as folder:
        yield Path(folder)


def run_batches(
    runner: Runner, cases: Sequence[tuple[int, Case]], variants: Sequence[Variant]
) -> tuple[list[Record], str]:
    """Three quarters of a target, at once and a tenth a day. The rest is scored."""
    records: list[Record] = []
    for seed, case in cases:
        seen, later = case.task.target.split(_LATER_SHARE, seed)
        batches = [seen.subset(rows).images for rows in np.array_split(np.arange(len(seen)), _BATCHES)]
        for variant in variants:
            with muted():
                chain = [runner.profiled(case.task, variant.arguments["teacher"], seed)]
                at_once = runner.adapted(chain[0], seen.images, variant, seed).model
                for batch in batches:
                    chain.append(_one_day(runner, chain[-1], batch, variant, seed)[1])
            models = {"never adapted": chain[0], "the first day": chain[1], "ten days": chain[-1], "at once": at_once}
            scores = {title: _accuracy(runner, model, later) for title, model in models.items()}
            sites = len(chain[-1]._memory.sites) - 1
            records.append(
                {"case": case.task.name, "seed": seed, "row": variant.title, "accuracy": scores, "sites": sites}
            )
            say(f"{case.task.name}, seed {seed}, {variant.title}: done")
    titles = list(records[0]["accuracy"])
    lines = [
        [f"{each['case']}, {each['row']}", *(f"{each['accuracy'][title]:.1f}" for title in titles)] for each in records
    ]
    lines += [
        [f"**{row}**", *(f"{np.mean([each['accuracy'][title] for each in some]):.1f}" for title in titles)]
        for row, some in by_row(records).items()
    ]
    return records, markdown_table(["accuracy on later images, %", *titles], lines)


def _accuracy(runner: Runner, model: Model, data: Labelled) -> float:
    return 100 * float((runner.predicted(model, data.images) == data.labels).mean())


def _balanced_accuracy(runner: Runner, model: Model, data: Labelled) -> float:
    return 100 * balanced_accuracy(runner.predicted(model, data.images), data.labels)
