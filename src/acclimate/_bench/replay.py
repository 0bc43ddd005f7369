"""Deciding again from the pools that a benchmark saved, with no network and no image."""

import io
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from acclimate._adapt.auto.opinions import profiles_opinion
from acclimate._bench.tables import SOURCE_ONLY
from acclimate._core.config import CONFIG, Config
from acclimate._core.deciding import decide
from acclimate._core.evidence import Evidence
from acclimate._core.hypotheses import explain
from acclimate._core.space import Space
from acclimate._data.labels.labelled import Labelled
from acclimate._files import write_bytes
from acclimate._models.profile import Profile
from acclimate._models.profile_file import profile_from, profile_parts
from acclimate._models.tensor_files import as_bytes, from_bytes
from acclimate._result import ADOPT, UNCHANGED
from acclimate._runs.result_file import read_result

_PROFILE = ".profile.safetensors"


@dataclass(frozen=True)
class SavedCase:
    """`truth` has a class for each image, or -1 where it is not scored. `rows` has its row in the pool."""

    record: dict[str, Any]
    evidence: Evidence
    rows: np.ndarray
    truth: np.ndarray
    profile: Profile | None = None

    @property
    def before(self) -> float:
        return float(self.record["seen_accuracy"][SOURCE_ONLY])

    def accuracy(self, probabilities: Any) -> float:
        predicted = np.asarray(probabilities).argmax(1)[self.rows]
        return 100 * float((predicted == self.truth)[self.truth >= 0].mean())

    def without(self, *opinions: str) -> "SavedCase":
        """As if those had never been asked. With the profile goes all that was measured by it."""
        evidence = self.evidence
        if "profile" in opinions:
            model = replace(evidence.model, shift=math.inf)
            unmeasured: dict[str, Any] = dict.fromkeys(("usual_shares", "likeness", "source_accuracy"))
            evidence = replace(evidence, opinions=(model, *evidence.opinions[1:]), **unmeasured)
        kept = tuple(opinion for opinion in evidence.opinions if opinion.name not in opinions)
        return replace(self, evidence=replace(evidence, opinions=kept))


@dataclass(frozen=True)
class Replayed:
    """Accuracies and estimates are in %, and are those of the chosen labels, before any teaching."""

    decision: str
    unreliable: bool
    before: float
    after: float
    estimates: tuple[float, float]


def save_truth(path: Path, target: Labelled) -> None:
    """The labels go in a file beside the pool, so that nothing which decides is ever handed them."""
    labels = dict(zip(target.images.hashes, target.labels.tolist(), strict=True))
    content = io.BytesIO()
    np.save(content, np.array([labels.get(row.tobytes(), -1) for row in read_result(path)[0].evidence["hashes"]]))
    write_bytes(path.with_suffix(".truth.npy"), content.getvalue())


def save_profile(path: Path, profile: Profile) -> None:
    """Beside the pool, so that a replay can ask for its opinion again."""
    facts, arrays = profile_parts(profile)
    write_bytes(path.with_suffix(_PROFILE), as_bytes(arrays, json.dumps(facts)))


def saved_case(path: Path, record: dict[str, Any]) -> SavedCase:
    arrays, profile = read_result(path)[0].evidence, None
    evidence = Evidence.from_arrays(arrays)
    if path.with_suffix(_PROFILE).exists() and any(opinion.name == "profile" for opinion in evidence.opinions):
        tensors, facts = from_bytes(path.with_suffix(_PROFILE).read_bytes())
        profile = profile_from(facts, tensors, evidence.class_count)
    return SavedCase(record, evidence, arrays["rows"], np.load(path.with_suffix(".truth.npy")), profile)


def saved_cases(folder: Path, row: str = "auto") -> Iterator[SavedCase]:
    for record in json.loads((folder / "results.json").read_bytes())["cases"]:
        if "file" in record["pools"].get(row, ()):
            yield saved_case(folder / record["pools"][row]["file"], record)


def candidate_accuracies(case: SavedCase) -> dict[str, float]:
    explained = {each.assumes.value: case.accuracy(each.probabilities) for each in explain(case.evidence, CONFIG)}
    return {UNCHANGED: case.before} | explained


def replayed(case: SavedCase, config: Config = CONFIG) -> Replayed:
    # A space keeps its views once they are made, and these two constants shape them.
    space, evidence = case.evidence.space, case.evidence
    if (config.neighbours, config.whitening_power) != (space.config.neighbours, space.config.whitening_power):
        evidence = replace(evidence, space=Space(space.features, config))
    if case.profile and config.target_spread != CONFIG.target_spread:
        again = profiles_opinion(case.profile, space.features, config)
        evidence = replace(
            evidence, opinions=tuple(again if each.name == again.name else each for each in evidence.opinions)
        )
    decision, model = decide(evidence, config), evidence.model.logits.argmax(1)
    is_adopted = decision.outcome == ADOPT
    before, after = (decision.estimate(each) for each in (model, decision.predicted if is_adopted else model))
    accuracy = case.accuracy(decision.probabilities) if is_adopted else case.before
    unreliable = decision.is_unreliable(after.value, is_adopted)
    return Replayed(decision.outcome, unreliable, case.before, accuracy, (100 * before.value, 100 * after.value))
