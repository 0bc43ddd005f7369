import numpy as np
import pytest
import torch
from support import tiny_timm, tiny_transformer

import acclimate
from acclimate._auto.teacher import Teacher
from acclimate._data.images import open_images
from acclimate._engine.precision import _Int8Linear, fastest_precision
from acclimate._engine.runtime import get_runtime


def features(monkeypatch, precision, teacher, images, student):
    monkeypatch.setenv("ACCLIMATE_PRECISION", precision)
    return Teacher(str(teacher), get_runtime("cpu")).features(open_images(images), student._classifier)


@pytest.mark.parametrize(("kind", "precision"), [("dinov2", "bf16"), ("dinov2", "int8"), ("timm", "bf16")])
def test_fewer_bits_give_nearly_the_same_and_have_their_own_entries(kind, precision, shapes, tmp_path, monkeypatch):
    if precision == "int8" and "x86" not in torch.backends.quantized.supported_engines:
        pytest.skip("needs an x86 processor")
    tiny_timm(tmp_path) if kind == "timm" else tiny_transformer(tmp_path, kind)
    given = tmp_path, shapes.target / "down", acclimate.load(shapes.model)
    fast, exact, again = (features(monkeypatch, each, *given) for each in (precision, "fp32", precision))
    assert torch.equal(fast, again) and not torch.equal(fast, exact)
    assert torch.cosine_similarity(fast, exact).min() > 0.99


@pytest.mark.skipif("x86" not in torch.backends.quantized.supported_engines, reason="needs an x86 processor")
def test_int8_is_accurate_beside_an_outlying_channel_and_token():
    torch.manual_seed(0)
    layer, rows = torch.nn.Linear(384, 64, bias=False).requires_grad_(False), torch.randn(16, 384)
    layer.weight[:, 7], rows[:, 7] = 0, -40
    rows[0] *= 100
    exact = layer(rows)
    errors = (_Int8Linear(layer)(rows) - exact).norm(dim=1) / exact.norm(dim=1)
    # Rounding to 127 steps adds a noise of span / 127 / √12: 0.1 for a span of 43, and 0.04 once it is mixed to 18.
    assert errors.max() < 0.06


def test_a_teacher_that_is_the_models_own_trunk_shares_its_fp32_pass(shapes, tmp_path, monkeypatch, empty_cache):
    tiny_transformer(tmp_path / "trunk")
    monkeypatch.setenv("ACCLIMATE_PRECISION", "bf16")
    model = acclimate.train(shapes.source, backbone=tmp_path / "trunk", epochs=1, device="cpu")
    run = acclimate.adapt(model, shapes.target, teacher=tmp_path / "trunk", budget=0, device="cpu")
    assert len(list(empty_cache.glob("*/*"))) == 1
    np.testing.assert_allclose(run.predictions.probabilities, run.model.predict(shapes.target).probabilities, atol=1e-5)


@pytest.mark.parametrize(
    ("flags", "expected"), [(["avx512_bf16", "avx512_vnni"], "bf16"), (["avx_vnni"], "int8"), (["avx2"], "fp32")]
)
def test_the_processor_decides(flags, expected, monkeypatch):
    monkeypatch.delenv("ACCLIMATE_PRECISION", raising=False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: dict.fromkeys(flags, True))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(type(torch.backends.quantized), "supported_engines", ["x86"])
    assert fastest_precision(get_runtime("cpu")) == expected
