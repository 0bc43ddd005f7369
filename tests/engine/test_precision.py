import re

import numpy as np
import pytest
import torch
import transformers
from pretend_device import pretend_device
from support import grainy, shape_images, tiny_timm, tiny_transformer

import acclimate
from acclimate._data.images import open_images
from acclimate._engine import onnx_graph
from acclimate._engine.cache import CachedOutputs
from acclimate._engine.precision import fastest_precision, in_precision
from acclimate._engine.runtime import get_runtime
from acclimate._frozen.frames import CACHED_AS
from acclimate._frozen.teacher import Teacher
from acclimate._models.alarm import scores_of
from acclimate._models.architectures import Architecture
from acclimate._models.sites import Memory
from acclimate._models.trunk import Trunk


def cached_passes(cache):
    others = [CachedOutputs(part)._folder for part in ("records", CACHED_AS)]
    return [folder for folder in cache.glob("*/*") if folder not in others]


def features(monkeypatch, precision, teacher, images, student):
    monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
    return Teacher(str(teacher), get_runtime("cpu")).features(open_images(images), student._classifier)


@pytest.mark.parametrize(("kind", "precision"), [("dinov2", "bf16"), ("dinov2", "int8"), ("timm", "bf16")])
def test_fewer_bits_give_nearly_the_same_and_have_their_own_entries(kind, precision, shapes, tmp_path, monkeypatch):
    tiny_timm(tmp_path) if kind == "timm" else tiny_transformer(tmp_path, kind)
    given = tmp_path, shapes.target / "down", acclimate.load(shapes.model)
    fast, exact, again = (features(monkeypatch, each, *given) for each in (precision, "fp32", precision))
    assert torch.equal(fast, again)
    assert not torch.equal(fast, exact)
    assert torch.cosine_similarity(fast, exact).min() > 0.99


def uneven_network(kind):
    """Every weight counts, no two norms or scales are alike, and one channel dwarfs the others, as in trained ones."""
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    config = transformers.AutoConfig.for_model(kind, intermediate_size=256, **sizes)
    network = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    for name, weight in network.named_parameters():
        weight.uniform_(0.5, 1.5) if re.search("norm.?.weight|lambda", name) else weight.normal_(0, 0.1)
        if re.search("patch_embedding.*bias", name):
            weight[7] = 20
    return Trunk(network, Architecture(library="transformers", name=kind, config={"patch_size": 8}))


@pytest.mark.parametrize(("kind", "patches"), [("dinov2", False), ("dinov2", True), ("siglip_vision_model", False)])
def test_without_the_rounding_the_rewritten_blocks_are_exact(kind, patches, monkeypatch):
    def unrounded(graph, rows, weight, bias):
        return graph.node("Add", graph.node("MatMul", rows, weight.T.contiguous()), bias)

    monkeypatch.setattr(onnx_graph.Graph, "linear", unrounded)
    trunk, images = uneven_network(kind), torch.randn(3, 3, 32, 32)
    if patches:
        trunk = trunk.with_patches()
    torch.testing.assert_close(in_precision(trunk, "int8")(images), trunk(images), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["dinov2", "siglip_vision_model"])
@pytest.mark.parametrize("precision", ["int7", "int8"])
def test_int8_blocks_give_what_the_network_does_alone_or_in_any_batch(kind, precision):
    trunk, images = uneven_network(kind), torch.randn(9, 3, 32, 32)
    exact, fast = trunk(images), in_precision(trunk, precision)
    # Against the differences between the images, which are what a teacher is for.
    assert 0 < (fast(images) - exact).norm() / (exact - exact.mean(0)).norm() < 0.2
    images[1:] *= 100
    torch.testing.assert_close(fast(images)[:1], fast(images[:1]), atol=0.02, rtol=0)


def test_whole_bytes_give_the_same_without_vnni(monkeypatch):
    trunk, images = uneven_network("dinov2"), torch.randn(3, 3, 32, 32)
    native = in_precision(trunk, "int8")(images)
    monkeypatch.setattr(onnx_graph, "has_vnni", lambda: False)
    torch.testing.assert_close(in_precision(trunk, "int8")(images), native, atol=1e-3, rtol=0)


