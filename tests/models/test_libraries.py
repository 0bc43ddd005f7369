"""From an image file to logits, against each library's own pipeline."""

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from support import SHAPES, randomise_statistics

import acclimate
from acclimate._data.images import open_images
from acclimate._data.tensors import canvas, centre
from acclimate._models.hub import fetch, timm_preprocessing

NAMES = {"id2label": dict(enumerate(SHAPES))}
VIT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32, "patch_size": 8}
LEVIT = {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 2], "depths": [1, 1, 1], "key_dim": [8, 8, 8]}
SQUARE = {"height": 64, "width": 64}
TRANSFORMERS = {
    "EfficientNet": (
        {"width_coefficient": 0.2, "depth_coefficient": 0.2, "hidden_dim": 256},
        {"size": SQUARE, "image_std": [0.48, 0.47, 0.46]},
    ),
    "MobileViT": (
        {"hidden_sizes": [8, 8, 8], "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2},
        {"size": {"shortest_edge": 72}, "crop_size": SQUARE},
    ),
    "Levit": (LEVIT | {"image_size": 64}, {"size": {"shortest_edge": 64}, "crop_size": SQUARE}),
    "LevitWithTeacher": (LEVIT | {"image_size": 64}, {"size": {"shortest_edge": 64}, "crop_size": SQUARE}),
    "PoolFormer": (
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        {"size": {"shortest_edge": 64}, "crop_size": SQUARE, "crop_pct": 0.9},
    ),
    "DeiTWithTeacher": (VIT | {"image_size": 64}, {"size": {"height": 70, "width": 70}, "crop_size": SQUARE}),
    "ViT": (
        VIT | {"image_size": 64},
        {"size": SQUARE, "do_rescale": False, "image_mean": [120] * 3, "image_std": [60] * 3},
    ),
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Pictures with fine detail, whose crops fall on odd and even offsets."""
    folder = tmp_path_factory.mktemp("pictures")
    detail = Image.fromarray(np.random.default_rng(1).integers(256, size=(30, 30, 3), dtype=np.uint8))
    for number, size in enumerate([(131, 97), (90, 141), (150, 100)]):
        detail.resize(size).save(folder / f"{number}.png")
    return sorted(folder.iterdir())


def inputs_of(files, preprocessing):
    return torch.cat([centre(canvas(open_images(file), 0, preprocessing)[None], preprocessing) for file in files])


def assert_predicts_as(model, network, inputs, files):
    # Random networks hardly tell pictures apart, so the inputs are compared too, in grey levels.
    levels = (
        (inputs_of(files, model.preprocessing) - inputs) * 255 * torch.tensor(model.preprocessing.std)[:, None, None]
    )
    assert levels.abs().max() < 2.1
    with torch.no_grad():
        logits = getattr(outputs := network(inputs), "logits", outputs)
        torch.testing.assert_close(model(inputs), logits, atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(
            getattr(back := model.unwrap()(inputs), "logits", back), logits, atol=1e-4, rtol=1e-4
        )
    np.testing.assert_allclose(model.predict(files).probabilities, logits.softmax(1), atol=5e-3)


@pytest.mark.parametrize("kind", TRANSFORMERS)
def test_a_transformers_classifier(kind, files, tmp_path):
    torch.manual_seed(0)
    family, teacher, _ = kind.partition("WithTeacher")
    config = getattr(transformers, f"{family}Config")(**TRANSFORMERS[kind][0], **NAMES)
    network = randomise_statistics(getattr(transformers, f"{family}ForImageClassification{teacher}")(config))
    processor = getattr(transformers, f"{family}ImageProcessor")(**TRANSFORMERS[kind][1])
    for part in (network, processor):
        part.save_pretrained(tmp_path / "hub")
    acclimate.load(tmp_path / "hub").save(tmp_path / "model")
    inputs = processor([Image.open(file) for file in files], return_tensors="pt")["pixel_values"]
    assert_predicts_as(acclimate.load(tmp_path / "model"), network, inputs.float(), files)


@pytest.mark.parametrize("mode", ["center", "squash"])
@pytest.mark.parametrize("size", [(48, 96), (80, 40), (56, 56)])
def test_timms_preprocessing(size, mode, files):
    settings = {"input_size": (3, *size), "crop_pct": 0.875, "crop_mode": mode, "interpolation": "bilinear"}
    theirs = torch.stack([timm.data.create_transform(**settings)(Image.open(file)) for file in files])
    torch.testing.assert_close(inputs_of(files, timm_preprocessing(settings)), theirs)


def test_a_distilled_timm_model_adapts_and_goes_back(files, tmp_path):
    name, options = "deit_tiny_distilled_patch16_224", {"depth": 1}
    network = randomise_statistics(timm.create_model(name, num_classes=3, img_size=(32, 64), **options))
    torch.save(network.state_dict(), tmp_path / "a.pt")
    model = acclimate.import_model(
        tmp_path / "a.pt", arch=name, classes=SHAPES, image_size=(32, 64), arch_options=options
    )
    inputs = inputs_of(files, model.preprocessing)
    assert_predicts_as(model, network, inputs, files)
    adapted = acclimate.adapt(model, files, method="shot", tune="last", epochs=1).model
    network.load_state_dict(adapted.unwrap().state_dict())
    assert_predicts_as(adapted, network, inputs, files)


@pytest.mark.parametrize(
    ("auxiliary", "transforms", "flag"), [(False, True, None), (True, True, True), (False, False, False)]
)
def test_googlenet(auxiliary, transforms, flag, files, tmp_path, capsys):
    torch.manual_seed(0)
    network = torchvision.models.googlenet(aux_logits=auxiliary, transform_input=transforms, init_weights=False)
    network.fc = torch.nn.Linear(1024, 3)
    torch.save(randomise_statistics(network).state_dict(), tmp_path / "a.pt")
    options = {"image_size": 32, "arch_options": {} if flag is None else {"transform_input": flag}}
    model = acclimate.import_model(tmp_path / "a.pt", arch="googlenet", classes=SHAPES, **options)
    assert ("--arch-option transform_input" in capsys.readouterr().err) == (flag is None)
    assert model.unwrap().transform_input == transforms
    assert_predicts_as(model, network, inputs_of(files, model.preprocessing), files)


def test_a_masked_autoencoder_sees_the_whole_image(files, shapes, tmp_path):
    network = randomise_statistics(transformers.ViTMAEModel(transformers.ViTMAEConfig(**VIT, image_size=32)))
    for part in (network, transformers.ViTImageProcessor(size={"height": 32, "width": 32})):
        part.save_pretrained(tmp_path / "hub")
    acclimate.train(shapes.source, tmp_path / "model", backbone=tmp_path / "hub", epochs=1, profile=False)
    inputs, network.config.mask_ratio = inputs_of(files, fetch(str(tmp_path / "hub")).preprocessing), 0.0
    trunk = acclimate.load(tmp_path / "model")._classifier.trunk
    assert torch.equal(trunk(inputs), trunk(inputs))
    torch.testing.assert_close(trunk(inputs), network(inputs).last_hidden_state[:, 0], atol=1e-4, rtol=0)
