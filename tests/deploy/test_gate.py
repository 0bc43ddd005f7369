"""The guard that keeps a confirmed candidate out of service if the source would lose by it."""

import pytest
import torch

import acclimate
from acclimate._deploy.gate import losing_sites
from acclimate._loading.model import Model
from acclimate._sites.forgetting import estimated_source_accuracy


def at_source(model):
    return estimated_source_accuracy(model._classifier, model._memory.source)


def worn_down(model, accuracy):
    """The model, leaning to its first class until it has just under this accuracy at the source."""
    while at_source(model) >= accuracy:
        model = Model(model._classifier.shifted(torch.tensor([0.1, 0, 0])), model._training, memory=model._memory)
    return model


@pytest.mark.parametrize("name", ["model", "teacher-model"])
def test_small_losses_at_the_source_do_not_add_up(waiting, original, name):
    at_first = at_source(acclimate.load(original))
    adapted = acclimate.load(waiting / "run-1" / name)
    dock = adapted._memory.named("dock")[0].key
    serving = worn_down(adapted, at_first - 0.02)
    candidate = worn_down(serving, at_first - 0.04)
    assert at_source(serving) - at_source(candidate) < 0.03
    assert losing_sites(serving, adapted, dock) == []
    assert losing_sites(candidate, serving, dock) == ["source"]
