"""The class prior: given by the user, or estimated from the model's own predictions."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from acclimate._core.logits import shares_of
from acclimate._core.space import Space
from acclimate._data.labels.labelled import Labelled
from acclimate._data.python_inputs import as_path
from acclimate._data.tables.class_files import SHARE_TITLES, read_pairs, read_shares
from acclimate._data.tables.text import class_named
from acclimate._engine.component import Capability
from acclimate._errors import UsageError, listing
from acclimate._fitting.fit import Data
from acclimate._fitting.plan import Plan, Request
from acclimate._fitting.registry import METHODS
from acclimate._fitting.workbench import Workbench
from acclimate._models.classifier import Classifier
from acclimate._models.profile import Profile
from acclimate._progress import say

_ESTIMATED_FROM = 10_000
_SUREST = 0.95
_TOTALS = ("total", "grand total", "sum")


def estimated_shares(space: Space, logits: Tensor) -> Tensor:
    """The class shares once neighbours have shared their predictions, which outvotes scattered errors."""
    return shares_of(space.wide_graph.spread(_tempered(logits.cpu())))


def _tempered(logits: Tensor) -> Tensor:
    """Probabilities, softened if need be so that an over-confident model can still be outvoted."""
    for _ in range(40):
        probabilities = logits.softmax(1)
        if probabilities.max(1).values.quantile(0.9) <= _SUREST:
            break
        logits = logits / 1.2
    return probabilities


def source_prior(profile: Profile | None, source: Labelled | None) -> Tensor:
    """The class shares of the source: from its images, or else from its profile."""
    if source:
        return torch.bincount(torch.from_numpy(source.labels), minlength=len(source.classes)) / len(source)
    if profile is None:
        raise UsageError(
            "--prior source needs the class shares of the training images, and this model does not record them. Give "
            "those images with --source, add a profile with `acclimate profile`, or give the shares in a file."
        )
    return profile.counts / profile.counts.sum()


def with_estimated_prior(workbench: Workbench, start: Classifier, data: Data) -> Data:
    """The data with the prior that `--prior estimate` asks for."""
    sample = torch.arange(min(len(data.target), _ESTIMATED_FROM))
    features = workbench.encoder(start, "head", data.target).activations(data.target)[sample]
    logits = workbench.forward_pass(start, data.target).logits[sample]
    return replace(data, prior=estimated_shares(Space(features), logits))


def with_prior(plan: Plan, request: Request) -> Plan:
    """The plan for a run with a prior other than the uniform one."""
    if not plan.provides(Capability.DIVERSITY):
        able = [name for name, method in METHODS.items() if Capability.DIVERSITY in method.provides]
        raise UsageError(
            f"{plan.name} has no diversity term, so it cannot use the class shares of --prior. Leave --prior out, or "
            f"choose one of: {listing(able)}."
        )
    # Centring features on the target is itself a push towards equal shares.
    if "loop.freeze_statistics" in request.settings:
        return plan
    return replace(plan, schedule=plan.schedule.model_copy(update={"freeze_statistics": True}))


def given_prior(prior: Any, classes: Sequence[str]) -> Tensor:
    """Shares from a mapping or a `label,share` table. Counts will do, and a class that is left out has none."""
    if prior == "uniform":
        return torch.ones(len(classes)) / len(classes)
    if isinstance(prior, Mapping):
        origin = "The prior"
        pairs = list(prior.items())
    elif path := as_path(prior):
        origin = str(path)
        rows = read_pairs(path, SHARE_TITLES)
        pairs = [(name, share) for name, share in rows if name in classes or name.lower() not in _TOTALS]
    else:
        raise UsageError(
            'The prior must be "source", "uniform", "estimate", a file, or a mapping from class names to shares.'
        )

    names = [class_named(name, classes) for name, _ in pairs]
    if unknown := set(names) - set(classes):
        raise UsageError(
            f"{origin} names classes that the model lacks: {listing(map(repr, sorted(unknown)))}. "
            f"The model's are: {listing(classes, 40)}."
        )
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"{origin} gives {repeated[0]!r} more than one share. Give each class once.")
    given = dict(zip(names, read_shares(pairs, origin), strict=True))
    total = sum(given.values())
    if not total:
        raise UsageError(f"{origin} gives no class a share. Give a row for each class, such as `{classes[0]},0.25`.")
    shares = (f"{name} {100 * given.get(name, 0) / total:.3g}%" for name in classes)
    say(f"{origin} gives these class shares: {listing(shares, 40)}.")
    return torch.tensor([given.get(name, 0.0) for name in classes]) / total
