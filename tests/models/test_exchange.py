"""Models in and out."""

import argparse
import json
import signal

import numpy as np
import onnxruntime
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file
from support import SHAPES, randomise_statistics, shape_images, tiny_timm, tiny_transformer
from torch import nn

import acclimate
from acclimate._loading import model as model_module
from acclimate._models import exporting
from acclimate._models.classifier import Classifier

INPUTS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))
QUICK = {"method": "shot", "epochs": 1}


def assert_same_logits(model, network, inputs=INPUTS):
    with torch.no_grad():
        expected = network(inputs)
    torch.testing.assert_close(model(inputs), getattr(expected, "logits", expected), atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def tiny():
    torch.manual_seed(0)
    return randomise_statistics(timm.create_model("test_resnet", num_classes=3))


@pytest.fixture(scope="module")
def few(shapes):
    """Enough of the target to change a model's weights."""
    return sorted(shapes.target.rglob("*.png"))[::4]


def import_tiny(path, **options):
    return acclimate.import_model(path, **{"arch": "timm/test_resnet", "classes": SHAPES} | options)


@pytest.mark.parametrize(
    ("arch", "build"),
    [
        ("resnet18", lambda: torchvision.models.resnet18(num_classes=3)),
        ("torchvision/regnet_x_400mf", lambda: torchvision.models.regnet_x_400mf(num_classes=3)),
        ("vit_tiny_patch16_224", lambda: timm.create_model("vit_tiny_patch16_224", num_classes=3, img_size=32)),
    ],
)
def test_import_adapt_and_export_keep_the_logits(arch, build, tmp_path, few):
    torch.manual_seed(0)
    network = randomise_statistics(build())
    torch.save(network.state_dict(), tmp_path / "in.pth")
    acclimate.import_model(tmp_path / "in.pth", tmp_path / "model", arch=arch, classes=SHAPES, image_size=32)
    assert_same_logits(acclimate.load(tmp_path / "model"), network)

    run = acclimate.adapt(tmp_path / "model", few, tune="last", **QUICK)
    assert not torch.allclose(run.model(INPUTS), network(INPUTS), atol=1e-4)
    network.load_state_dict(torch.load(acclimate.export(run.model, tmp_path / "out.pt"), weights_only=True))
    assert_same_logits(run.model, network)
    np.testing.assert_allclose(run.model.predict(few).probabilities, run.predictions.probabilities, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "prefix", "nest"),
    [
        (
            "a.pt",
            "module.",
            lambda weights: {"model": weights, "args": argparse.Namespace(lr=1), "best": np.float64(1)},
        ),
        ("a.ckpt", "model.", lambda weights: {"state_dict": weights, "epoch": 3, "optimizer_states": [{}]}),
        ("b.ckpt", "backbone.", lambda weights: {"state_dict": weights}),
        ("a.pth", "module._orig_mod.", lambda weights: weights),
        ("a.safetensors", "model._orig_mod.", None),
    ],
)
def test_nesting_and_prefixes(name, prefix, nest, tiny, tmp_path):
    weights = {prefix + key: value for key, value in tiny.state_dict().items()}
    torch.save(nest(weights), tmp_path / name) if nest else save_file(weights, tmp_path / name)
    assert_same_logits(import_tiny(tmp_path / name), tiny)


def test_a_mismatch_names_the_keys_and_shapes(tiny, tmp_path):
    weights = tiny.state_dict() | {"extra.weight": torch.zeros(7)}
    del weights["conv1.0.weight"]
    torch.save(weights, tmp_path / "a.pt")
    with pytest.raises(
        acclimate.UsageError, match=r"(?s)conv1.0.weight.*extra.weight \[7\].*fc.bias is \[3\], expected \[2\]"
    ):
        import_tiny(tmp_path / "a.pt", classes=["a", "b"])


