"""A run's evidence: its verdict, its warnings, and the files that show them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from acclimate._analysis import review
from acclimate._auto.candidates import UNCHANGED, Selection
from acclimate._auto.judge import SCORE_MEANING
from acclimate._auto.regroup import estimated_shares
from acclimate._auto.space import Space
from acclimate._data.images import Images
from acclimate._data.tables import read_listing, table_text
from acclimate._engine.component import Batch
from acclimate._errors import UsageError
from acclimate._files import write_text
from acclimate._fitting.fit import Data, Fitted
from acclimate._fitting.plan import Plan
from acclimate._models.classifier import Classifier
from acclimate._report.page import Evidence, render_report
from acclimate._workflows.output import Output

_REVIEWED_IMAGES = 10_000
_TO_LABEL = 48


@dataclass(frozen=True)
class Outcome:
    classifier: Classifier
    before: Batch
    after: Batch
    headline: str
    explanation: str
    candidates: list[dict[str, Any]]
    score_meaning: str
    history: list[dict[str, float]]
    settings: dict[str, Any]
    transferability: dict[str, tuple[Images, Tensor, Tensor]]
    was_judged: bool


def outcome_of_method(plan: Plan, fitted: Fitted) -> Outcome:
    changed = int((fitted.before.logits.argmax(1) != fitted.after.logits.argmax(1)).sum())
    row = {"name": plan.name, "description": (plan.choices[0].kind.__doc__ or "").strip().partition("\n")[0]}
    row_rest = {"changed": changed, "score": None, "chosen": True, "outcome": "You asked for it."}
    return Outcome(
        fitted.classifier,
        fitted.before,
        fitted.after,
        f"Adapted with {plan.name}. Check the result before you use it.",
        "You named the method, so the result was not compared with your original model. --method auto does that.",
        [row | row_rest],
        "One method was run, so there is no score.",
        fitted.record.history,
        {"loop.trunk_lr": fitted.schedule.trunk_lr},
        fitted.transferability,
        was_judged=False,
    )


def outcome_of_search(selection: Selection) -> Outcome:
    chosen, tried = selection.chosen, len(selection.candidates) - 1
    if chosen.name == UNCHANGED:
        headline = "Keep your model: nothing was clearly better."
        reason = f"None of the {tried} candidates grouped these images clearly better. " * bool(tried)
        reason += "The model in this run is yours, unchanged. More images, or a few labels, may find a gain."
    else:
        headline = "Use the adapted model: it is probably better on these images."
        reason = (
            f"Of {tried} candidates, “{chosen.name}” did best: it keeps look-alike images in one class clearly "
            "more often than your original model does."
        )
    rows = []
    for candidate in selection.candidates:
        row = {
            key: getattr(candidate, key)
            for key in ("name", "description", "changed", "score", "outcome", "labelled_right")
        }
        if candidate.labelled_right is not None:
            row["outcome"] += f" Right on {candidate.labelled_right} of your labelled images, unaided."
        rows.append(row | {"chosen": candidate is chosen})
    fitted = chosen.fitted
    return Outcome(
        selection.classifier,
        selection.before,
        selection.after,
        headline,
        " ".join([reason, *selection.notes]),
        rows,
        SCORE_MEANING,
        fitted.record.history if fitted else [],
        {"chosen": chosen.name},
        {},
        was_judged=True,
    )


class Review:
    """Looks a run over without labels. On a large target, the neighbour checks use a fair sample."""

    def __init__(self, outcome: Outcome, data: Data) -> None:
        self._outcome, self._data = outcome, data
        self._before, self._after = (seen.probabilities.numpy(force=True) for seen in (outcome.before, outcome.after))
        sample = slice(_REVIEWED_IMAGES)
        neighbours = Space(outcome.before.features[sample]).wide_graph.neighbours.numpy()
        self._misfits = review.misfits(self._before[sample], neighbours)
        labelled = set(data.labelled.images.hashes if data.labelled else ())
        ranked = review.worth_labelling(
            self._before[sample], self._after[sample], neighbours, _TO_LABEL + len(labelled)
        )
        self._to_label = [index for index in ranked if data.target.hashes[index] not in labelled][:_TO_LABEL]
        # A named method may have filled absent classes by force, so its own predictions cannot show them.
        witness = outcome.after if outcome.was_judged else outcome.before
        shares = estimated_shares(Space(witness.features[sample]), witness.logits[sample]).numpy()
        misfit_count = round(len(self._misfits) * len(data.target) / len(neighbours))
        classes = outcome.classifier.classes
        self.warnings = review.warnings_about(
            self._before.argmax(1), self._after.argmax(1), shares, misfit_count, classes
        )

    def summary(self) -> dict[str, Any]:
        outcome, data = self._outcome, self._data
        sets = [data.target, *(part.images for part in (data.source, data.labelled) if part)]
        return {
            "verdict": f"{outcome.headline} {outcome.explanation}",
            "warnings": self.warnings,
            "images": len(data.target),
            "changed": int((self._before.argmax(1) != self._after.argmax(1)).sum()),
            "skipped": {name: reason for images in sets for name, reason in images.skipped.items()},
            "candidates": outcome.candidates,
            "history": outcome.history,
        }

    def write(self, folder: Output, facts: Mapping[str, Any]) -> None:
        outcome, images = self._outcome, self._data.target
        classes, names = outcome.classifier.classes, images.names
        to_label_file = _free_label_file(folder.path)
        rows = ((_absolute(names[index]), "", classes[self._after[index].argmax()]) for index in self._to_label)
        write_text(folder.staging / to_label_file, table_text(("path", "label", "suggestion"), rows))
        if outcome.transferability:
            header = ("path", "domain", "density_ratio", "uncertainty")
            write_text(folder.staging / "transferability.csv", table_text(header, self._transferability_rows()))
        evidence = Evidence(
            outcome.headline,
            outcome.explanation,
            self.warnings,
            outcome.candidates,
            outcome.score_meaning,
            images,
            classes,
            self._before,
            self._after,
            outcome.after.features.numpy(force=True),
            outcome.history,
            self._misfits,
            self._to_label,
            to_label_file,
            facts,
        )
        write_text(folder.staging / "report.html", render_report(evidence))

    def _transferability_rows(self) -> Iterator[tuple[str, str, float, float]]:
        for domain, (images, *measures) in self._outcome.transferability.items():
            names, (ratio, variance) = images.names, (np.asarray(values) for values in measures)
            yield from (
                (names[i], domain, float(f"{ratio[i]:.6g}"), float(f"{variance[i]:.6g}")) for i in images.given_order
            )


def _absolute(name: str) -> str:
    """The table must find its images from any folder. An image in memory has only a number."""
    return name if name.startswith("#") else str(Path(name).absolute())


def _free_label_file(folder: Path) -> str:
    """A name that will not overwrite a table which the user has begun to fill in."""

    def is_free(path: Path) -> bool:
        try:
            return not path.exists() or not any(row.label for row in read_listing(path).rows)
        except UsageError:
            return False

    names = ("label-next.csv" if number == 1 else f"label-next-{number}.csv" for number in count(1))
    return next(name for name in names if is_free(folder / name))
