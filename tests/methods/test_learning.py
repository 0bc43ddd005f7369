"""Each method, by what it learns."""

import functools

import numpy as np
import pytest
import torch
from support import accuracy, blobs, linear_model
from torch import nn

import acclimate
from acclimate import extend
from acclimate._engine.component import Batch, Parts, Setup, Step
from acclimate._methods.dann import DANN
from acclimate._methods.nrc import NRC
from acclimate._methods.shot import centroid_labels
from acclimate._methods.transpar import TransPar
from acclimate._models.top import Top, TopShape
from acclimate._plugins.utep import UTEP

SOURCE_FREE = ["self-train", "elr", "shot", "nrc", "gsfda", "aad", "adabn", "tent"]
ADVERSARIAL = ["dann", "cdan", "cada", "mdd", "transpar"]
NAMES = {kind: [info.name for info in acclimate.methods() if info.kind == kind] for kind in ("method", "plug-in")}
BRIEF = {"epochs": 2, "settings": {"loop.min_steps": 0}}


def is_valid(method, plugin):
    return {"plc": method == "self-train", "utep": method in ADVERSARIAL, "elr": method != "elr"}.get(plugin, True)


@pytest.fixture(scope="module")
def briefly(gaussians):
    """The probabilities after two epochs. A method alone is run once for all its plug-ins."""

    @functools.cache
    def probabilities(method, *plugins):
        settings = {"loop.min_steps": 0} | ({"plc.start": 1} if "plc" in plugins else {})
        options = {"plugins": plugins, "source": gaussians.source, "epochs": 2, "settings": settings}
        return acclimate.adapt(gaussians.model, gaussians.target[0], method=method, **options).predictions.probabilities

    return probabilities


@pytest.mark.parametrize("plugin", NAMES["plug-in"])
@pytest.mark.parametrize("method", [name for name in NAMES["method"] if name != "auto"])
def test_a_valid_pair_differs_from_its_method_alone_and_the_rest_are_refused(method, plugin, gaussians, briefly):
    if not is_valid(method, plugin):
        with pytest.raises(acclimate.UsageError, match=f"{plugin} (needs|both)"):
            acclimate.adapt(
                gaussians.model, "not even looked at", method=method, plugins=[plugin], source=gaussians.source
            )
        return
    together = briefly(method, plugin)
    assert np.isfinite(together).all()
    assert not np.array_equal(briefly(method), together)


@pytest.mark.parametrize("method", ["shot", "nrc", "gsfda", "aad", "coral", "mcc", *ADVERSARIAL])
def test_a_method_undoes_the_shift(method, gaussians):
    run = acclimate.adapt(
        gaussians.model, gaussians.target[0], method=method, source=gaussians.source, settings={"loop.min_steps": 30}
    )
    assert accuracy(gaussians.model, gaussians.target) < 0.8
    assert accuracy(run.model, gaussians.target) > 0.93


def test_self_training_memorises_the_source_models_labels_and_elr_alone_grows_confident(gaussians):
    before = gaussians.model.predict(gaussians.target[0])
    trained, held = (
        acclimate.adapt(gaussians.model, gaussians.target[0], method=name, epochs=80).predictions
        for name in ("self-train", "elr")
    )
    assert np.mean(np.array(trained.labels) == before.labels) > 0.9
    assert held.confidences.mean() > before.confidences.mean() + 0.2


@pytest.mark.parametrize("tune", ["head", "norm", "last", "all"])
@pytest.mark.parametrize(("method", "plugins"), [("shot", ["elr"]), ("dann", ["utep", "elr"])])
def test_learning_from_pictures_at_every_level(method, plugins, tune, shapes):
    options = {"source": shapes.source, "epochs": 4, "settings": {"loop.min_steps": 8}}
    run = acclimate.adapt(shapes.model, shapes.target, method=method, plugins=plugins, tune=tune, **options)
    assert accuracy(run.model, shapes.target) > accuracy(shapes.model, shapes.target) + 0.25


@pytest.mark.parametrize("count", [1, 2, 3, 65])
@pytest.mark.parametrize("method", [*SOURCE_FREE, "dann", "auto"])
def test_tiny_targets_and_a_last_batch_of_one(method, count, shapes):
    images = np.random.default_rng(0).integers(256, size=(count, 8, 8), dtype=np.uint8)
    run = acclimate.adapt(shapes.model, images, method=method, source=shapes.source, teacher=None, **BRIEF)
    assert len(run.predictions) == count
    assert np.isfinite(run.predictions.probabilities).all()


