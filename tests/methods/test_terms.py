"""Each method's own terms: that they are in its step, with the right values, and that they do what they are for."""

from math import log

import pytest
import torch
from support import accuracy
from torch import nn
from torch.nn import functional

import acclimate
from acclimate import losses
from acclimate._engine.component import Batch, Epoch, Setup, Step
from acclimate._fitting.registry import METHODS, PLUGINS
from acclimate._methods.distil import Distillation

P = torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
SOURCE_P = torch.tensor([[0.75, 0.25], [0.5, 0.5], [0.1, 0.9]])
ANGLES = torch.tensor([0.0, 0.1, 0.5])
FEATURES = torch.stack([ANGLES.cos(), ANGLES.sin()], 1)


def terms(method, plugin=None, features=FEATURES, arrange=lambda *_: None, **options):
    """Images 0 and 1 are each other's neighbours, and image 2's is 1."""
    torch.manual_seed(0)
    kind = METHODS[method]
    parts = [kind(kind.Options(**{} if plugin else options), Setup(3, 2, 2, 3))]
    if plugin:
        parts.append(PLUGINS[plugin](PLUGINS[plugin].Options(**options), Setup(3, 2, 2, 3, method=parts[0])))
    source = Batch(torch.arange(3), 2 * FEATURES, SOURCE_P.log(), torch.tensor([0, 0, 1]))
    step = Step(
        Batch(torch.arange(3), features, P.log()), 1.0, nn.Identity(), source, view_logits=[P.log(), SOURCE_P.log()]
    )
    arrange(*parts)
    for part in parts:
        part.prepare(step)
    return parts, {name: loss for part in parts for name, loss in part.losses(step).items()}


def epoch(number, probabilities, features=FEATURES):
    return Epoch(number, 0, lambda _: Batch(torch.arange(len(features)), features, probabilities.log()))


ENTROPY = -sum(p * log(p) for p in (0.9, 0.1, 0.6, 0.4, 0.2, 0.8)) / 3
DIVERSITY = 17 / 30 * log(34 / 30) + 13 / 30 * log(26 / 30)
TO_CLASS_0 = -log(0.9 * 0.6 * 0.2) / 3
ON_SOURCE = -log(0.75 * 0.5 * 0.9) / 3


@pytest.mark.parametrize(
    ("method", "plugin", "options", "expected"),
    [
        ("self-train", None, {}, {"pseudo_label": TO_CLASS_0}),
        ("shot", None, {}, {"pseudo_label": 0.3 * TO_CLASS_0, "entropy": ENTROPY, "diversity": DIVERSITY}),
        ("tent", None, {}, {"entropy": ENTROPY}),
        ("gsfda", None, {"k": 1}, {"neighbours": -log(0.58 * 0.58 * 0.44) / 3, "diversity": DIVERSITY}),
        ("nrc", None, {"k": 1, "m": 1}, {"diversity": DIVERSITY}),
        ("aad", None, {"k": 1}, {"aad": (-(0.58 + 0.58 + 0.44) + 2 * (0.58 + 0.26 + 0.44) / 11) / 3}),
        ("elr", None, {"beta": 0.5}, {"elr": log(0.59 * 0.74 * 0.66) / 3}),
        ("shot", "elr", {"beta": 0.5, "weight": 3}, {"elr": log(0.59 * 0.74 * 0.66)}),
        ("self-train", "mae", {}, {"pseudo_label": 2 * (0.1 + 0.4 + 0.8) / 3}),
        ("self-train", "sl", {}, {"pseudo_label": 0.1 * TO_CLASS_0 - log(1e-4) * (0.1 + 0.4 + 0.8) / 3}),
        ("self-train", "nce", {}, {"pseudo_label": sum(log(p) / log(p * (1 - p)) for p in (0.9, 0.6, 0.2)) / 3}),
        (
            "self-train",
            "gjs",
            {},
            {"pseudo_label": float(losses.GJS()(P.log(), SOURCE_P.log(), torch.zeros(3).long()))},
        ),
        ("shot", "gce", {"q": 1}, {"pseudo_label": 0.3 * (0.1 + 0.4 + 0.8) / 3}),
        ("coral", None, {"weight": 2}, {"source": ON_SOURCE, "coral": 9 * float(FEATURES.T.cov().square().sum()) / 8}),
        ("mcc", None, {"temperature": 1}, {"source": ON_SOURCE, "confusion": float(losses.MCC(1)(P.log()))}),
        ("dann", None, {}, {"source": ON_SOURCE}),
        ("labelled-only", None, {}, {"source": ON_SOURCE}),
        ("transpar", None, {}, {"entropy": 0.1 * ENTROPY}),
        # One mean over both domains: the sure classes are 0.9, 0.8, 0.75 and 0.9, and the unlikely 0.1, 0.2 and 0.1.
        (
            "dann",
            "utep",
            {"negative": 0.21},
            {
                "positive_negative": -(1.8 * log(0.9) + 0.8 * log(0.8) + 0.75 * log(0.75)) / 4
                - (1.8 * log(0.9) + 0.8 * log(0.8)) / 3
            },
        ),
    ],
)
def test_a_steps_terms_by_hand(method, plugin, options, expected):
    found = terms(method, plugin, **options)[1]
    assert {name: found[name].item() for name in expected} == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("method", "term"),
    [("dann", "domain"), ("cdan", "domain"), ("cada", "domain"), ("transpar", "domain"), ("mdd", "disparity")],
)
def test_the_adversary_descends_its_loss_and_the_features_ascend_it(method, term):
    features = FEATURES.clone().requires_grad_()
    (adversary,), found = terms(method, features=features)
    found[term].backward()
    step = 0.02 * features.grad / features.grad.norm()
    assert terms(method, features=FEATURES - step)[1][term] > found[term]
    assert any(weight.grad is not None and weight.grad.any() for weight in adversary.parameters())


