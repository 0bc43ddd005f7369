"""The check of a run with --find: its recall and false alarms, from a sample that is stratified by score."""

import zlib
from collections.abc import Collection

import numpy as np

from acclimate._analysis.checks import Alarms, FindCheck
from acclimate._analysis.strata import Strata
from acclimate._core.ranking import UNLABELLED
from acclimate._result import Result
from acclimate._runs.answers import SKIPPED, Answers


class StratifiedSample:
    """A search may ask about any image, since the likeliest finds must not be held back for the check."""

    reserved = ()

    def __init__(self, result: Result) -> None:
        self._result, self._strata = result, _strata_of(result)

    def to_ask(self, answers: Answers) -> list[str]:
        asked = answers.asked
        return [key for row in self._strata.order if (key := self._result.ids[row]) not in asked]

    def teaching(self, answers: Answers) -> dict[str, str]:
        """The check's finds are precious, and the next run draws a sample of its own."""
        return answers.taught | answers.checked | answers.asked

    def measure(self, answers: Answers, gone: Collection[str] = ()) -> FindCheck | None:
        result = self._result
        assert result.find
        sought = result.find.classes
        if not answers.checked.keys() - answers.asked.keys():
            return None
        said = dict(answers.checked)
        said |= {key: label or said.get(key, SKIPPED) for key, label in answers.asked.items()}
        finds = {row: said[key] in sought if said[key] else None for row, key in enumerate(result.ids) if key in said}
        strata = self._strata.without({row for row, key in enumerate(result.ids) if key in gone and key not in said})
        if not (counted := [answer for part in strata.counted(finds) for answer in part.values()]):
            return None
        is_alarm_now = np.isin(result.named(result.likeliest), sought)
        # The model has learned the labelled images, so those are scored as if it had not.
        is_alarm_now[list(strata.known)] = result.find.scores[list(strata.known)] > 0
        before, after = (
            Alarms(*(strata.alarm_share(finds, is_alarm, of_sought) for of_sought in (True, False)))
            for is_alarm in (np.isin(result.named(result.before), sought), is_alarm_now)
        )
        found, skipped = sum(counted) + sum(strata.known.values()), sum(map(len, strata.skipped(finds)))
        return FindCheck(len(counted), found, skipped, before, after)


def _strata_of(result: Result) -> Strata:
    """One image stands for each scene. Every run draws a sample of its own, so no earlier answer has shaped it."""
    assert result.find
    scenes = dict(zip(map(bytes, result.evidence["hashes"]), result.evidence["rows"].tolist(), strict=True))
    firsts = {scenes.get(key, key): row for row, key in reversed(list(enumerate(map(bytes, result.hashes))))}
    # An image that was labelled in bulk may never have been looked at, so it can be asked about like any other.
    bulk = set(np.ravel(result.evidence.get("bulk_rows", ())).tolist())
    labels = {
        scene: label for scene, label in enumerate(result.evidence["search/own/labels"].tolist()) if scene not in bulk
    }
    known = {row: label >= 0 for scene, row in firsts.items() if (label := labels.get(scene, UNLABELLED)) != UNLABELLED}
    return Strata.of(result.find.scores, known, sorted(firsts.values()), zlib.crc32(result.find.scores.tobytes()))
