"""The evidence behind a run: saving it, and deciding again from it with no network and no image.

In a benchmark's files, a run's saved evidence is called its pool.
"""

import io
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate import Model, Run
from acclimate._adapt.auto.opinions import lda_opinion
from acclimate._bench.image_sets import Labelled
from acclimate._bench.tables import SOURCE_ONLY
from acclimate._core.config import CONFIG, Config
from acclimate._core.deciding import decide
from acclimate._core.evidence import Evidence
from acclimate._core.hypotheses import hypotheses_of
from acclimate._core.space import Space
from acclimate._files import write_bytes
from acclimate._models.profile import Profile
from acclimate._models.profile_file import profile_from, profile_parts
from acclimate._models.tensor_files import as_bytes, from_bytes
from acclimate._result import ADOPT, UNCHANGED
from acclimate._runs.result_file import read_result, write_result

_PROFILE = ".profile.safetensors"
_TRUTH = ".truth.npy"
_VERDICT = ("decision", "unreliable", "estimated_accuracy", "accuracy_range")


@dataclass(frozen=True)
class SavedCase:
    """The evidence of one run, with what is needed to score a decision on it.

    Attributes:
        record: The case's record in results.json.
        rows: Each image's row in the evidence.
        truth: Each image's class, or -1 where it is not scored.
    """

    record: dict[str, Any]
    evidence: Evidence
    rows: np.ndarray
    truth: np.ndarray
    profile: Profile | None = None

    @property
    def before(self) -> float:
        """The source model's accuracy, in %."""
        return float(self.record["seen_accuracy"][SOURCE_ONLY])

    def accuracy(self, probabilities: Any) -> float:
        """The accuracy in % of a labelling of the evidence's rows."""
        predicted = np.asarray(probabilities).argmax(1)[self.rows]
        return 100 * float((predicted == self.truth)[self.truth >= 0].mean())

    def without(self, *opinions: str) -> "SavedCase":
        """The case as if those opinions had never been asked. With the profile goes all that was measured by it."""
        evidence = self.evidence
        if "profile" in opinions:
            model = replace(evidence.model, shift=math.inf)
            unmeasured: dict[str, Any] = dict.fromkeys(("usual_shares", "likeness", "source_accuracy"))
            evidence = replace(evidence, opinions=(model, *evidence.opinions[1:]), **unmeasured)
        kept = tuple(opinion for opinion in evidence.opinions if opinion.name not in opinions)
        return replace(self, evidence=replace(evidence, opinions=kept))


@dataclass(frozen=True)
class Replayed:
    """A decision that was taken again.

    Accuracies are in %, and are those of the chosen pseudo-labels, before a model is trained on them.
    """

    decision: str
    unreliable: bool
    before: float
    after: float


def outputs_of(run: Run, rows: np.ndarray) -> dict[str, np.ndarray]:
    """A run's predictions for some of its images, with their confidence, and each epoch's if it traced them."""
    result = run._result
    outputs = {"predicted": result.after.argmax(1)[rows], "confidence": result.after.max(1)[rows]}
    if result.trace is not None:
        outputs["trace"] = result.trace[:, rows]
    return outputs


def verdict_of(run: Run) -> dict[str, Any] | None:
    """What a run said of its own result, or None for a method that does not judge it."""
    result = run._result
    if not result.was_judged:
        return None
    said = {key: run.details[key] for key in _VERDICT}
    return said | {"chosen": result.chosen, "reasons": [reason.code for reason in result.reasons]}


def save_evidence(path: Path, run: Run, profiled: Model | None) -> bool:
    """Save a run's evidence, and say whether it has any.

    The profile of the model `profiled` goes beside it, so that a replay can ask for its opinion again.
    """
    result = run._result
    if not result.evidence:
        return False
    write_result(path, result, None)
    if profiled and profiled._profile:
        facts, arrays = profile_parts(profiled._profile)
        write_bytes(path.with_suffix(_PROFILE), as_bytes(arrays, json.dumps(facts)))
    return True


def save_truth(path: Path, target: Labelled) -> None:
    """Save the true labels in a file beside the evidence, so that nothing which decides is ever handed them."""
    labels = dict(zip(target.images.hashes, target.labels.tolist(), strict=True))
    content = io.BytesIO()
    np.save(
        content, np.array([labels.get(row.tobytes(), -1) for row in read_result(path)[0].evidence.arrays["hashes"]])
    )
    write_bytes(path.with_suffix(_TRUTH), content.getvalue())


def saved_case(path: Path, record: dict[str, Any]) -> SavedCase:
    """Read what `save_evidence` and `save_truth` wrote."""
    arrays = read_result(path)[0].evidence.arrays
    evidence = Evidence.from_arrays(arrays)
    profile = None
    if path.with_suffix(_PROFILE).exists() and any(opinion.name == "profile" for opinion in evidence.opinions):
        tensors, facts = from_bytes(path.with_suffix(_PROFILE).read_bytes())
        profile = profile_from(facts, tensors, evidence.class_count)
    return SavedCase(record, evidence, arrays["rows"], np.load(path.with_suffix(_TRUTH)), profile)


def saved_cases(folder: Path, row: str = "auto") -> Iterator[SavedCase]:
    """The cases in a folder of results for which this row saved its evidence."""
    for record in json.loads((folder / "results.json").read_bytes())["cases"]:
        if "file" in record["pools"].get(row, ()):
            yield saved_case(folder / record["pools"][row]["file"], record)


def candidate_accuracies(case: SavedCase) -> dict[str, float]:
    """The accuracy in % of each labelling that the run could choose: the source model's, and each hypothesis's."""
    accuracies = {UNCHANGED: case.before}
    for hypothesis in hypotheses_of(case.evidence, CONFIG):
        accuracies[hypothesis.assumes.value] = case.accuracy(hypothesis.probabilities)
    return accuracies


def replayed(case: SavedCase, config: Config = CONFIG) -> Replayed:
    """Decide again, by today's code and with these constants."""
    evidence = _evidence_under(config, case)
    decision = decide(evidence, config)
    is_adopted = decision.outcome == ADOPT
    given = evidence.model.logits.argmax(1)
    after = decision.estimate(decision.predicted if is_adopted else given)
    accuracy = case.accuracy(decision.probabilities) if is_adopted else case.before
    unreliable = decision.is_unreliable(after.value, is_adopted)
    return Replayed(decision.outcome, unreliable, case.before, accuracy)


def _evidence_under(config: Config, case: SavedCase) -> Evidence:
    """The evidence, with the parts made again that were shaped by constants which `config` changes."""
    evidence = case.evidence
    space = evidence.space
    # A space keeps its views once they are made, and these two constants shape them.
    if (config.neighbours, config.whitening_power) != (space.config.neighbours, space.config.whitening_power):
        evidence = replace(evidence, space=Space(space.features, config))
    if case.profile and config.target_spread != CONFIG.target_spread:
        again = lda_opinion(case.profile, space.features, config)
        opinions = tuple(again if opinion.name == again.name else opinion for opinion in evidence.opinions)
        evidence = replace(evidence, opinions=opinions)
    return evidence
