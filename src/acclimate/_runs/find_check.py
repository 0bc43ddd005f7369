"""The check of a run with --find: its recall and false alarms, from a sample that is stratified by score."""

import zlib
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

import numpy as np

from acclimate._analysis.checks import Alarms, FindCheck
from acclimate._analysis.strata import Strata
from acclimate._core.ranking import UNLABELLED
from acclimate._result import Result, SearchResult, StoredEvidence
from acclimate._runs.answers import SKIPPED, Answers
from acclimate._runs.check import Measured


class StratifiedSample:
    """The `CheckSample` of a search. It reserves no image, since the likeliest finds must not be held back."""

    reserved = ()

    def __init__(self, result: Result, search: SearchResult) -> None:
        self._result = result
        self._search = search
        self._strata = _strata_of(result, search)

    def to_ask(self, answers: Answers) -> list[str]:
        asked = answers.asked
        keys = (self._result.ids[row] for row in self._strata.order)
        return [key for key in keys if key not in asked]

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> FindCheck | None:
        """Estimate each model's recall and false alarms."""
        result = self._result
        sought = self._search.classes
        if not answers.checked.keys() - answers.asked.keys():
            return None
        said = dict(answers.checked)
        said |= {key: label or said.get(key, SKIPPED) for key, label in answers.asked.items()}
        # For each row that was asked about, whether it is a find, or None if it was skipped.
        finds = {row: said[key] in sought if said[key] else None for row, key in enumerate(result.ids) if key in said}
        strata = self._strata.without({row for row, key in enumerate(result.ids) if key in gone and key not in said})
        counted = [is_find for stratum in strata.counted(finds) for is_find in stratum.values()]
        if not counted:
            return None

        def alarms(is_alarm: np.ndarray) -> Alarms:
            recall = strata.alarm_share(finds, is_alarm, True)
            false_alarms = strata.alarm_share(finds, is_alarm, False)
            return Alarms(recall, false_alarms)

        was_alarm = np.isin(result.named(result.before), sought)
        is_alarm = np.isin(result.named(result.likeliest), sought)
        # The model has learned the labelled images, so those are scored as if it had not.
        is_alarm[list(strata.known)] = self._search.scores[list(strata.known)] > 0
        found = sum(counted) + sum(strata.known.values())
        skipped = sum(map(len, strata.skipped(finds)))
        return FindCheck(len(counted), found, skipped, alarms(was_alarm), alarms(is_alarm))

    def as_json(self, check: FindCheck) -> dict[str, Any]:
        return asdict(check)

    def figures_of(self, check: FindCheck, model: Measured) -> dict[str, Any] | None:
        if model is Measured.TEACHER:
            return None
        alarms = check.before if model is Measured.ORIGINAL else check.after
        return {"images": check.images, "found": check.found} | asdict(alarms)


def _strata_of(result: Result, search: SearchResult) -> Strata:
    """Stratify one image of each scene. Every run draws a sample of its own, so no earlier answer has shaped it."""
    evidence = StoredEvidence(result.evidence)
    first_rows: dict[int | bytes, int] = {}
    for row, key in reversed(list(enumerate(map(bytes, result.hashes)))):
        first_rows[evidence.scenes.get(key, key)] = row
    # An image that was labelled in bulk may never have been looked at, so it can be asked about like any other.
    bulk = evidence.bulk_rows
    is_find: dict[int | bytes, bool] = {
        scene: label >= 0
        for scene, label in enumerate(evidence.search_labels)
        if label != UNLABELLED and scene not in bulk
    }
    known = {row: is_find[scene] for scene, row in first_rows.items() if scene in is_find}
    return Strata.of(search.scores, known, sorted(first_rows.values()), zlib.crc32(search.scores.tobytes()))
