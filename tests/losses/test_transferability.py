import numpy as np
import pytest
import torch

from acclimate import losses, theory


@pytest.fixture(scope="module")
def estimate():
    """A discriminator trained on two Gaussians, and fresh source points where the true ratio is moderate."""
    torch.manual_seed(0)
    discriminator = losses.Discriminator(2, hidden=32, dropout=0.1)
    optimiser = torch.optim.Adam(discriminator.parameters(), 0.01)
    for step in range(400):
        optimiser.param_groups[0]["lr"] = 0.01 * (1 - step / 400)
        optimiser.zero_grad()
        losses.DomainLoss()(discriminator(torch.randn(512, 2)), discriminator(torch.randn(512, 2) + 0.6)).backward()
        optimiser.step()
    points = torch.randn(4000, 2)
    points = points[points.norm(dim=1) < 2]
    estimated = losses.density_ratio(discriminator.eval()(points)).detach().flatten().numpy()
    return estimated, theory.gaussian_density_ratio(points, [0, 0], [0.6, 0.6], 1)


def test_the_estimated_density_ratio_recovers_the_true_one(estimate):
    estimated, true = estimate
    assert true.max() > 5 * true.min()
    assert np.abs(np.log(estimated / true)).mean() < 0.08


def test_the_bound_of_eq_11_holds(estimate):
    estimated, true = estimate
    bound = theory.density_ratio_bound(1 / (1 + true), 1 / (1 + estimated), max(true.max(), estimated.max()))
    assert 0 < np.square(estimated - true).mean() <= bound
    assert theory.density_ratio_bound([0.5], [0.4], 1) == pytest.approx(0.32)


def test_the_bias_loss_lowers_the_variance():
    torch.manual_seed(0)
    discriminator, features = losses.Discriminator(8, hidden=32), 5 * torch.randn(64, 8)
    optimiser = torch.optim.Adam(discriminator.parameters(), 0.003)

    def variance():
        return losses.dropout_variance(discriminator.sample(features, 100).sigmoid()).mean().item()

    before = variance()
    for _ in range(60):
        optimiser.zero_grad()
        losses.BiasLoss()(discriminator.sample(features, 3).sigmoid()).backward()
        optimiser.step()
    assert variance() < before / 3