def test_pickled_code_is_refused_and_never_run(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for content in ({"model": Payload()}, nn.Linear(2, 2)):
        torch.save(content, tmp_path / "a.pt")
        with pytest.raises(acclimate.UsageError, match=r"state_dict\(\)"):
            import_tiny(tmp_path / "a.pt")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [("c.txt", "\ufeffb\r\na\r\nc\r\n\r\n"), ("c.json", '["b", "a", "c"]'), ("c.json", '{"a": 1, "b": 0, "c": 2}')],
)
def test_the_command_keeps_the_class_order_and_prints_the_preprocessing(name, text, tiny, tmp_path, cli):
    torch.save(tiny.state_dict(), tmp_path / "a.pt")
    (tmp_path / name).write_bytes(text.encode())
    result = cli(
        "import",
        tmp_path / "a.pt",
        "--arch",
        "test_resnet",
        "--classes",
        tmp_path / name,
        "-o",
        tmp_path / "m",
        "--image-size",
        40,
        "--resize",
        48,
        "--mean",
        "0.1,0.2,0.3",
    )
    assert (
        "shorter side to 48 (bilinear), crop the centre 40 x 40, mean [0.1, 0.2, 0.3], std [0.5, 0.5, 0.5]"
        in result.out
    )
    assert acclimate.load(tmp_path / "m").classes == ["b", "a", "c"]


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_shots_three_files(tmp_path):
    torch.manual_seed(0)
    trunk = torchvision.models.resnet18()
    trunk.fc = nn.Identity()
    neck = nn.ModuleDict({"bn": nn.BatchNorm1d(16), "bottleneck": nn.Linear(512, 16)})
    head = nn.ModuleDict({"fc": nn.utils.weight_norm(nn.Linear(16, 3))})
    head.fc.weight_g.data *= 1.7
    for letter, part in zip("FBC", (trunk, neck, head), strict=True):
        torch.save(randomise_statistics(part).state_dict(), tmp_path / f"source_{letter}.pt")
    model = acclimate.import_model(tmp_path, arch="resnet18", classes=SHAPES)
    assert_same_logits(model, nn.Sequential(trunk, neck.bottleneck, neck.bn, head.fc))
    assert_same_logits(model, model.unwrap())
    assert (model.preprocessing.resize, model.preprocessing.squash) == (256, True)


@pytest.mark.parametrize("kind", ["vit", "resnet", "dinov2"])
def test_a_transformers_classifier_is_a_model_and_goes_back(kind, tmp_path, few):
    network, processor = tiny_transformer(tmp_path / "hf", kind)
    model, picture = acclimate.load(tmp_path / "hf"), Image.fromarray(shape_images(1, seed=0)[0][0, :20])
    assert model.classes == SHAPES
    assert_same_logits(model, network)
    expected = network(**processor(picture, return_tensors="pt")).logits.softmax(1).detach()
    np.testing.assert_allclose(model.predict([picture]).probabilities, expected, atol=2e-3)

    acclimate.adapt(tmp_path / "hf", few, tune="last", **QUICK).model.save(tmp_path / "adapted")
    adapted = acclimate.load(tmp_path / "adapted")
    folder = acclimate.export(adapted, tmp_path / "out")
    assert_same_logits(adapted, transformers.AutoModelForImageClassification.from_pretrained(folder))
    network.load_state_dict(load_file(acclimate.export(adapted, tmp_path / "out.safetensors")))
    assert_same_logits(adapted, network)


def test_a_timm_folder_is_a_model_and_a_backbone(tmp_path, shapes):
    network = tiny_timm(tmp_path / "timm")
    assert_same_logits(acclimate.load(tmp_path / "timm"), network)
    trained = acclimate.train(shapes.source, backbone=tmp_path / "timm", image_size=32, epochs=1, profile=False)
    network.load_state_dict(trained.unwrap().state_dict())
    assert_same_logits(trained, network)


