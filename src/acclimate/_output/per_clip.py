"""One steadied answer for each clip, from the predictions for its frames."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from acclimate._data.places import PATH
from acclimate._errors import UsageError
from acclimate._models.alarm import Alarm, scores_from
from acclimate._output.predictions import Predictions


def by_clip(batches: Iterable[Predictions], alarm: Alarm | None) -> Iterator[Predictions]:
    """A row for each run of one clip's frames, and each still's own. A clip that was skipped part-way gets none."""
    clip: _Frames | None = None
    for batch in batches:
        if any(batch.boxes):
            raise UsageError("--per-clip is for whole frames, since a clip's boxes may be of several things.")
        batch = replace(batch, _place_columns=(PATH,))
        if clip and clip.path in batch.skipped:
            clip = None
        done = [batch[:0]]
        batch = replace(batch, skipped={})
        clips = [None if seconds is None else path for path, seconds in zip(batch.paths, batch.seconds, strict=True)]
        for path, run in groupby(range(len(batch)), clips.__getitem__):
            part = batch[list(run)]
            if clip and clip.path != path:
                done.append(clip.answer())
                clip = None
            if path is None:
                done.append(part)
            else:
                clip = clip or _Frames(path, part, alarm)
                clip.add(part)
        yield Predictions._joined(done)
    if clip:
        yield clip.answer()


class _Frames:
    """What is kept of one clip's predictions: their sums and, for a model with an alarm, each frame's score."""

    def __init__(self, path: str, first: Predictions, alarm: Alarm | None) -> None:
        self.path = path
        self._alarm = alarm
        self._row = first[:1]
        self._count = 0
        self._needs_review = False
        self._probabilities = np.zeros(len(first.classes))
        self._embeddings = None if first.embeddings is None else np.zeros(first.embeddings.shape[1])
        self._scores: list[np.ndarray] = []

    def add(self, frames: Predictions) -> None:
        self._count += len(frames)
        # The stated accuracy is of single frames, so one doubtful frame sends the clip.
        self._needs_review |= frames.review is not None and bool(frames.review.any())
        self._probabilities += frames.probabilities.sum(0)
        if self._embeddings is not None and frames.embeddings is not None:
            self._embeddings += frames.embeddings.sum(0)
        if self._alarm:
            self._scores.append(frames.scores)

    def answer(self) -> Predictions:
        """The mean of the frames' probabilities. Those of the sought classes are scaled to give the clip's score."""
        mean = self._probabilities / self._count
        if self._alarm:
            is_sought = self._alarm.among(self._row.classes)
            mean = mean.clip(np.finfo(np.float32).tiny)
            score = clip_score(np.concatenate(self._scores), self._alarm)
            mean[is_sought] *= math.exp(score - scores_from(mean[None], is_sought)[0])
            mean /= mean.sum()
        probabilities = mean[None].astype(np.float32)
        return replace(
            self._row,
            _names=[self.path],
            labels=[self._row.classes[probabilities.argmax()]],
            confidences=probabilities.max(1),
            probabilities=probabilities,
            review=None if self._row.review is None else np.array([self._needs_review]),
            embeddings=None if self._embeddings is None else (self._embeddings / self._count)[None].astype(np.float32),
        )


def clip_score(scores: np.ndarray, alarm: Alarm) -> float:
    """How far a clip is past the threshold, by Simes's test, which holds a clip to the false alarms of one frame.

    The k-th highest of n frames must be n / k times rarer than the threshold. So one clear frame raises an alarm, and
    so do many faint ones. How rare a score is, is our own guess: that usual scores thin out exponentially, at the rate
    at which they do from their median to the threshold.
    """
    if alarm.sites:
        median = max(float(np.median(site.others)) for site in alarm.sites.values()) - alarm.threshold
    else:
        # An export keeps no scores, so the clip's own stand in.
        median = float(np.median(scores))
    thinning = math.log(0.5 / alarm.false_alarms)
    scale = max(0, -median) / thinning if thinning > 0 else 0
    ranks = np.arange(len(scores), 0, -1)
    return float((np.sort(scores) - scale * np.log(len(scores) / ranks)).max())
