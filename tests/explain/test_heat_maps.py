"""A map must find a planted mark, whatever the network and however the picture is fitted to it."""

import threading

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image, ImageDraw
from torch import nn

import acclimate
from acclimate import Preprocessing
from acclimate._data.images import open_images
from acclimate._data.preprocessing import seen_area
from acclimate._data.tensors import canvas, centre
from acclimate._engine.heat_maps import HeatMap, NoMapError, heat_map, picture_map
from acclimate._models.alarm import Alarm
from acclimate._models.architectures import Architecture
from acclimate._models.classifier import Classifier, linear_top
from acclimate._models.top import Top, TopShape
from acclimate._models.trunk import Trunk
from acclimate._report.pictures import heat_over, map_layer

CPU = torch.device("cpu")
SIZE = (160, 120)
# Both marks are off the centre, and inside a centre crop.
MARKS = {"light": (104, 36), "dark": (56, 84)}
RADIUS = 9
# About one cell of a map.
NEAR = 18
SCALING = {"mean": (0.25,) * 3, "std": (0.25,) * 3}
FITS = {
    "crop": Preprocessing(size=64, resize=72, **SCALING),
    "squash": Preprocessing(size=64, squash=True, **SCALING),
    "letterbox": Preprocessing(size=64, pad=(128, 128, 128), **SCALING),
    "oblong": Preprocessing(size=(64, 96), **SCALING),
    "grey": Preprocessing(size=64, mean=(0.5,), std=(0.25,)),
}
HUB_SIZES = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 64, "patch_size": 8}


def convolutional(channels=3):
    stages = (nn.Conv2d(inputs, 64, 3, 2, 1) for inputs in (channels, 64, 64))
    layers = [layer for stage in stages for layer in (stage, nn.ReLU(inplace=True))]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def transformer(size=64, **options):
    sizes = {"img_size": size, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 2, "num_classes": 0}
    return timm.models.VisionTransformer(**sizes, **options)


def from_hub(kind, **options):
    return transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **options))


def from_torchvision():
    network = torchvision.models.VisionTransformer(64, 8, 2, 2, 32, 32)
    network.heads = nn.Identity()
    return network


class Handmade(nn.Module):
    """A transformer with no convolution, whose batch comes second, and which changes its input in place."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Linear(3 * 8 * 8, 32)
        self.block = nn.TransformerEncoderLayer(32, 2, 32)

    def forward(self, inputs):
        inputs *= 2
        return self.block(self.embed(nn.functional.unfold(inputs, 8, stride=8).permute(2, 0, 1))).mean(0)


SWIN = {"embed_dim": 16, "depths": (1, 1), "num_heads": (2, 2), "window_size": 4}
NETWORKS = {
    "registers": lambda: transformer(reg_tokens=4),
    "attention pooling": lambda: transformer(class_token=False, global_pool="map"),
    "timm's Swin": lambda: timm.models.SwinTransformer(64, num_classes=0, **SWIN),
    "timm's ConvNeXt": lambda: timm.models.ConvNeXt(num_classes=0, depths=(1,) * 4, dims=(16,) * 4, patch_size=1),
    "torchvision's ViT": from_torchvision,
    "DINOv2": lambda: from_hub("dinov2", **HUB_SIZES),
    "the hub's Swin": lambda: from_hub("swin", image_size=64, **SWIN),
    "handmade": Handmade,
}


def marked(*marks):
    picture = Image.new("RGB", SIZE, (128, 128, 128))
    for mark in marks:
        ImageDraw.Draw(picture).circle(MARKS[mark], RADIUS, "yellow" if mark == "light" else "blue")
    return picture


def inputs_of(picture, preprocessing):
    return centre(canvas(open_images(picture), 0, preprocessing)[None], preprocessing)


def telling_marks_apart(make_network, preprocessing, favoured="light"):
    """A classifier on random features, whose head has each mark's own direction. Its bias decides the answer."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        trunk = Trunk(make_network(), Architecture(library="custom", name="network")).eval()
        plain, *features = (trunk(inputs_of(marked(*marks), preprocessing)) for marks in ((), ["light"], ["dark"]))
    weight = torch.linalg.pinv(torch.cat(features) - plain).T
    bias = 10 * torch.tensor([name == favoured for name in MARKS]) - weight @ plain[0]
    return Classifier(trunk, linear_top(weight, bias), list(MARKS), preprocessing)


def miss(classifier, mark):
    """How far the map's peak is from a mark, in a picture that has both."""
    heat = heat_over(picture_map(classifier, open_images(marked(*MARKS)), 0, CPU), SIZE)
    row, column = np.unravel_index(np.nanargmax(heat), heat.shape)
    return np.hypot(column - MARKS[mark][0], row - MARKS[mark][1])