@pytest.mark.parametrize("kind", ["vit", "resnet", "dinov2"])
def test_a_model_on_a_transformers_backbone_opens_without_it(kind, tmp_path, shapes):
    tiny_transformer(tmp_path / "hf", kind)
    trained = acclimate.train(shapes.source, tmp_path / "model", backbone=tmp_path / "hf", image_size=24, epochs=1)
    (tmp_path / "hf").rename(tmp_path / "gone")
    assert_same_logits(acclimate.load(tmp_path / "model"), trained)


def test_onnx_has_a_dynamic_batch_and_its_metadata_and_large_weights_go_beside_it(tmp_path, shapes, monkeypatch):
    monkeypatch.setattr("acclimate._engine.onnx_export.writing._LARGEST_ONNX", 1000)
    model = acclimate.load(shapes.model)
    session = onnxruntime.InferenceSession(acclimate.export(model, tmp_path / "m.onnx"))
    inputs = torch.randn(5, 3, 16, 16)
    np.testing.assert_allclose(session.run(None, {"images": inputs.numpy()})[0], model(inputs), atol=1e-4)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["classes"]) == SHAPES
    assert json.loads(metadata["preprocessing"])["size"] == 16
    with pytest.raises(acclimate.UsageError, match="--force"):
        acclimate.export(model, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx.data").stat().st_size > (tmp_path / "m.onnx").stat().st_size
    again, expected = (acclimate.predict(each, shapes.target) for each in (tmp_path / "m.onnx", model))
    np.testing.assert_allclose(again.probabilities, expected.probabilities, atol=1e-4)


class Own(nn.Module):
    def __init__(self, bias=True):
        super().__init__()
        self.out = nn.Linear(32, 3, bias=bias)
        self.conv, self.norm = nn.Conv2d(3, 2, 5, stride=6), nn.BatchNorm2d(2)

    def forward(self, inputs):
        return self.out(self.norm(self.conv(inputs)).relu().view(len(inputs), -1))


@pytest.mark.parametrize("bias", [True, False])
def test_wrap_leaves_the_users_objects_alone_and_gives_the_weights_back(bias, tmp_path):
    torch.manual_seed(0)
    module, inputs = Own(bias).train(), torch.randn(20, 3, 24, 24)
    weights, kept = {key: value.clone() for key, value in module.state_dict().items()}, inputs.clone()
    dataset, random_state = torch.utils.data.TensorDataset(inputs, torch.zeros(20)), torch.get_rng_state()
    model = acclimate.wrap(module, classes=SHAPES)
    before = model(inputs)
    run = acclimate.adapt(model, dataset, tmp_path / "run", tune="all", **QUICK)

    torch.testing.assert_close(module.state_dict(), weights, atol=0, rtol=0)
    assert module.training
    assert all(parameter.requires_grad for parameter in module.parameters())
    assert torch.equal(inputs, kept)
    assert torch.equal(model(inputs), before)
    assert torch.equal(torch.get_rng_state(), random_state)
    assert not torch.allclose(run.model(inputs), before, atol=1e-4)
    np.testing.assert_allclose(run.predictions.probabilities, run.model(inputs).softmax(1), atol=1e-4)
    module.load_state_dict(acclimate.load(tmp_path / "run", module=Own(bias)).unwrap().state_dict())
    assert_same_logits(run.model, module.eval(), inputs)
    with pytest.raises(acclimate.UsageError, match="module=Own"):
        acclimate.load(tmp_path / "run")


def test_a_module_that_does_not_end_in_its_linear_layer_is_refused():
    model = acclimate.wrap(nn.Sequential(nn.Linear(4, 3), nn.ReLU()), classes=SHAPES)
    with pytest.raises(acclimate.UsageError, match="does not end in"):
        model.predict(torch.randn(5, 4))


class Pooled(nn.Module):
    def __init__(self, step=lambda features: features, ending=lambda logits: logits, outputs=3):
        super().__init__()
        torch.manual_seed(0)
        self.out, self.step, self.ending = nn.Linear(3, outputs), step, ending

    def forward(self, inputs):
        return self.ending(self.out(self.step(inputs.mean((2, 3)))))


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (nn.functional.dropout, "another answer each time"),
        (lambda features: features / features.max(), "depends on the other images"),
    ],
)
@pytest.mark.parametrize("size", [None, 8])
def test_a_wrapped_module_must_give_an_image_one_answer(step, message, size):
    with pytest.raises(acclimate.UsageError, match=message):
        acclimate.wrap(Pooled(step), SHAPES, preprocessing=acclimate.Preprocessing(size=size))


