"""Labels that the user picked out, and classes that the user added."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import acclimate
from acclimate._api.classes import with_new_classes
from acclimate._core.deciding import decide
from acclimate._core.evidence import Evidence, Opinion
from acclimate._core.space import Space
from acclimate._core.unknown import find_unknowns


def pool_with_a_wrong_group(seed):
    """Four groups of 90. The last is of class 1, but both opinions take it for class 0."""
    generator, groups = torch.Generator().manual_seed(seed), torch.arange(360) % 4
    features = 2 * torch.eye(24)[groups] + 0.5 * torch.randn(360, 24, generator=generator)
    said = torch.eye(3)[groups % 3]
    opinions = (Opinion(name, 3 * said + torch.randn(360, 3, generator=generator), name) for name in ("model", "other"))
    return Evidence(tuple(opinions), Space(features)), groups


@pytest.mark.parametrize("seed", range(3))
def test_renaming_a_group_reaches_its_unlabelled_images_and_no_others(seed):
    evidence, groups = pool_with_a_wrong_group(seed)
    rows = (groups == 3).nonzero()[:60, 0]
    as_if_asked = replace(evidence, label_rows=rows, labels=torch.ones(60, dtype=torch.long))
    decision = decide(replace(as_if_asked, bulk_rows=rows))
    is_right = decision.predicted == torch.tensor([0, 1, 2, 1])[groups]
    assert decision.outcome == "adopt"
    assert min(is_right[groups == group].float().mean() for group in range(4)) > 0.9
    assert decision.uncertainty == decide(evidence).uncertainty
    # Taken for a fair sample, the same labels would speak against the opinions everywhere.
    assert (decide(as_if_asked).predicted[groups == 0] == 0).float().mean() < 0.5


def test_many_answers_of_none_do_not_make_every_image_unknown():
    evidence, groups = pool_with_a_wrong_group(0)
    rejected = find_unknowns(replace(evidence, unknown_rows=(groups == 3).nonzero()[:60, 0])).rejected.float()
    assert rejected[groups == 3].mean() > 0.9
    assert rejected[groups != 3].mean() < 0.05


@pytest.mark.parametrize("rename", [{}, {"0": "1"}])
def test_a_new_class_changes_no_prediction_until_it_is_taught(gaussians, rename):
    points = gaussians.target[0]
    rejecting = acclimate.adapt(
        acclimate.select_classes(gaussians.model, rename=rename), points, unknown=True, epochs=2
    )
    wider = with_new_classes(rejecting.model, ["new", "newer"])
    assert wider.classes == [*rejecting.model.classes[:-1], "new", "newer", "(unknown)"]
    assert np.array_equal(wider.predict(points).labels, rejecting.predictions.labels)
