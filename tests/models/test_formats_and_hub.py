"""Files and objects that are not read as models, and models in the layouts of transformers."""

import json
import pickle
import shutil
import zipfile

import numpy as np
import pytest
import torch
import transformers
from sklearn.linear_model import LogisticRegression
from support import SHAPES, tiny_image_text, tiny_transformer

import acclimate
from acclimate._models import hub

INPUTS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("keras_model.h5", b"\x89HDF\r\n\x1a\n", "Keras.*tf2onnx.convert --keras"),
        ("a.keras", ["config.json", "model.weights.h5"], 'Keras.*format="onnx"'),
        ("a.bin", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*--tflite"),
        ("saved/saved_model.pb", b"\x08\x01", "SavedModel.*--saved-model"),
        ("web/model.json", b'{"format": "layers-model", "modelTopology": {}}', "TensorFlow.js.*--tfjs"),
        ("a.pt", ["a/data.pkl", "a/constants.pkl"], "TorchScript.*torch.jit.load"),
        ("a.pt2", ["a/archive_format"], "torch.export.load"),
        ("a.zip", ["model.onnx", "labels.txt"], "Unpack it"),
        ("a.pkl", pickle.dumps(LogisticRegression()), "scikit-learn.*as a table"),
        ("a.onnx", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("a.pth", b"<!DOCTYPE html><html>", "web page"),
        ("a.mlmodel", b"\x08\x01", "Core ML"),
    ],
)
def test_an_unread_format_is_named_with_its_remedy(name, content, message, tmp_path):
    (file := tmp_path / name).parent.mkdir(exist_ok=True)
    if isinstance(content, bytes):
        file.write_bytes(content)
    else:
        with zipfile.ZipFile(file, "w") as archive:
            for member in content:
                archive.writestr(member, "")
    for attempt in (acclimate.load, acclimate.import_model):
        with pytest.raises(acclimate.UsageError, match=f"(?s){message}"):
            attempt(tmp_path / name.partition("/")[0])


@pytest.mark.parametrize(
    ("given", "message"),
    [(LogisticRegression(), "LogisticRegression from sklearn.*as a table"), ({}, "state dict"), (None, "NoneType")],
)
def test_an_object_that_is_no_model(given, message):
    images = np.zeros((4, 8, 8, 3), np.uint8)
    for attempt in (acclimate.adapt, acclimate.predict, acclimate.wrap, lambda model, _: acclimate.import_model(model)):
        with pytest.raises(acclimate.UsageError, match=message):
            attempt(given, images)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return folder, tiny_transformer(folder)[0]


def with_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))
    return folder


def test_a_multi_label_model_is_refused(saved, tmp_path):
    folder = with_config(shutil.copytree(saved[0], tmp_path / "m"), problem_type="multi_label_classification")
    with pytest.raises(acclimate.UsageError, match="is a multi-label model"):
        acclimate.load(folder)


def test_a_model_without_its_processor_is_imported_with_flags(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "m", ignore=shutil.ignore_patterns("preprocessor*"))
    with pytest.raises(acclimate.UsageError, match=r"(?s)processor.save_pretrained.*acclimate import"):
        acclimate.load(folder)
    model = acclimate.import_model(folder, classes=list("abc"), mean=[0.3])
    assert (model.classes, model.preprocessing.size, model.preprocessing.mean) == (list("abc"), 32, (0.3,) * 3)
    torch.testing.assert_close(model(INPUTS), saved[1](INPUTS).logits)


def test_the_hint_to_import_a_folder_is_one_safe_command(saved, tmp_path):
    folder = shutil.copytree(saved[0], tmp_path / "my $(model)", ignore=shutil.ignore_patterns("preprocessor*"))
    with pytest.raises(acclimate.UsageError) as refusal:
        acclimate.load(folder)
    assert f"acclimate import '{folder}' -o MODEL" in str(refusal.value)


def test_an_overruled_processor_is_not_exported(saved, tmp_path):
    for name, flags in (("same", {}), ("other", {"bgr": True})):
        folder = acclimate.export(acclimate.import_model(saved[0], **flags), tmp_path / name)
        assert (folder / "preprocessor_config.json").exists() == (not flags)


def test_a_timm_model_that_transformers_saved(tmp_path):
    inputs = {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3, "classifier": "fc"}
    config = transformers.TimmWrapperConfig(
        architecture="test_resnet", id2label=dict(enumerate(SHAPES)), pretrained_cfg=inputs
    )
    (network := transformers.TimmWrapperForImageClassification(config).eval()).save_pretrained(tmp_path)
    model = acclimate.load(tmp_path)
    assert model.classes == SHAPES
    torch.testing.assert_close(model(INPUTS), network(INPUTS).logits, atol=1e-4, rtol=0)


def test_a_processor_that_is_saved_with_its_tokenizer(tmp_path):
    _, tokenizer, _ = tiny_image_text(tmp_path)
    (tmp_path / "preprocessor_config.json").unlink()
    pictures = transformers.SiglipImageProcessor(size={"height": 32, "width": 32}, image_mean=[0.3] * 3)
    transformers.SiglipProcessor(pictures, tokenizer).save_pretrained(tmp_path)
    assert not (tmp_path / "preprocessor_config.json").exists()
    for found in (hub.fetch(str(tmp_path)), hub.fetch_image_text(str(tmp_path)).vision):
        assert (found.preprocessing.size, found.preprocessing.mean) == (32, (0.3,) * 3)


def test_weights_that_end_in_zeros_are_damaged(saved, tmp_path):
    acclimate.load(saved[0]).save(tmp_path / "ours")
    description = json.loads((tmp_path / "ours/model.json").read_text())
    (tmp_path / "ours/model.json").write_text(json.dumps(description | {"format_version": 1, "checksums": {}}))
    shutil.copytree(saved[0], tmp_path / "theirs")
    for file in tmp_path.glob("*/*.safetensors"):
        file.write_bytes(file.read_bytes()[:20_000].ljust(file.stat().st_size, b"\0"))
    for name in ("ours", "theirs"):
        with pytest.raises(acclimate.UsageError, match="damaged: it ends in zeros"):
            acclimate.load(tmp_path / name)