@pytest.mark.parametrize(
    ("method", "with_source"), [("self-train", False), ("dann", False), ("mdd", True), ("labelled-only", True)]
)
def test_a_few_labels_that_lack_some_classes_are_learned(method, with_source, gaussians):
    points, labels = gaussians.target
    wrong = np.flatnonzero((np.array(gaussians.model.predict(points).labels) == "0") & (labels == 1))[:4]
    few = points[wrong], labels[wrong]
    source = gaussians.source if with_source else None
    run = acclimate.adapt(
        gaussians.model, points, method=method, source=source, labelled=few, epochs=3, settings={"loop.min_steps": 20}
    )
    assert accuracy(gaussians.model, few) == 0
    assert accuracy(run.model, few) == 1


def test_labelled_only_learns_nothing_from_the_unlabelled_images(shapes):
    def weights(images):
        run = acclimate.adapt(shapes.model, images, method="labelled-only", source=shapes.source, **BRIEF)
        return run.model.predict(shapes.target).probabilities

    np.testing.assert_allclose(
        weights(np.zeros((9, 8, 8), np.uint8)), weights(np.full((9, 8, 8), 200, np.uint8)), atol=1e-5
    )


@pytest.mark.parametrize("method", ["shot", "nrc", "gsfda"])
@pytest.mark.parametrize("prior", ["estimate", {"0": 9, "1": 1}, "file"])
def test_a_prior_keeps_a_skewed_target_safe(method, prior, gaussians, tmp_path):
    points, labels = blobs(800, seed=2)
    kept = (labels == 0) | ((labels == 1) & (np.arange(800) < 90))
    if prior == "file":
        prior = tmp_path / "prior.csv"
        prior.write_text("\ufeffLabel;share\r\n0;90%\r\n1;10%\r\n", encoding="utf-8")
    uniform, informed = (
        acclimate.adapt(
            gaussians.model, points[kept], method=method, prior=each, settings={f"{method}.diversity": 4}
        ).model
        for each in ("uniform", prior)
    )
    assert (
        accuracy(uniform, (points[kept], labels[kept])) < 0.9 < 0.95 < accuracy(informed, (points[kept], labels[kept]))
    )


def test_gates_protect_the_sources_units_and_its_accuracy_is_reported(shapes, tmp_path):
    acclimate.train(shapes.source, tmp_path / "gated", backbone="small-cnn", image_size=16, epochs=4, gates=True)
    model = acclimate.load(tmp_path / "gated")
    run = acclimate.adapt(
        model, shapes.target, tmp_path / "run", method="gsfda", source=shapes.source, settings={"loop.weight_decay": 0}
    )
    before, after = (each._classifier.top.cpu() for each in (model, acclimate.load(tmp_path / "run")))
    protected, free = before.gates[0] > 0.9999, (before.gates[0] < 0.01) & (before.gates[1] > 0.99)
    moved = (after.neck[0].weight - before.neck[0].weight).norm(dim=1)
    assert protected.sum() > 20
    assert free.sum() > 20
    assert moved[protected].max() < moved[free].mean() / 100
    assert after.gate == "target"
    assert accuracy(run.model, shapes.target) > 0.9
    assert (
        run.details["source_accuracy"]["after"]
        == acclimate.evaluate(run.model, shapes.source, domain="source").accuracy
    )


def test_gsfda_says_when_there_are_no_gates(shapes, capsys):
    acclimate.adapt(shapes.model, shapes.target, method="gsfda", epochs=1)
    assert "no gates" in capsys.readouterr().err


def test_centroids_overrule_a_stray_prediction_and_skip_unpredicted_classes():
    features = torch.tensor([[5.0, 0], [5, 0], [5, 0.1], [0, 5], [0, 5]])
    probabilities = torch.tensor([[0.6, 0, 0.4], [0.6, 0, 0.4], [0.1, 0.5, 0.4], [0, 0.6, 0.4], [0, 0.6, 0.4]])
    assert centroid_labels(features, probabilities).tolist() == [0, 0, 0, 1, 1]


def test_nrc_by_hand():
    angles, p = torch.tensor([0.0, 0.1, 0.5]), torch.tensor([[0.9, 0.1], [0.6, 0.4], [0.2, 0.8]])
    batch = Batch(torch.arange(3), torch.stack([angles.cos(), angles.sin()], 1), p.log())
    method, step = NRC(NRC.Options(k=1, m=1, self_weight=1), Setup(3, 2, 2)), Step(batch, 0, nn.Identity())
    method.prepare(step)
    losses = method.losses(step)
    # Images 0 and 1 are each other's neighbours. Image 2's is 1, whose own is 0.
    assert losses["neighbours"].item() == pytest.approx(-(0.58 + 0.58 + 0.1 * 0.44) / 3)
    assert losses["expanded"].item() == pytest.approx(-0.1 * (0.82 + 0.52 + 0.26) / 3)
    assert losses["self"].item() == pytest.approx(-(0.82 + 0.52 + 0.68) / 3)


