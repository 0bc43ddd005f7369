"""Each loss against a value worked out by hand or with plain Python."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from acclimate import losses

P = [[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]]
LOGITS, LABELS = torch.tensor(P).log(), torch.tensor([0, 1])
log = math.log


def near(value):
    return pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize(
    ("loss", "each"),
    [
        (losses.GCE(), [(1 - 0.7**0.7) / 0.7, (1 - 0.3**0.7) / 0.7]),
        (losses.SL(0.5, 2), [-0.5 * log(0.7) + 2 * 9.21034 * 0.3, -0.5 * log(0.3) + 2 * 9.21034 * 0.7]),
        (losses.MAE(), [0.6, 1.4]),
        (losses.NCE(), [log(0.7) / log(0.014), log(0.3) / log(0.018)]),
    ],
)
def test_noise_losses(loss, each):
    assert loss(LOGITS, LABELS).item() == near(sum(each) / 2)
    assert loss(LOGITS, LABELS, torch.tensor([2.0, 0.0])).item() == near(each[0])


def test_gjs():
    parts, weights = [[1, 0, 0], *P], [0.3, 0.35, 0.35]
    mixture = [sum(w * d[c] for w, d in zip(weights, parts, strict=True)) for c in range(3)]
    total = sum(
        w * d[c] * log(d[c] / mixture[c]) for w, d in zip(weights, parts, strict=True) for c in range(3) if d[c]
    )
    assert losses.GJS(0.3)(LOGITS[:1], LOGITS[1:], LABELS[:1]).item() == near(total / (-0.7 * log(0.7)))


def test_plc_relabels_only_under_the_threshold():
    plc = losses.PLC(torch.tensor([1, 1]))
    plc.correct(LOGITS, threshold=0.4)  # The ratios are 2/7 and 1/2.
    assert plc.labels.tolist() == [0, 1]
    assert plc(LOGITS, torch.arange(2)).item() == near(-log(0.7 * 0.3) / 2)


def test_entropy_and_diversity():
    mean, prior = [0.4, 0.25, 0.35], [0.5, 0.25, 0.25]
    assert losses.Entropy()(LOGITS).item() == near(-sum(p * log(p) for row in P for p in row) / 2)
    assert losses.Diversity()(LOGITS).item() == near(sum(p * log(3 * p) for p in mean))
    assert losses.Diversity(torch.tensor(prior))(LOGITS).item() == near(0.4 * log(0.8) + 0.35 * log(1.4))


def test_neighbour_losses():
    neighbours = torch.tensor([[[1.0, 0, 0], [0, 1, 0]], [[0, 0, 1], [0, 0, 1]]])
    affinity = torch.tensor([[1, 0.1], [1, 1]])
    assert losses.NeighbourAgreement()(LOGITS, neighbours, affinity).item() == near(-(0.72 + 1.2) / 2)
    assert losses.NeighbourAgreement(log=True)(LOGITS, neighbours).item() == near(-log(0.14 * 0.36) / 2)
    assert losses.AaD()(LOGITS, neighbours, 0.5).item() == near(-(0.9 + 1.2) / 2 + 0.5 * 0.19)


def test_elr_over_two_steps():
    elr = losses.ELR(num_samples=5, num_classes=3, beta=0.7)
    assert elr(LOGITS[:1], torch.tensor([3])).item() == near(log(1 - 0.3 * 0.54))
    assert elr(LOGITS[1:], torch.tensor([3])).item() == near(log(1 - 0.21 * 0.19 - 0.3 * 0.46))
    assert elr.state_dict()["bank"].sum(1).tolist() == near([0, 0, 0, 0.51, 0])


@given(seed=st.integers(0, 10**6), beta=st.floats(0.1, 0.95), classes=st.integers(2, 40))
def test_elr_gradient_matches_its_closed_form(seed, beta, classes):
    generator = torch.Generator().manual_seed(seed)
    earlier, logits = 2 * torch.randn(2, 6, classes, generator=generator)
    elr, index = losses.ELR(6, classes, beta), torch.arange(6)
    elr(earlier, index)
    elr(logits.requires_grad_(), index).backward()
    p = logits.detach().softmax(1)
    average = beta * (1 - beta) * earlier.softmax(1) + (1 - beta) * p
    by_p = -average / (1 - (average * p).sum(1, keepdim=True)) / 6
    torch.testing.assert_close(logits.grad, p * (by_p - (by_p * p).sum(1, keepdim=True)), atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_every_loss_stays_finite_on_saturated_logits(dtype):
    logits = torch.tensor([[1e4, -1e4, 0], [-1e4, 0, 1e4]], dtype=dtype, requires_grad=True)
    elr = losses.ELR(2, 3, beta=0.0).to(dtype)
    values = [loss(logits, LABELS) for loss in (losses.GCE(), losses.SL(), losses.MAE(), losses.NCE(), elr)]
    values += [loss(logits) for loss in (losses.Entropy(), losses.Diversity(), losses.PseudoLabelLoss())]
    values += [losses.GJS()(logits, logits, LABELS), losses.MarginDisparity()(logits, -logits, logits, logits)]
    total = torch.stack(values).sum()
    total.backward()
    assert total.isfinite()
    assert logits.grad.isfinite().all()
    assert total.dtype == elr.bank.dtype == torch.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: losses.ELR(3, 3, beta=1), "beta"),
        (lambda: losses.ELR(3, 4)(LOGITS, LABELS), "3 classes"),
        (lambda: losses.ELR(3, 3)(LOGITS, torch.tensor([0, -1])), "0..2"),
        (lambda: losses.GCE(q=0), "q must"),
        (lambda: losses.MAE()(LOGITS, LABELS[:1]), "2 labels"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_domain_loss_and_reversal():
    source, target = torch.tensor([[0.8]]).logit(), torch.tensor([[0.3]]).logit().requires_grad_()
    loss = losses.DomainLoss()(source, losses.GradientReversal()(target, 0.5), torch.tensor([2.0]))
    loss.backward()
    assert loss.item() == near(-(2 * log(0.8) + log(0.7)) / 2)
    assert target.grad.item() == near(-0.5 * 0.3 / 2)


def test_margin_disparity():
    first, second = LOGITS[:1], LOGITS[1:]
    assert losses.MarginDisparity()(first, second, second, first).item() == near(-4 * log(0.1) - log(0.9))


def test_utep_terms():
    assert losses.BiasLoss()(torch.tensor([[0.2, 0.5], [0.6, 0.5]])).item() == near(0.04**2)
    assert losses.normalise_uncertainty(torch.tensor([1.0, 2, 4])).tolist() == near([0, 0.25, 0.75])
    assert losses.normalise_uncertainty(torch.zeros(2)).tolist() == [0, 0]
    logits = torch.tensor([[0.8, 0.15, 0.05], [0.4, 0.3, 0.3]]).log()
    expected = -0.4 * log(0.4) - (0.925 * log(0.925) + 0.975 * log(0.975)) / 2
    assert losses.PseudoLabelLoss()(logits, torch.tensor([0.5, 0.0])).item() == near(expected)
    assert losses.PseudoLabelLoss()(logits[1:]).item() == 0


def test_aleatoric_loss_is_cross_entropy_without_variance_and_forgives_with_it():
    torch.manual_seed(0)
    loss, wrong = losses.Aleatoric(draws=2000), torch.tensor([2, 0])
    assert loss(LOGITS, torch.zeros(2), LABELS).item() == near(-log(0.21) / 2)
    assert loss(LOGITS, torch.full((2,), 1e4), wrong).item() == pytest.approx(log(3), abs=0.1)
