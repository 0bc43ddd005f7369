import copy

import numpy as np
import pytest
import timm
import torch
import torchvision
from support import randomise_statistics
from torch import nn

import acclimate
from acclimate._models.architectures import Architecture
from acclimate._models.freeze_boundary import FreezeBoundary
from acclimate._models.top import Top
from acclimate._models.trunk import Trunk

INPUTS = torch.randn(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def seam_of(network, tune):
    return FreezeBoundary(
        Trunk(randomise_statistics(network), Architecture(library="custom", name="x")), tune, INPUTS[:1]
    )


@pytest.mark.parametrize(
    ("build", "stage"),
    [
        (lambda: torchvision.models.resnet18(num_classes=3), "layer4"),
        (lambda: timm.create_model("vit_tiny_patch16_224", num_classes=0, img_size=32), "blocks.11"),
        (lambda: timm.create_model("convnext_atto", num_classes=0), "stages.3"),
        (lambda: timm.create_model("efficientnet_b0", num_classes=0), "blocks.6"),
        (lambda: timm.create_model("mobilenetv3_small_050", num_classes=0), "blocks.4"),
        (lambda: torchvision.models.mobilenet_v3_small(num_classes=3), "features.11"),
        (lambda: timm.create_model("vit_base_patch16_siglip_224", img_size=32, depth=2), "blocks.1"),
    ],
)
def test_last_cuts_before_the_last_stage_and_changes_no_output(build, stage):
    seam = seam_of(build(), "last")
    assert (seam.stage_name, seam.position) == (stage, "stage")
    torch.testing.assert_close(seam(seam.before(INPUTS)), seam.trunk(INPUTS))


def test_a_skip_connection_across_the_seam_falls_back_to_a_live_trunk():
    class Skipping(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1)

        def forward(self, inputs):
            return (self.second(self.first(inputs)) + inputs).mean((2, 3))

    seam = seam_of(Skipping(), "last")
    assert seam.position == "pixels"
    assert len(seam.trainable()) == 2


@pytest.mark.parametrize(
    ("tune", "changes"),
    [
        ("head", set()),
        ("norm", {"0.1", "1.1", "2.1", "3.1"}),
        ("last", {"3.0", "3.1"}),
        ("all", {f"{stage}.{layer}" for stage in range(4) for layer in (0, 1)}),
    ],
)
def test_each_level_changes_only_its_own_layers(tune, changes, shapes):
    model = acclimate.load(shapes.model)
    adapted = acclimate.adapt(model, shapes.target, method="shot", tune=tune, epochs=1).model
    before, after = (each._classifier.trunk.network.state_dict() for each in (model, adapted))
    assert {key[:3] for key in before if not torch.equal(before[key].cpu(), after[key].cpu())} == changes
    torch.testing.assert_close(*(each._classifier.top.head.cpu().state_dict() for each in (model, adapted)))


def test_the_identity_neck_starts_as_the_identity_and_folds_into_the_head():
    torch.manual_seed(0)
    top, features = Top.from_linear(torch.randn(5, 600), torch.randn(5)), torch.randn(40, 600) + 3
    original = copy.deepcopy(top)
    top.add_identity_neck(features[:10], has_bias=True)
    np.testing.assert_allclose(top(features)[1].detach(), original(features)[1].detach(), atol=1e-3)
    nn.init.normal_(top.neck.layers[0].weight, std=0.1)
    assert top.finished().state_dict().keys() == original.state_dict().keys()
    np.testing.assert_allclose(top.finished()(features)[1].detach(), top(features)[1].detach(), atol=1e-3)
