"""What a person is asked in a run with --find: the likeliest finds, and a check of the recall and false alarms.

Each answer ranks the other images again. The check's sample is stratified by score: the alarms of either new model,
the next quarter of the images, and the rest, with chances of 9 to 3 to 1. Its intervals (see `Strata`) do not allow for
stopping by their look. An update learns from its answers too, and then draws a new sample.
"""

import zlib
from collections.abc import Collection, Mapping
from dataclasses import asdict
from functools import cached_property
from typing import Any

import numpy as np
import torch

from acclimate._analysis.checks import Alarms, FindCheck
from acclimate._analysis.strata import Strata
from acclimate._core.ranking import OTHER, UNLABELLED, Ranker, RankingData
from acclimate._models.sites import SiteCheck
from acclimate._result import Result, SearchResult
from acclimate._runs.answers import SKIPPED, Answers
from acclimate._runs.check import Measured
from acclimate._runs.questions import SUGGESTIONS, Question, Questions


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

        groups = result.row_groups
        is_learned = np.isin(groups, groups[list(strata.known)])

        def alarms(is_alarm: np.ndarray) -> Alarms:
            recall = strata.alarm_share(finds, is_alarm, True, groups)
            false_alarms = strata.alarm_share(finds, is_alarm, False, groups)
            return Alarms(recall, false_alarms)

        def as_if_unseen(names: np.ndarray, scores: np.ndarray) -> Alarms:
            """A new model has learned the labelled images, so their groups are scored as if it had not."""
            return alarms(np.where(is_learned, scores > 0, np.isin(names, sought)))

        before = alarms(np.isin(result.named(result.before), sought))
        after = as_if_unseen(result.named(result.likeliest), self._search.scores)
        teacher = None
        if result.teacher and self._search.teacher_scores is not None:
            teacher = as_if_unseen(np.array(result.classes)[result.teacher.predicted], self._search.teacher_scores)
        found = sum(counted) + sum(strata.known.values())
        skipped = sum(map(len, strata.skipped(finds)))
        return FindCheck(len(counted), found, skipped, before, after, teacher)

    def as_json(self, check: FindCheck) -> dict[str, Any]:
        return asdict(check)

    def figures_of(self, check: FindCheck, model: Measured) -> SiteCheck | None:
        by_model = {
            Measured.ORIGINAL: check.before,
            Measured.ADAPTED: check.after,
            Measured.TEACHER: check.teacher_model,
        }
        alarms = by_model[model]
        if alarms is None:
            return None
        return SiteCheck(images=check.images, found=check.found, **asdict(alarms))


def _strata_of(result: Result, search: SearchResult) -> Strata:
    """Stratify one image of each scene. Every run draws a sample of its own, so no earlier answer has shaped it."""
    evidence = result.evidence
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
    # Either model may be the one that is used, so the alarms of both are sampled the most.
    scores = search.scores if search.teacher_scores is None else np.maximum(search.scores, search.teacher_scores)
    return Strata.of(scores, known, sorted(first_rows.values()), zlib.crc32(search.scores.tobytes()))


class SearchQuestions:
    """Chooses the images to label in a search. It is used like `Questions`."""

    def __init__(self, result: Result) -> None:
        assert result.find
        evidence = result.evidence
        self._views = [RankingData.from_arrays(result.evidence.arrays, prefix) for prefix in evidence.search_prefixes]
        self._rankers = [Ranker(view, torch.arange(len(view))) for view in self._views]
        self._index = {row.tobytes(): index for index, row in enumerate(result.hashes)}
        self._rows = {key: row for key, row in evidence.scenes.items() if key in self._index}
        self._places = {result.classes.index(name): place for place, name in enumerate(result.find.classes)}
        self._result = result

    @cached_property
    def _by_class(self) -> Questions:
        return Questions(self._result)

    def contradicted(self, answers: Mapping[bytes, int]) -> dict[bytes, int]:
        """The answers that seem wrong. A find always looks unlikely, being rare, so only the others are doubted."""
        others = {key for key, label in answers.items() if label not in self._places}
        return {key: rival for key, rival in self._by_class.contradicted(answers).items() if key in others}

    def next(
        self, answers: Mapping[bytes, int], count: int, passed: Collection[bytes] = (), gone: Collection[bytes] = ()
    ) -> list[Question]:
        """The likeliest finds that are still unlabelled, one of each scene. No scene in `passed` is asked about."""
        given = [
            (self._rows[key], self._places.get(label, OTHER)) for key, label in answers.items() if key in self._rows
        ]
        rows, said = torch.tensor(given, dtype=torch.long).reshape(-1, 2).T
        here = torch.tensor(sorted(set(self._rows.values())))
        # Neither network always sees the class better, so both are heard.
        scores = sum(
            ranker.fitted(self._with_answers(view, here, rows, said)).scores(view, here).amax(1)
            for view, ranker in zip(self._views, self._rankers, strict=True)
        )
        done = {self._rows[key] for key in (*answers, *passed) if key in self._rows}
        keys = {row: key for key, row in reversed(self._rows.items()) if row not in done and key not in gone}
        ranked = [row for row in here[torch.as_tensor(scores).argsort(descending=True)].tolist() if row in keys]
        indices = [self._index[keys[row]] for row in ranked[:count]]
        return [Question(index, np.argsort(-self._result.after[index])[:SUGGESTIONS].tolist()) for index in indices]

    @staticmethod
    def _with_answers(view: RankingData, here: torch.Tensor, rows: torch.Tensor, said: torch.Tensor) -> torch.Tensor:
        """Each scene's label. Earlier days keep theirs. Today's are the answers alone, as one may be taken back."""
        return view.labels.index_fill(0, here, UNLABELLED).scatter_reduce(0, rows, said, "amax")
