"""The problems that a benchmark sets: a source and a target, split by a seed as the setting asks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from acclimate import UsageError
from acclimate._bench.datasets import Dataset, Domain, find_fields
from acclimate._bench.image_sets import Images, Labelled, Reader
from acclimate._errors import listing

WHOLE = "whole"
# The share of a target that most suites keep from adaptation and score, as the images that come later.
LATER_SHARE = 0.25
_TRAINING_SHARE = 0.4
_SSDA_SHARE = 0.01
_SSL_PER_CLASS = 3


@dataclass(frozen=True)
class Task:
    """One adaptation to run. It gets `images`, and its model is scored on `target`, and on `unseen` if there is one.

    Attributes:
        training: What the source model is trained on. In SSL that is the few labelled target images.
        source: The source images, for a method that takes them.
        labelled: The target images whose labels adaptation gets.
        is_untrained: The source model gets a random head, and no training.
    """

    name: str
    training: Labelled
    images: Images
    target: Labelled
    source: Labelled | None = None
    labelled: Labelled | None = None
    unseen: Labelled | None = None
    is_untrained: bool = False

    def on(self, target: Labelled) -> "Task":
        """The same task, adapted to and scored on another target."""
        return replace(self, images=target.images, target=target)

    def with_unseen(self, share: float, seed: int) -> "Task":
        """The same task, with a share of the target kept away from adaptation."""
        seen, unseen = self.target.split(share, seed)
        return replace(self.on(seen), unseen=unseen)


@dataclass(frozen=True)
class Case:
    """A task with its seed. The tables group cases by `dataset`, and by `scenario`, which is the kind of target."""

    dataset: str
    scenario: str
    task: Task
    seed: int


def make_task(name: str, source: Labelled, target: Labelled, setting: str, seed: int) -> Task:
    """The task of a setting: unsupervised (uda), semi-supervised (ssda), or a few labels and no source (ssl)."""
    if setting == "uda":
        return Task(name, source, target.images, target, source)
    generator = np.random.default_rng(seed)
    if setting == "ssda":
        chosen = generator.permutation(len(target))[: max(1, round(_SSDA_SHARE * len(target)))]
    else:
        by_class = [np.flatnonzero(target.labels == label) for label in np.unique(target.labels)]
        chosen = np.concatenate([generator.permutation(members)[:_SSL_PER_CLASS] for members in by_class])
    labelled = target.subset(chosen)
    rest = target.apart_from(chosen)
    if setting == "ssda":
        return Task(name, source, rest.images, rest, source, labelled)
    return Task(name, labelled, rest.images, rest, None, labelled)


def in_three_parts(domain: Labelled, seed: int) -> tuple[Labelled, Labelled, Labelled]:
    """For a domain that is both trained on and adapted to: the images to train on, to adapt to, and to score."""
    rest, training = domain.split(_TRAINING_SHARE, seed)
    seen, later = rest.split(LATER_SHARE / (1 - _TRAINING_SHARE), seed)
    return training, seen, later


def chosen_pairs(dataset: Dataset, domains: list[str], given: Sequence[str], setting: str) -> list[tuple[str, str]]:
    """The pairs of source and target that were asked for, or else all. In SSL each target is its own source."""
    available = {f"{source}:{target}": (source, target) for source, target in dataset.pairs(domains)}
    refuse_unknown_pairs(given, list(available))
    pairs = [available[pair] for pair in dict.fromkeys(given or available)]
    if setting == "ssl":
        return list(dict.fromkeys((target, target) for _, target in pairs))
    return pairs


def refuse_unknown_pairs(given: Sequence[str], available: Sequence[str]) -> None:
    """Refuse a value of `--pair` that names none of the pairs."""
    for pair in given:
        if pair not in available:
            raise UsageError(f"Unknown pair {pair!r}. Choose from: {listing(available, 30)}.")


def pair_task(
    pair: tuple[str, str], domains: Mapping[str, Domain], read: Reader, setting: str, unseen: float, seed: int
) -> Task:
    """The task of one pair. Its unseen images are that share of the target, or else the target's test list."""
    source_name, target_name = pair
    source = read(domains[source_name].path)
    target = domains[target_name]
    name = target_name if setting == "ssl" else " → ".join(pair)
    task = make_task(name, source, read(target.path).matched_to(source.classes), setting, seed)
    if unseen:
        task = task.with_unseen(unseen, seed)
    elif target.test:
        task = replace(task, unseen=read(target.test).matched_to(source.classes))
    if not task.target:
        raise UsageError(f"{target_name} is too small for this setting: no images are left to score.")
    return task


def field_cases(
    root: Path, read: Reader, seeds: Sequence[int], pairs: Sequence[str] = (), setting: str = "uda", unseen: float = 0
) -> list[Case]:
    """A case for each seed and each pair of domains in ROOT/SET/DOMAIN, or for only the `pairs` that are given."""
    sets = find_fields(root)
    available = {name: [":".join(pair) for pair in Dataset().pairs(list(domains))] for name, domains in sets.items()}
    refuse_unknown_pairs(pairs, [pair for own in available.values() for pair in own])
    cases = []
    for seed, (name, domains) in product(seeds, sets.items()):
        wanted = [pair for pair in available[name] if pair in pairs or not pairs]
        if not wanted:
            continue
        for pair in chosen_pairs(Dataset(), list(domains), wanted, setting):
            task = pair_task(pair, domains, read, setting, unseen, seed)
            cases.append(Case(name, WHOLE, replace(task, name=f"{name}: {task.name}"), seed))
    return cases