def test_shot_takes_its_labels_from_centroids_and_plc_corrects_only_the_doubted():
    shot = METHODS["shot"](METHODS["shot"].Options(), Setup(5, 2, 2))
    features = torch.tensor([[5.0, 0], [5, 0], [5, 0.1], [0, 5], [0, 5]])
    shot.refresh(epoch(0, torch.tensor([[0.9, 0.1], [0.9, 0.1], [0.4, 0.6], [0.1, 0.9], [0.1, 0.9]]), features))
    assert shot.labels.tolist() == [0, 0, 0, 1, 1]
    # All three are labelled 0, which is at 0.67, 1 and 0.25 of their best class.
    later = epoch(1, torch.tensor([[0.4, 0.6], [0.6, 0.4], [0.2, 0.8]]))
    found = terms("self-train", "plc", arrange=lambda _, plc: plc.refresh(later))[1]
    assert found["pseudo_label"].item() == pytest.approx(-log(0.9 * 0.6 * 0.8) / 3)


def stating(beliefs):
    """Make a discriminator give these beliefs, for the source's images and then the target's."""
    return lambda *_: torch.tensor(beliefs).logit()[:, None]


BELIEFS = [0.5, 0.5, 0.5, 0.2, 0.5, 0.9]
FOOLED = -torch.tensor([0.8, 0.5, 0.1]).log()


def test_uteps_uncertainty_weights_the_domain_loss_and_discounts_only_the_target():
    def arrange(dann, utep):
        dann.discriminator.forward = stating(BELIEFS)
        dann.sample_beliefs = lambda *_: torch.tensor([[0.2] * 6, [0.6] * 6])
        utep.target_uncertainty.copy_(torch.tensor([0.5, 0, 0]))

    found = terms("dann", "utep", arrange=arrange, negative=0, bias=1)[1]
    assert found["domain"].item() == pytest.approx((log(2) + (FOOLED * torch.tensor([1.5, 1, 1])).mean()) / 2)
    assert found["bias"].item() == pytest.approx(6 * 0.04**2)
    assert found["positive_negative"].item() == pytest.approx(-sum(q * log(q) for q in (0.75, 0.9, 0.45, 0.8)) / 4)