@pytest.fixture(scope="module")
def in_int8(shapes, tmp_path_factory):
    """A teacher, a model that was profiled in int8, a run that was made in int8 with no profile, and its images."""
    root = tmp_path_factory.mktemp("int8")
    tiny_transformer(root / "teacher", "dinov2")
    images = grainy(*shape_images(120, seed=1, shifted=True))[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACCLIMATE_PRECISION", "int8")
        acclimate.profile(shapes.model, shapes.source, root / "profiled", teacher=root / "teacher")
        acclimate.adapt(shapes.model, images[:60], root / "run", teacher=root / "teacher", namer=None, site="line")
    return root, images[60:]


@pytest.mark.parametrize(("model", "site"), [("profiled", "source"), ("run", "line")])
def test_drift_reads_in_the_precision_that_the_model_stored(model, site, in_int8, monkeypatch):
    root, later = in_int8
    shifts = []
    for precision in ("int8", "fp32"):
        monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
        shifts.append(acclimate.drift(root / model, later, site=site).shift)
    assert shifts[0] == shifts[1]


@pytest.mark.parametrize(("precision", "is_stated"), [("fp32", True), ("int8", False)])
def test_the_model_on_the_teacher_reads_as_its_sites_were_stored(precision, is_stated, in_int8, monkeypatch):
    root, later = in_int8
    stored = features(monkeypatch, "int8", root / "teacher", later, acclimate.load(root / "run"))
    model = acclimate.load(root / "run/teacher-model")
    monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
    teacher = Teacher(str(root / "teacher"), get_runtime("cpu")).for_model(model._memory if is_stated else Memory())
    assert torch.equal(teacher.features(open_images(later), model._classifier), stored)


def test_a_later_run_stores_its_images_in_the_precision_of_the_earlier_ones(in_int8, monkeypatch):
    root, later = in_int8
    monkeypatch.setenv("ACCLIMATE_PRECISION", "fp32")
    run = acclimate.adapt(root / "run", later, teacher=root / "teacher", namer=None, site="line")
    space = Teacher(str(root / "teacher"), get_runtime("cpu")).space
    stored = run.model._memory.sites[-1].sample.only(open_images(later).hashes)
    rounded = features(monkeypatch, "int8", root / "teacher", later, run.model)
    rows = [open_images(later).hashes.index(key) for key in stored.hashes]
    assert torch.equal(stored.features[space], rounded[rows].bfloat16())


@pytest.mark.parametrize(("model", "is_bound"), [("profiled", False), ("run", True)])
def test_only_a_site_binds_the_precision_of_a_new_profile(model, is_bound, in_int8, shapes, monkeypatch):
    root, _ = in_int8
    monkeypatch.setenv("ACCLIMATE_PRECISION", "fp32")
    profiled = acclimate.profile(root / model, shapes.source, teacher=root / "teacher")
    assert (profiled._memory.profile.precision != "fp32") == is_bound


@pytest.mark.usefixtures("empty_cache")
def test_an_accelerator_follows_a_model_that_was_profiled_in_int8(in_int8, tmp_path, monkeypatch):
    root, later = in_int8
    with pretend_device():
        there = acclimate.drift(root / "profiled", later).shift
    monkeypatch.setenv("ACCLIMATE_CACHE", str(tmp_path))
    assert there == pytest.approx(acclimate.drift(root / "profiled", later).shift, rel=1e-4)


def test_a_network_that_int8_would_not_speed_up_stays_in_fp32(shapes, tmp_path, monkeypatch, empty_cache):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx_vnni": True})
    tiny_timm(tmp_path / "teacher")
    given = tmp_path / "teacher", shapes.target / "down", acclimate.load(shapes.model)
    assert torch.equal(features(monkeypatch, "int8", *given), features(monkeypatch, "fp32", *given))
    assert len(cached_passes(empty_cache)) == 1


@pytest.mark.usefixtures("brief_teaching")
def test_a_teacher_that_is_the_models_own_trunk_shares_its_fp32_pass(shapes, tmp_path, monkeypatch, empty_cache):
    tiny_transformer(tmp_path / "trunk")
    monkeypatch.setenv("ACCLIMATE_PRECISION", "bf16")
    model = acclimate.train(shapes.source, backbone=tmp_path / "trunk", epochs=1, device="cpu")
    run = acclimate.adapt(model, shapes.target, teacher=tmp_path / "trunk", budget=0, device="cpu")
    assert len(cached_passes(empty_cache)) == 1
    np.testing.assert_allclose(run.predictions.probabilities, run.model.predict(shapes.target).probabilities, atol=1e-5)
    monkeypatch.setattr("acclimate._frozen.teacher.fetch", lambda _: pytest.fail("a warm run loaded the teacher"))
    warm = acclimate.adapt(model, shapes.target, teacher=tmp_path / "trunk", budget=0, device="cpu")
    np.testing.assert_array_equal(warm.predictions.probabilities, run.predictions.probabilities)


def test_a_search_stores_its_site_in_the_precision_that_drift_reads(shapes, tmp_path, monkeypatch):
    tiny_transformer(tmp_path, "dinov2")
    monkeypatch.setenv("ACCLIMATE_PRECISION", "int8")
    images, networks = grainy(*shape_images(60, seed=1, shifted=True))[0], {"teacher": tmp_path, "namer": None}
    runs = [acclimate.adapt(shapes.model, images, **networks, **more) for more in ({}, {"find": "down"})]
    plain, search = (next(iter(run.model._memory.sites[1].sample.features.values())) for run in runs)
    assert torch.equal(plain, search)


def test_a_threshold_on_the_teacher_hardly_depends_on_its_faster_precision(shapes, tmp_path, monkeypatch):
    tiny_transformer(tmp_path, "dinov2")
    monkeypatch.setenv("ACCLIMATE_PRECISION", "int8")
    images = grainy(*shape_images(60, seed=1, shifted=True))[0]
    model = acclimate.adapt(
        shapes.model, images, find="down", false_alarms=0.2, teacher=tmp_path, namer=None
    ).teacher_model
    opened = open_images(images)
    fast = Teacher(str(tmp_path), get_runtime("cpu")).features_with_patches(
        opened, acclimate.load(shapes.model)._classifier
    )
    logits = model._classifier.logits_from(fast[opened.given_order]).numpy()
    served = model.predict(images).scores
    assert 0 < np.abs(scores_of(logits, np.isin(model.classes, "down")) - served).mean() < 0.25 * served.std()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["avx2", "amx_bf16", "avx512_bf16", "avx512_vnni"], "bf16"),
        (["avx2", "avx512_bf16", "avx512_vnni"], "int8"),
        (["avx2"], "int7"),
        (["neon"], "fp32"),
    ],
)
def test_the_processor_decides(flags, expected, monkeypatch):
    monkeypatch.delenv("ACCLIMATE_PRECISION", raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    assert fastest_precision(get_runtime("cpu")) == expected