@pytest.mark.parametrize("mark", MARKS)
@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("kind", ["convolutional", "transformer"])
def test_the_peak_is_on_the_mark_of_the_predicted_class(kind, fit, mark):
    preprocessing = FITS[fit]
    channels = len(preprocessing.mean)
    networks = {
        "convolutional": lambda: convolutional(channels),
        "transformer": lambda: transformer(preprocessing.size, in_chans=channels),
    }
    assert miss(telling_marks_apart(networks[kind], preprocessing, mark), mark) < NEAR


@pytest.mark.parametrize("network", NETWORKS)
def test_each_kind_of_network_has_a_map(network):
    assert miss(telling_marks_apart(NETWORKS[network], FITS["crop"]), "light") < NEAR


def test_a_model_with_an_alarm_maps_the_sought_class_even_with_no_alarm():
    classifier = telling_marks_apart(convolutional, FITS["crop"], favoured="light")
    assert miss(classifier.changed(alarm=Alarm(classes=("dark",), false_alarms=0.05)), "dark") < NEAR


def test_a_map_goes_through_a_neck():
    classifier = telling_marks_apart(convolutional, FITS["crop"])
    necked = Top(TopShape(inputs=64, neck=8), 2).with_layer(*classifier.top.as_layer())
    assert miss(classifier.with_top(necked), "light") < NEAR


@pytest.mark.parametrize(("kernel", "padding"), [(3, 1), (3, 0), (2, 0)])
def test_a_cell_is_drawn_at_the_centre_of_what_it_sees(kernel, padding):
    """Each layer blurs and halves, so the map of a dot is a blurred dot in the same place."""
    network = nn.Sequential(
        *(nn.AvgPool2d(kernel, 2, padding) for _ in range(3)), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )
    trunk = Trunk(network, Architecture(library="custom", name="blur"))
    classifier = Classifier(trunk, linear_top(torch.ones(1, 1), None), ["plain", "dot"], Preprocessing())
    inputs = torch.zeros(1, 1, 64, 64)
    inputs[..., 16:24, 32:40] = 1
    values = heat_map(classifier, inputs).values
    weights = values - values[-1, 0]
    assert np.average(np.indices(values.shape).reshape(2, -1), 1, weights.ravel()) == pytest.approx([19.5, 35.5], abs=1)


@pytest.mark.parametrize(
    ("fit", "area"),
    [("crop", (1 / 6, 1 / 18, 5 / 6, 17 / 18)), ("squash", (0, 0, 1, 1)), ("letterbox", (0, -1 / 6, 1, 7 / 6))],
)
def test_the_area_that_a_model_sees(fit, area):
    assert seen_area(SIZE, FITS[fit]) == pytest.approx(area)


def test_only_what_the_model_did_not_see_is_covered_by_a_flat_map():
    layer = map_layer(HeatMap(np.ones((4, 4)), ["a"], seen_area((128, 64), Preprocessing(size=64))), (128, 64))
    is_unseen = np.ones((64, 128), dtype=bool)
    is_unseen[:, 32:96] = False
    assert np.array_equal(np.asarray(layer)[..., 3] > 0, is_unseen)


def test_mapping_leaves_a_model_as_it_was():
    classifier = telling_marks_apart(convolutional, FITS["crop"])
    inputs = inputs_of(marked("dark"), FITS["crop"])
    before = classifier(inputs)
    with torch.inference_mode():
        heat_map(classifier, inputs.clone())
    assert torch.equal(classifier(inputs), before)
    assert all(weight.grad is None for weight in classifier.parameters())
    assert not any(module._forward_hooks for module in classifier.modules())


def test_another_threads_pass_through_the_same_network_does_not_reach_the_map():
    classifier = telling_marks_apart(convolutional, FITS["crop"])
    inputs = inputs_of(marked("light"), FITS["crop"])
    alone = heat_map(classifier, inputs).values

    def interrupt(*_):
        if threading.current_thread() is threading.main_thread():
            other = threading.Thread(target=classifier, args=[torch.ones(1, 3, 40, 40)])
            other.start()
            other.join()

    classifier.trunk.network[-3].register_forward_pre_hook(interrupt)
    assert np.array_equal(heat_map(classifier, inputs).values, alone)


class Detached(nn.Module):
    def __init__(self, cut):
        super().__init__()
        self.cut = cut
        self.backbone = convolutional()
        self.head = nn.Linear(64, 2)

    def forward(self, inputs):
        return self.head(self.cut(self.backbone(inputs)))


@pytest.mark.parametrize(
    "network",
    [
        nn.Sequential(nn.Flatten(), nn.Linear(3 * 64 * 64, 2)),
        Detached(torch.detach),
        Detached(lambda features: torch.from_numpy(features.numpy())),
    ],
)
def test_a_network_with_no_spatial_layer_or_no_gradients_has_no_map(network):
    classifier = acclimate.wrap(network, ["a", "b"], preprocessing=FITS["crop"])._classifier
    with pytest.raises(NoMapError, match="allows no heat map"):
        picture_map(classifier, open_images(marked()), 0, CPU)
