import copy

import pytest
import torch

from acclimate._engine.sgd import SGD


def ours(network, momentum):
    return SGD(list(network.parameters()), 0.1, momentum, 0.01, momentum > 0)


def torchs(network, momentum):
    return torch.optim.SGD(network.parameters(), 0.1, momentum, 0, 0.01, momentum > 0, fused=True)


def train(network, optimiser, steps):
    for step in steps:
        optimiser.zero_grad()
        images = torch.randn(4, 3, 5, 5, generator=torch.Generator().manual_seed(step))
        network["used"](images).square().mean().backward()
        optimiser.param_groups[0]["lr"] = optimiser.defaults["lr"] / (1 + step)
        optimiser.step()


@pytest.mark.parametrize("momentum", [0, 0.9])
@pytest.mark.parametrize("first", [ours, torchs])
def test_it_steps_as_torchs_does_and_resumes_from_the_state_of_either(first, momentum):
    torch.manual_seed(0)
    expected = torch.nn.ModuleDict({"unused": torch.nn.Linear(2, 2), "used": torch.nn.Conv2d(3, 2, 3)})
    network = copy.deepcopy(expected.to(memory_format=torch.channels_last))
    train(expected, torchs(expected, momentum), range(6))

    train(network, before := first(network, momentum), range(3))
    (after := ours(network, momentum)).load_state_dict(copy.deepcopy(before.state_dict()))
    train(network, after, range(3, 6))
    torch.testing.assert_close(network.state_dict(), expected.state_dict(), atol=0, rtol=0)