@pytest.mark.parametrize(
    ("ending", "outputs"),
    [(nn.Softmax(1), 2), (nn.LogSoftmax(1), 2), (nn.Sigmoid(), 1), (nn.Flatten(0), 1)],
)
@pytest.mark.parametrize("lead", [0, 500])
def test_any_ending_exports_however_sure_the_model_is(ending, outputs, lead, tmp_path):
    module = Pooled(ending=ending, outputs=outputs)
    module.out.bias.data[0] += lead
    file = acclimate.export(acclimate.wrap(module, ["a", "b"]), tmp_path / "a.pt")
    torch.testing.assert_close(torch.load(file), module.state_dict())


@pytest.mark.parametrize("lead", [8, 12, 15])
def test_a_sigmoid_that_float32_rounds_exports(lead, tmp_path):
    module = Pooled(ending=nn.Sigmoid(), outputs=1)
    module.out.bias.data += lead
    assert acclimate.export(acclimate.wrap(module, ["a", "b"]), tmp_path / "a.pt").is_file()


def test_a_module_that_takes_no_pictures_exports_unproved(tmp_path, capsys):
    assert acclimate.export(acclimate.wrap(nn.Linear(4, 3), SHAPES), tmp_path / "a.pt").is_file()
    assert "was not run" in capsys.readouterr().err


@pytest.fixture(scope="module")
def vit(tmp_path_factory):
    tiny_transformer(folder := tmp_path_factory.mktemp("vit"))
    return acclimate.load(folder)


@pytest.mark.parametrize("name", ["a.pt", "a.safetensors", "folder"])
def test_weights_that_answer_differently_are_not_written(name, vit, tmp_path, monkeypatch):
    wrong = vit._classifier.shifted(torch.tensor([0.0, 0.1, 0.0]))
    monkeypatch.setattr(model_module, "original_network", lambda _: exporting.original_network(wrong))
    with pytest.raises(acclimate.UsageError, match="differently from `predict`"):
        acclimate.export(vit, tmp_path / name)
    assert not any(file.is_file() for file in tmp_path.rglob("*"))


def test_a_bare_model_that_answers_differently_is_not_written(vit, tmp_path, monkeypatch):
    wrong = vit._classifier.shifted(torch.tensor([0.0, 0.1, 0.0]))
    monkeypatch.setattr(Classifier, "changed", lambda *_, **__: wrong)
    with pytest.raises(acclimate.UsageError, match="differently from `predict`"):
        acclimate.export(vit, tmp_path / "bare", bare=True)


def test_an_onnx_file_that_answers_differently_leaves_the_old_one(tmp_path):
    module = Pooled(lambda features: features + torch.compiler.is_exporting())
    model = acclimate.wrap(module, SHAPES, preprocessing=acclimate.Preprocessing(size=8))
    (tmp_path / "a.onnx").write_text("old")
    with pytest.raises(acclimate.UsageError, match="differently from `predict`"):
        acclimate.export(model, tmp_path / "a.onnx", force=True, with_preprocessing=True)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"a.onnx": "old"}


def test_a_folder_that_the_disk_has_no_room_for_is_named(vit, tmp_path):
    resource = pytest.importorskip("resource")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(OSError, match="full-disk was left as it was"):
            acclimate.export(vit, tmp_path / "full-disk")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert not any(file.is_file() for file in tmp_path.rglob("*"))
