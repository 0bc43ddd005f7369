"""Labelling as a search: the likeliest finds are asked about first, and each answer ranks the rest again."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import torch

from acclimate._core.ranking import OTHER, UNLABELLED, Ranker, RankingData
from acclimate._result import Result
from acclimate._runs.questions import SUGGESTIONS, Question, Questions


class SearchQuestions:
    def __init__(self, result: Result) -> None:
        assert result.find
        spaces = dict.fromkeys(key.rpartition("/")[0] for key in result.evidence if key.startswith("search/"))
        self._views = [RankingData.from_arrays(result.evidence, space) for space in spaces]
        self._rankers = [Ranker(view, torch.arange(len(view))) for view in self._views]
        self._index = {row.tobytes(): index for index, row in enumerate(result.hashes)}
        rows = zip(map(bytes, result.evidence["hashes"]), result.evidence["rows"].tolist(), strict=True)
        self._rows = {key: row for key, row in rows if key in self._index}
        self._places = {result.classes.index(name): place for place, name in enumerate(result.find.classes)}
        self._result = result

    @cached_property
    def _by_class(self) -> Questions:
        return Questions(self._result)

    def contradicted(self, answers: Mapping[bytes, int]) -> dict[bytes, int]:
        """A find always looks unlikely, being rare, so only the other answers are doubted."""
        others = {key for key, label in answers.items() if label not in self._places}
        return {key: rival for key, rival in self._by_class.contradicted(answers).items() if key in others}

    def next(self, answers: Mapping[bytes, int], count: int, passed: Collection[bytes] = ()) -> list[Question]:
        """Images are named by their hashes. Those in `passed` are not asked, nor any frame of the same scene."""
        given = [
            (self._rows[key], self._places.get(label, OTHER)) for key, label in answers.items() if key in self._rows
        ]
        rows, said = torch.tensor(given, dtype=torch.long).reshape(-1, 2).T
        here = torch.tensor(sorted(set(self._rows.values())))
        # Neither network always sees the class better, so both are heard.
        scores = sum(
            ranker.fitted(self._with_answers(view, here, rows, said))(view.features[here]).amax(1)
            for view, ranker in zip(self._views, self._rankers, strict=True)
        )
        done = {self._rows[key] for key in (*answers, *passed) if key in self._rows}
        keys = {row: key for key, row in reversed(self._rows.items())}
        ranked = [row for row in here[torch.as_tensor(scores).argsort(descending=True)].tolist() if row not in done]
        indices = [self._index[keys[row]] for row in ranked[:count]]
        return [Question(each, np.argsort(-self._result.after[each])[:SUGGESTIONS].tolist()) for each in indices]

    @staticmethod
    def _with_answers(view: RankingData, here: torch.Tensor, rows: torch.Tensor, said: torch.Tensor) -> torch.Tensor:
        """The labels of earlier days stay. Those of these images are the answers alone, since one may be taken back."""
        return view.labels.index_fill(0, here, UNLABELLED).scatter_reduce(0, rows, said, "amax")