def test_cdan_weights_the_domain_loss_by_certainty():
    found = terms("cdan", arrange=lambda cdan: setattr(cdan.discriminator, "forward", stating(BELIEFS)))[1]
    weights = 1 + (P**P).prod(1)
    assert found["domain"].item() == pytest.approx((log(2) + (FOOLED * weights).sum() / weights.sum()) / 2)


def test_cada_classifies_what_it_attends_to_and_adds_both_aleatoric_losses():
    def arrange(cada):
        cada.attention = lambda features: torch.tensor([1.0, 0])
        cada.aleatoric.forward = lambda *_: torch.tensor(1.5)

    found = terms("cada", arrange=arrange)[1]
    expected = functional.cross_entropy(2 * FEATURES * torch.tensor([2, 1]), torch.tensor([0, 0, 1]))
    assert (found["source"].item(), found["aleatoric"].item()) == pytest.approx((expected.item(), 0.6))


def test_distillation_weights_each_image():
    weighted_targets = Distillation(None, Setup(3, 2, 2), torch.eye(2)[[0, 1, 1]], torch.tensor([3.0, 0, 1]))
    found = weighted_targets.losses(Step(Batch(torch.arange(3), FEATURES, P.log()), 0, nn.Identity()))
    assert found["pseudo_label"].item() == pytest.approx(-(3 * log(0.9) + log(0.8)) / 3)


def test_coral_mcc_and_cdan_by_hand():
    source, target = torch.tensor([[0.0, 0], [2, 2]]), torch.tensor([[0.0, 5], [0, 7]])
    # The covariances are [[2, 2], [2, 2]] and [[0, 0], [0, 2]].
    assert losses.CORAL()(source, target).item() == pytest.approx(12 / 16)
    logits = torch.tensor([[0.0, -60], [0, 0]])
    assert losses.certainty_weights(logits).tolist() == pytest.approx([2 / 1.75, 1.5 / 1.75])
    # With weights 2 and 1.5, the confusion is [[2.375, 0.375], [0.375, 0.375]].
    assert losses.MCC(1)(logits).item() == pytest.approx((0.375 / 2.75 + 0.5) / 2)
    assert losses.MCC(2)(2 * P.log()).item() == pytest.approx(losses.MCC(1)(P.log()).item())
    assert losses.Conditioning(2, 2)(torch.tensor([[2.0, 4]]), P[:1].log())[0].tolist() == pytest.approx(
        [1.8, 3.6, 0.2, 0.4]
    )


def test_cdans_projection_keeps_the_inner_products_of_the_outer_product():
    torch.manual_seed(0)
    conditioning, features, logits = (
        losses.Conditioning(256, 31),
        functional.normalize(torch.rand(4, 256)),
        9 * torch.eye(31)[[0, 0, 1, 2]],
    )
    seen, p = conditioning(features, logits), logits.softmax(1)
    torch.testing.assert_close(seen @ seen.T, (features @ features.T) * (p @ p.T), atol=0.25, rtol=0)


def changed_weights(before, after):
    states = [dict(each._classifier.named_parameters()) for each in (before, after)]
    return {name for name, weight in states[0].items() if not torch.equal(weight.cpu(), states[1][name].cpu())}


def test_adabn_takes_the_targets_statistics_and_tent_also_moves_the_norms(shapes):
    model = acclimate.load(shapes.model)
    adabn, tent = (
        acclimate.adapt(model, shapes.target, method=name, batch_size=30, tune=tune)
        for name, tune in (("adabn", None), ("tent", "all"))
    )
    assert not changed_weights(model, adabn.model)
    norms = {name for name, layer in model._classifier.named_modules() if "BatchNorm" in type(layer).__name__}
    assert {name.rpartition(".")[0] for name in changed_weights(model, tent.model)} == norms
    assert tent.predictions.confidences.mean() > adabn.predictions.confidences.mean()
    assert min(accuracy(each.model, shapes.target) for each in (adabn, tent)) > accuracy(model, shapes.target) + 0.25

    first, seen = adabn.model._classifier.trunk.network[0], []
    with first[0].register_forward_hook(lambda _, __, output: seen.append(output)):
        adabn.model.predict(shapes.target)
    torch.testing.assert_close(first[1].running_mean, seen[-1].mean((0, 2, 3)), atol=1e-4, rtol=0)
