"""The images of the grid: a class, a group, the unknowns or the answers."""

from collections.abc import Collection
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from acclimate._data.labels.labelled import UNKNOWN
from acclimate._label.asking import contradicted
from acclimate._label.opened import OpenRun
from acclimate._runs.answers import SKIPPED, Answers

MOST_SHOWN = 5000
_ONLY_ANSWER = {"skipped": SKIPPED, "none": UNKNOWN, "checked_none": UNKNOWN}


class Selection(BaseModel):
    """Which images to show. `name` is for the kind "class". Groups count from 1, and 0 is all of them."""

    kind: Literal[
        "class", "unknown", "changed", "review", "answers", "contradicted", "skipped", "none", "checked", "checked_none"
    ]
    name: str = ""
    group: NonNegativeInt = 0
    order: Literal["typical", "doubtful"] = "typical"


def grid(run: OpenRun, answers: Answers, selection: Selection, to_review: Collection[str] = ()) -> dict[str, Any]:
    """The selected images with their answers, as JSON. `to_review` has those of the kind "review".

    The check's images are never shown beside a prediction, which would sway their answers. `hidden` counts them.
    """
    is_check = selection.kind.startswith("checked")
    doubts = contradicted(run, answers)
    labels = answers.checked if is_check else answers.given
    if selection.kind in ("class", "unknown", "changed", "review"):
        hidden = {*run.sample.reserved, *answers.checked}
        keys, groups = _predicted(run, selection, to_review)
    else:
        hidden = set()
        groups = []
        only = _ONLY_ANSWER.get(selection.kind)
        keys = [key for key in reversed(labels) if only in (None, labels[key])]
        doubted = [key for key in keys if key in doubts]
        rest = [key for key in keys if key not in doubts]
        keys = doubted if selection.kind == "contradicted" else doubted + rest
    asked = answers.asked
    absent = hidden | run.gone
    shown = [key for key in keys if key not in absent]
    return {
        "images": [
            {
                "id": key,
                "answer": labels.get(key),
                "kept": None if is_check else answers.kept.get(key),
                "rival": doubts.get(key),
                "is_bulk": key not in asked,
            }
            for key in shown[:MOST_SHOWN]
        ],
        "count": len(shown),
        "hidden": len(hidden.intersection(keys) - run.gone),
        "groups": [sum(run.result.ids[row] not in absent for row in rows) for rows in groups],
    }


def _predicted(run: OpenRun, selection: Selection, to_review: Collection[str]) -> tuple[list[str], list[np.ndarray]]:
    """The images that are selected by their predictions, in order, and the groups that they fall into."""
    result = run.result
    groups = run.groups
    if selection.kind == "class":
        rows = np.flatnonzero(result.named(result.after) == selection.name)
    elif selection.kind == "unknown":
        rows = groups.of_no_class
    elif selection.kind == "review":
        rows = np.flatnonzero([key in to_review for key in result.ids])
    else:
        rows = np.flatnonzero(result.before.argmax(1) != result.likeliest.argmax(1))
    parts = groups.split(rows)
    if 0 < selection.group <= len(parts):
        rows = parts[selection.group - 1]
    ordered = groups.by_typicality(rows) if selection.order == "typical" else groups.by_doubt(rows)
    return [result.ids[row] for row in ordered], parts
