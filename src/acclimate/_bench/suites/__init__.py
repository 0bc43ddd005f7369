"""The suites, by the name that `bench` takes. To add one, write a file with a `Suite` and list it here."""

from typing import Any

from acclimate import UsageError
from acclimate._bench.datasets import DATASETS, plain_name
from acclimate._bench.suite import Suite
from acclimate._bench.suites import batches, dataset, days, drift, field, find, harm, unknown
from acclimate._errors import listing

SUITES: dict[str, Suite[Any]] = {
    **{name: dataset.suite_of(data) for name, data in DATASETS.items()},
    "field": field.SUITE,
    "harm": harm.SUITE,
    "unknown": unknown.SUITE,
    "drift": drift.SUITE,
    "days": days.SUITE,
    "batches": batches.SUITE,
    "find": find.SUITE,
}


def suite_name(given: str) -> str:
    """The key in `SUITES` that a user means, in whatever case and punctuation."""
    names = {plain_name(name): name for name in SUITES} | {"visdac": "visda"}
    if plain_name(given) not in names:
        raise UsageError(f"Unknown data set {given!r}. Choose from: {listing(SUITES)}.")
    return names[plain_name(given)]