def adversarial_step(features):
    labels = torch.zeros(8, dtype=torch.long)
    return Step(
        Batch(torch.arange(8), features[8:], torch.zeros(8, 2)),
        1.0,
        nn.Identity(),
        Batch(torch.arange(8), features[:8], torch.zeros(8, 2), labels),
    )


def test_the_bias_loss_reaches_the_features_unreversed_and_the_domain_loss_reversed():
    torch.manual_seed(0)
    method = DANN(DANN.Options(), Setup(8, 2, 6, 8))
    plugin = UTEP(UTEP.Options(bias=1e4), Setup(8, 2, 6, 8, method=method))
    features = (4 * torch.randn(16, 6)).requires_grad_()
    for component, name, sign in ((plugin, "bias", -1), (method, "domain", 1)):

        def loss(values, component=component, name=name):
            torch.manual_seed(1)
            return component.losses(adversarial_step(values))[name]

        (gradient,) = torch.autograd.grad(loss(features), features)
        assert (loss(features - 0.05 * gradient / gradient.norm()) - loss(features)).sign() == sign


def test_uteps_parts_switch_off(gaussians):
    def run(plugins, **options):
        settings = {"loop.min_steps": 0} | {f"utep.{key}": value for key, value in options.items()}
        return acclimate.adapt(
            gaussians.model,
            gaussians.target[0],
            method="dann",
            plugins=plugins,
            source=gaussians.source,
            epochs=2,
            settings=settings,
        ).predictions.probabilities

    off = {"weighting": False, "discount": False, "bias": 0, "pseudo_label": 0}
    np.testing.assert_array_equal(run(["utep"], **off), run([]))
    for part in ({"weighting": True}, {"bias": 1}, {"pseudo_label": 1}):
        assert not np.array_equal(run(["utep"], **off | part), run([]))


@pytest.mark.parametrize("over", ["dann", "mdd"])
def test_transpar_masks_the_stated_share_in_every_module(over):
    torch.manual_seed(0)
    method = TransPar(TransPar.Options(over=over, share=0.7), Setup(8, 31, 256, 8))
    trunk, top = nn.Conv2d(32, 64, 5), Top(TopShape(inputs=512, neck=256), 31)
    modules = {trunk: 0.7, top.neck: 0.7, top.head: 0.7, method.base: 0.3}
    for parameter in (parameter for module in modules for parameter in module.parameters()):
        parameter.grad = torch.randn_like(parameter)
    importance = (top.head.weight * top.head.weight.grad).abs()
    with torch.no_grad():
        method.edit_gradients(Parts(list(trunk.parameters()), top))
    for module, share in modules.items():
        kept = torch.cat([p.grad.flatten() != 0 for p in module.parameters() if p.ndim > 1])
        assert kept.float().mean().item() == pytest.approx(share, abs=0.012)
        assert all(p.grad.all() for p in module.parameters() if p.ndim == 1)
    assert importance[top.head.weight.grad == 0].max() < importance[top.head.weight.grad != 0].min()


def test_transpars_share_comes_from_the_domain_probe():
    method, features = TransPar(TransPar.Options(), Setup(50, 2, 3, 50)), torch.randn(50, 3)
    method.refresh(extend.Epoch(0, 0, lambda domain: Batch(None, features + 20 * (domain == "source"), None)))
    assert method.share == pytest.approx(1 - 0.731059**2, abs=1e-5)


def test_a_new_method_is_one_short_class(monkeypatch):
    from acclimate._fitting import registry

    monkeypatch.setitem(registry.METHODS, "infomax", None)

    @extend.register_method
    class InfoMax(extend.Component):
        """Confident and diverse predictions."""

        name = "infomax"

        class Options(extend.BaseOptions):
            diversity: float = 0.0

        def losses(self, step):
            logits = step.target.logits
            return {
                "entropy": acclimate.losses.Entropy()(logits),
                "diversity": self.options.diversity * acclimate.losses.Diversity()(logits),
            }

    target = blobs(240, seed=1, shift=1)
    run = acclimate.adapt(
        linear_model(*blobs(240, seed=0)),
        target[0],
        method="infomax",
        plugins=["elr"],
        settings={"infomax.diversity": 2},
    )
    assert accuracy(run.model, target) > 0.93
