"""From trained models to a `Result`."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional

from acclimate._auto.core.space import Space
from acclimate._auto.prior import estimated_shares
from acclimate._data.images import Images
from acclimate._engine.component import Batch
from acclimate._models.classifier import Classifier
from acclimate._models.sample import Sample
from acclimate._result import Result

_REVIEWED_IMAGES = 10_000


class RunModels(NamedTuple):
    """The model to use, the best guess where the decision is `unsure`, and one on the teacher if there is a teacher.

    Attributes:
        evidence: Images of the site, with the opinions of them that must be stored, and the targets that were taught.
        is_trusted: Whether nothing casts doubt on those targets.
        kept: The keys of the earlier sites that the adapted model was taught too.
        kept_by_teacher: The same for the model on the teacher.
    """

    chosen: Classifier
    best_guess: Classifier | None = None
    teacher_model: Classifier | None = None
    evidence: Sample | None = None
    is_trusted: bool = False
    kept: frozenset[str] = frozenset()
    kept_by_teacher: frozenset[str] = frozenset()


def result_of(
    classifier: Classifier, images: Images, before: Batch, after: Batch, was_judged: bool, *rest: Any, **facts: Any
) -> Result:
    sample = slice(_REVIEWED_IMAGES)
    # A named method may have filled absent classes by force, so its own predictions cannot show them.
    witness = after if was_judged else before

    def widened(values: torch.Tensor) -> np.ndarray:
        """With a column for `(unknown)`, where only the new model has that output."""
        return functional.pad(values, (0, len(classifier.classes) - values.shape[-1])).numpy(force=True)

    return Result(
        classifier.classes,
        images.hash_array,
        widened(before.probabilities),
        widened(after.probabilities),
        after.features[sample].numpy(force=True),
        Space(before.features[sample]).wide_graph.neighbours.numpy(),
        widened(estimated_shares(Space(witness.features[sample]), witness.logits[sample])),
        was_judged,
        *rest,
        **facts,
    )
