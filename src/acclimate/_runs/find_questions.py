"""Labelling as a search: the likeliest finds are asked about first, and each answer ranks the rest again."""

from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import torch

from acclimate._core.ranking import OTHER, UNLABELLED, Ranker, RankingData
from acclimate._result import Result, StoredEvidence
from acclimate._runs.questions import SUGGESTIONS, Question, Questions


class SearchQuestions:
    """Chooses the images to label in a search. It is used like `Questions`."""

    def __init__(self, result: Result) -> None:
        assert result.find
        evidence = StoredEvidence(result.evidence)
        self._views = [RankingData.from_arrays(result.evidence, prefix) for prefix in evidence.search_prefixes]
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

    def next(self, answers: Mapping[bytes, int], count: int, passed: Collection[bytes] = ()) -> list[Question]:
        """The likeliest finds that are still unlabelled, one of each scene. No scene in `passed` is asked about."""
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
        return [Question(index, np.argsort(-self._result.after[index])[:SUGGESTIONS].tolist()) for index in indices]

    @staticmethod
    def _with_answers(view: RankingData, here: torch.Tensor, rows: torch.Tensor, said: torch.Tensor) -> torch.Tensor:
        """Each scene's label. Earlier days keep theirs. Today's are the answers alone, as one may be taken back."""
        return view.labels.index_fill(0, here, UNLABELLED).scatter_reduce(0, rows, said, "amax")
