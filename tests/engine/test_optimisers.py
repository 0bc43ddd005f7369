import copy

import pytest
import torch

import acclimate
from acclimate._engine.checkpoint import restore_optimiser, snapshot
from acclimate._engine.schedule import Schedule


def trunk_optimiser(network, settings):
    return Schedule(**settings).optimisers([], list(network.parameters()))[1]


def train(network, optimiser, steps):
    for step in steps:
        optimiser.zero_grad()
        images = torch.randn(4, 3, 5, 5, generator=torch.Generator().manual_seed(step))
        network["used"](images).square().mean().backward()
        optimiser.step()


@pytest.mark.parametrize("settings", [{"trunk_optimiser": "sgd"}, {"trunk_optimiser": "sgd", "momentum": 0}, {}])
def test_an_optimiser_resumes_bit_for_bit_from_its_momenta_in_any_layout(settings):
    torch.manual_seed(0)
    expected = torch.nn.ModuleDict({"unused": torch.nn.Linear(2, 2), "used": torch.nn.Conv2d(3, 2, 3)})
    network = copy.deepcopy(expected.to(memory_format=torch.channels_last))
    train(expected, trunk_optimiser(expected, settings), range(6))

    before = trunk_optimiser(network, settings)
    train(network, before, range(3))
    saved = snapshot(before.state_dict())
    # The release's checkpoints do not say that the step is fused.
    del saved["param_groups"][0]["fused"]
    for buffers in saved["state"].values():
        buffers.update({name: values.contiguous() for name, values in buffers.items()})

    after = trunk_optimiser(network, settings)
    restore_optimiser(after, saved)
    train(network, after, range(3, 6))
    assert after.param_groups[0]["fused"]
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), atol=0, rtol=0)


def test_a_model_adapts_alike_where_the_caller_has_switched_gradients_off(shapes):
    expected = acclimate.adapt(shapes.model, shapes.target, method="shot", epochs=1)
    with torch.no_grad():
        run = acclimate.adapt(shapes.model, shapes.target, method="shot", epochs=1)
    assert run.predictions.probabilities.tolist() == expected.predictions.probabilities.tolist()
