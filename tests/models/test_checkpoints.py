"""Checkpoints and class lists as training scripts really leave them."""

import argparse
import datetime
import json
import sys
import zipfile
from collections import OrderedDict, defaultdict, deque
from pathlib import PureWindowsPath
from types import ModuleType

import numpy as np
import pytest
import timm
import torch
import torchvision
from lightning_fabric.utilities.data import AttributeDict
from safetensors.torch import save_file
from support import SHAPES, randomise_statistics
from torch import nn
from torch.nn.utils import prune

import acclimate
from acclimate._data.tables.class_files import read_classes
from acclimate._models.importing import pickle_protocols, statements
from acclimate._models.importing.networks import _torchvision_settings

INPUTS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


def network(seed):
    torch.manual_seed(seed)
    return randomise_statistics(timm.create_model("test_resnet", num_classes=3))


def imported(path, **options):
    return acclimate.import_model(path, **{"arch": "timm/test_resnet", "classes": SHAPES} | options)


@pytest.mark.parametrize("numpy_core", [b"numpy._core.", b"numpy.core."])
def test_harmless_values_beside_the_weights(numpy_core, tmp_path):
    weights = {f"net.{key}": value for key, value in network(0).state_dict().items()}
    beside = {"best": np.float16(1), "per_class": np.eye(3), "names": np.array(["a"]), "when": datetime.datetime.now()}
    beside |= {"history": defaultdict(list, loss=[0.5]), "recent": deque([0.5], 3), "epochs": range(3)}
    beside |= {"hyper_parameters": AttributeDict(criterion=torch.nn.CrossEntropyLoss(torch.ones(3)))}
    weights |= {"criterion.weight": torch.ones(3), "class_weights": torch.ones(3)}
    torch.save({"state_dict": weights, "data": PureWindowsPath("C:/data"), **beside}, tmp_path / "new.pt")
    with zipfile.ZipFile(tmp_path / "new.pt") as source, zipfile.ZipFile(tmp_path / "a.pt", "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"numpy._core.", numpy_core))
    torch.testing.assert_close(imported(tmp_path / "a.pt")(INPUTS), network(0)(INPUTS), atol=1e-4, rtol=0)


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_a_later_pickle_protocol_is_read_as_safely(protocol, tmp_path):
    beside = {"seen": {1, 2}, "kept": frozenset("a"), "state": np.eye(2), "args": argparse.Namespace(img_size=48)}
    torch.save({"model": network(0).state_dict(), **beside}, tmp_path / "a.pt", pickle_protocol=protocol)
    model = imported(tmp_path / "a.pt")
    torch.testing.assert_close(model(INPUTS), network(0)(INPUTS), atol=1e-4, rtol=0)
    assert model.preprocessing.size == 48
    torch.save(network(0), tmp_path / "a.pt", pickle_protocol=protocol)
    with pytest.raises(acclimate.UsageError, match=r"pickled code \(timm.models.resnet.ResNet\)"):
        imported(tmp_path / "a.pt")


@pytest.mark.parametrize(
    ("beside", "expected"),
    [
        (
            {"args": argparse.Namespace(img_size=None, input_size=[3, 36, 36], crop_pct=0.9, interpolation="")},
            {"size": 36, "resize": 40},
        ),
        (
            {"args": argparse.Namespace(val_crop_size=32, val_resize_size=50, interpolation="nearest")},
            {"size": 32, "resize": 50, "interpolation": "nearest"},
        ),
        (
            {"hyper_parameters": AttributeDict(data={"mean": [51, 102, 204], "std": [51] * 3})},
            {"mean": (0.2, 0.4, 0.8), "std": (0.2,) * 3},
        ),
        ({"mean": torch.full((3, 1, 1), 0.25), "std": (1, 1, 1)}, {"mean": (0.25,) * 3, "std": (1,) * 3}),
        ({"mean": 0.93, "std": 0.01, "input_size": 2048, "resize": True}, {}),
    ],
)
def test_the_settings_that_training_saved_are_taken(beside, expected, tmp_path):
    torch.save(network(0).state_dict(), tmp_path / "bare.pt")
    stated = {"arch": "test_resnet", "class_to_idx": {"b": 1, "c": 0, "a": 2}}
    torch.save({"state_dict": network(0).state_dict(), **stated, **beside}, tmp_path / "a.pt")
    model = acclimate.import_model(tmp_path / "a.pt")
    assert dict(model.preprocessing) == dict(imported(tmp_path / "bare.pt").preprocessing) | expected
    assert model.classes == ["c", "b", "a"]
    assert imported(tmp_path / "a.pt", image_size=24, std=[3]).preprocessing.std == (3,) * 3


@pytest.mark.parametrize("names", [("input", "hidden", "output"), ("fc2", "fc10", "classify"), ("up", "mid", "top")])
def test_a_head_of_square_layers_whose_names_were_sorted(names, tmp_path):
    made = network(0)
    layers = [nn.Linear(made.num_features, outputs) for outputs in (made.num_features, made.num_features, 3)]
    made.fc = nn.Sequential(OrderedDict(zip(names, layers, strict=True)))
    save_file(made.state_dict(), tmp_path / "a.safetensors")
    if "up" in names:
        with pytest.raises(acclimate.UsageError, match="do not show their order"):
            imported(tmp_path / "a.safetensors")
        return
    made.fc = nn.Sequential(layers[0], nn.ReLU(), layers[1], nn.ReLU(), layers[2])
    torch.testing.assert_close(imported(tmp_path / "a.safetensors")(INPUTS), made(INPUTS), atol=1e-5, rtol=0)


@pytest.mark.parametrize("arch", ["timm/test_resnet", "torchvision/shufflenet_v2_x0_5"])
def test_a_grey_network_goes_in_and_comes_back(arch, tmp_path):
    made = network(0) if "timm" in arch else randomise_statistics(torchvision.models.shufflenet_v2_x0_5(num_classes=3))
    made.conv1[0] = nn.Conv2d(1, made.conv1[0].out_channels, 3, 2, 1, bias=False)
    torch.save(made.state_dict(), tmp_path / "a.pt")
    imported(tmp_path / "a.pt", arch=arch).save(tmp_path / "model")
    model, grey = acclimate.load(tmp_path / "model"), INPUTS[:, :1]
    assert len(model.preprocessing.mean) == 1
    for back in (model, model.unwrap()):
        torch.testing.assert_close(back(grey), made(grey), atol=1e-4, rtol=1e-4)


def test_a_head_with_outputs_that_training_did_not_use(tmp_path):
    made = randomise_statistics(timm.create_model("test_resnet", num_classes=10))
    torch.save(made.state_dict(), tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match="only the first 3, pass --arch-option num_classes=10"):
        imported(tmp_path / "a.pt")
    imported(tmp_path / "a.pt", arch_options={"num_classes": 10}).save(tmp_path / "model")
    torch.testing.assert_close(acclimate.load(tmp_path / "model")(INPUTS), made(INPUTS)[:, :3], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "auxiliary", "expected"), [("inception_v3", "AuxLogits", True), ("googlenet", "aux1", False)]
)
def test_only_inception_keeps_its_auxiliary_head_when_it_is_pretrained(name, auxiliary, expected):
    _, options = _torchvision_settings(name, None, {f"{auxiliary}.fc.weight": torch.zeros(1)})
    assert (options["aux_logits"], options["transform_input"]) == (True, expected)


@pytest.mark.parametrize("in_one_table", [False, True])
def test_raw_and_ema_weights(in_one_table, tmp_path, capsys):
    both = torch.nn.ModuleDict({"model": network(0), "model_ema": torch.optim.swa_utils.AveragedModel(network(1))})
    apart = {name: each.state_dict() for name, each in both.items()}
    torch.save({"state_dict": both.state_dict()} if in_one_table else apart, tmp_path / "a.pt")
    for ema, seed in ((None, 0), (False, 0), (True, 1)):
        torch.testing.assert_close(
            imported(tmp_path / "a.pt", ema=ema)(INPUTS), network(seed)(INPUTS), atol=1e-4, rtol=0
        )
        assert ("pass --ema" in capsys.readouterr().err) == (ema is None)
    torch.save(network(0).state_dict(), tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match="no EMA weights"):
        imported(tmp_path / "a.pt", ema=True)


@pytest.mark.parametrize(("key", "value"), [("fc.weight", torch.nan), ("bn1.running_var", torch.inf)])
def test_broken_weights_are_refused(key, value, tmp_path):
    broken = network(0)
    broken.state_dict()[key].view(-1)[0] = value
    torch.save(broken.state_dict(), tmp_path / "a.pt")
    for attempt in (lambda: imported(tmp_path / "a.pt"), lambda: acclimate.wrap(broken, SHAPES)):
        with pytest.raises(acclimate.UsageError, match=f"NaN or infinite weights, in {key}"):
            attempt()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("2,house\n0,dog\n1,guitar", None),
        ('id;name\r\n3;"house"\r\n1;dog\r\n2;guitar\r\n', None),
        ("1: guitar\n0: dog\n2: house", None),
        ("0 dog\n2 house\n1 guitar", None),
        ("house\t2\ndog\t0\nguitar\t1", None),
        ("{0: 'dog',\n 1: 'guitar',\n 2: 'house'}\n", None),
        ("['dog', 'guitar', 'house']", None),
        ("[none]\n[other]", ["[none]", "[other]"]),
        ("30 km/h\n50 km/h\n1 way", ["30 km/h", "50 km/h", "1 way"]),
        ("2 doors\n1 door", ["2 doors", "1 door"]),
        ("2\n0\n1", ["2", "0", "1"]),
        ("tench, Tinca tinca\ngoldfish", ["tench, Tinca tinca", "goldfish"]),
    ],
)
def test_a_classes_file_is_read_by_index_where_it_has_one(text, expected, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    assert read_classes(tmp_path / "classes.txt") == (expected or ["dog", "guitar", "house"])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,a\n1,b\n1,c", "once each"),
        ("0,a\n1,\n2,c", "Class 1.* blank"),
        ("crane\nb\ncrane", "repeat: 'crane'. Give each"),
        ("a,b,c", "one name on each line"),
    ],
)
def test_an_unclear_classes_file_is_refused(text, message, tmp_path):
    (tmp_path / "classes.txt").write_text(text)
    torch.save(network(0).state_dict(), tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match=message):
        imported(tmp_path / "a.pt", classes=tmp_path / "classes.txt")


@pytest.mark.parametrize("content", ["", "[]", '{"format_version": 1}'])
def test_a_damaged_record_of_unfinished_work(content, gaussians, tmp_path):
    (tmp_path / ".unfinished").mkdir()
    (tmp_path / ".unfinished/job.json").write_text(content)
    options = {"method": "shot", "epochs": 1}
    with pytest.raises(acclimate.UsageError, match=r"damaged.*--force"):
        acclimate.adapt(gaussians.model, gaussians.target[0][:12], tmp_path, **options)
    assert acclimate.adapt(gaussians.model, gaussians.target[0][:12], tmp_path, force=True, **options).path == tmp_path


@pytest.mark.parametrize("damage", ["cut", "empty", "an array gone", "other facts"])
def test_a_damaged_record_of_a_finished_run(damage, shapes, tmp_path, cli):
    acclimate.adapt(shapes.model, shapes.target, tmp_path, method="adabn")
    record = tmp_path / "result.npz"
    arrays = dict(np.load(record))
    if damage in ("cut", "empty"):
        record.write_bytes(record.read_bytes()[: 900 * (damage == "cut")])
    elif damage == "other facts":
        np.savez(record, **arrays | {"facts": np.array(arrays["facts"].item().replace(b'"files"', b'"other"'))})
    else:
        np.savez(record, **{name: values for name, values in arrays.items() if name != "features"})
    result = cli("label", tmp_path, "--no-browser")
    assert result.code == 2
    assert "result.npz is damaged" in result.err


def pruned(made):
    prune.l1_unstructured(made.conv1[0], "weight", 0.5)
    return made.state_dict()


@pytest.mark.parametrize(
    "saved",
    [
        pruned,
        lambda made: {key.replace("layer1.", "layer1.module."): value for key, value in made.state_dict().items()},
        lambda made: made.state_dict() | {"total_ops": torch.zeros(1), "fc.total_params": torch.zeros(1)},
        lambda made: {"best_net": made.state_dict(), "scores": {"top1": torch.ones(1)}, "optimizer": {"state": {}}},
        lambda made: {"weights": made.state_dict(), "ema": network(1).state_dict()},
    ],
    ids=["pruned", "a part in DataParallel", "counted", "under any key", "under any key beside EMA"],
)
def test_what_training_tools_do_to_the_keys_is_undone(saved, tmp_path):
    torch.save(saved(made := network(0)), tmp_path / "a.pt")
    torch.testing.assert_close(imported(tmp_path / "a.pt")(INPUTS), made(INPUTS), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("saved", "message"),
    [
        (lambda made: {k: v for k, v in made.state_dict().items() if "fc." not in k}, "only a backbone"),
        (
            lambda made: nn.ModuleDict({"encoder": made.layer1, "predictor": nn.Linear(8, 8)}).state_dict(),
            "only a backbone",
        ),
        (lambda made: nn.Sequential(*made.children()).state_dict(), "under other names.*acclimate.wrap"),
        (lambda made: {"student": made.state_dict(), "teacher": made.state_dict()}, "no single table.*student"),
        (lambda made: timm.create_model("test_resnet", num_classes=4).state_dict(), "4 outputs.*`background` before"),
    ],
    ids=["no head", "self-supervised", "renamed", "two networks", "background"],
)
def test_weights_that_do_not_fit_get_their_cause(saved, message, tmp_path):
    torch.save(saved(network(0)), tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match=message):
        imported(tmp_path / "a.pt")


def test_numbered_classes_that_training_would_have_sorted_as_text(tmp_path, capsys):
    torch.save(network(0).state_dict(), tmp_path / "a.pt")
    for classes, is_doubted in ((["c1", "c2", "c10"], True), (["c1", "c10", "c2"], False), (["b", "a", "c"], False)):
        assert imported(tmp_path / "a.pt", classes=classes).classes == classes
        assert ("order of text: c1, c10, c2" in capsys.readouterr().err) == is_doubted


def test_a_rewritten_checkpoint_and_the_settings_beside_one_have_limits(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pickle_protocols, "MAX_ARRAY_BYTES", 1000)
    monkeypatch.setattr(statements, "MAX_SETTINGS_BYTES", 10)
    torch.save(network(0).state_dict(), tmp_path / "a.pt", pickle_protocol=4)
    with pytest.raises(acclimate.UsageError, match="past the limit"):
        imported(tmp_path / "a.pt")
    torch.save(network(0).state_dict(), tmp_path / "a.pt")
    (tmp_path / "config.json").write_text('{"pretrained_cfg": {"input_size": 48}}')
    assert imported(tmp_path / "a.pt").preprocessing.size != 48
    assert "config.json is not read" in capsys.readouterr().err


@pytest.mark.parametrize(("backbone", "head"), [("backbone.", "head.fc."), ("net.encoder.", "net.classifier.")])
def test_a_head_that_lies_beside_its_backbone(backbone, head, tmp_path):
    made = network(0)
    weights = {head + key[3:] if key.startswith("fc.") else backbone + key: v for key, v in made.state_dict().items()}
    torch.save({"meta": {"dataset_meta": {"classes": ("b", "c", "a")}}, "state_dict": weights}, tmp_path / "a.pt")
    model = imported(tmp_path / "a.pt", classes=None)
    assert model.classes == ["b", "c", "a"]
    torch.testing.assert_close(model(INPUTS), made(INPUTS), atol=1e-4, rtol=0)
    torch.save(weights | {"neck.p": torch.ones(1)}, tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match="do not fit"):
        imported(tmp_path / "a.pt")


def test_mmengines_log_beside_the_weights(tmp_path, monkeypatch):
    class HistoryBuffer:
        def mean(self):
            pass

    HistoryBuffer.__qualname__, HistoryBuffer.mean.__qualname__ = "HistoryBuffer", "HistoryBuffer.mean"
    HistoryBuffer.__module__ = HistoryBuffer.mean.__module__ = "mmengine.logging.history_buffer"
    for name in ("mmengine", "mmengine.logging", HistoryBuffer.__module__):
        monkeypatch.setitem(sys.modules, name, module := ModuleType(name))
    module.HistoryBuffer, log = HistoryBuffer, HistoryBuffer()
    log.history, log.statistics_methods = np.ones(3), {"mean": HistoryBuffer.mean}
    torch.save({"state_dict": network(0).state_dict(), "message_hub": {"train/loss": log}}, tmp_path / "a.pt")
    torch.testing.assert_close(imported(tmp_path / "a.pt")(INPUTS), network(0)(INPUTS), atol=1e-4, rtol=0)


@pytest.mark.parametrize("extra", [1, 2])
def test_a_few_extra_outputs_are_not_taken_for_the_last(extra, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=3 + extra).state_dict(), tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match=r"\.ipynb_checkpoints.*before the others") as refusal:
        imported(tmp_path / "a.pt")
    assert "num_classes" not in str(refusal.value)


def test_a_trained_head_beside_the_network_is_not_passed_over(tmp_path):
    made = network(0)
    torch.save(
        {"model": made.state_dict(), "head": made.fc.state_dict(), "best": network(1).state_dict()}, tmp_path / "a.pt"
    )
    torch.testing.assert_close(imported(tmp_path / "a.pt")(INPUTS), made(INPUTS), atol=1e-4, rtol=0)
    torch.save({"model": made.state_dict(), "head": network(1).fc.state_dict()}, tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match=r"does not use them: head\.weight"):
        imported(tmp_path / "a.pt")
    assert imported(tmp_path / "a.pt", arch_options={"strict": False}).classes == SHAPES


@pytest.mark.parametrize(
    ("stated", "settling"),
    [
        ({"classes": ["a", "b", "c"], "class_to_idx": {"a": 1, "b": 0, "c": 2}}, {"classes": SHAPES}),
        ({"classes": SHAPES, "args": {"mean": [0.2] * 3, "std": [0.5] * 3}}, {"mean": [0.2]}),
        ({"classes": SHAPES, "args": {"img_size": 64}}, {"image_size": 64}),
    ],
)
def test_what_a_checkpoint_and_its_files_disagree_on_must_be_given(stated, settling, tmp_path):
    beside = {"pretrained_cfg": {"input_size": [3, 32, 32], "mean": [0.5] * 3, "std": [0.5] * 3}}
    (tmp_path / "config.json").write_text(json.dumps(beside))
    torch.save({"state_dict": network(0).state_dict(), **stated}, tmp_path / "a.pt")
    with pytest.raises(acclimate.UsageError, match="contradict each other"):
        imported(tmp_path / "a.pt", classes=None)
    assert imported(tmp_path / "a.pt", **{"classes": None} | settling).classes == SHAPES


def test_padding_is_stated_stored_and_predicted_with(tmp_path, cli):
    torch.save({"model": network(0).state_dict(), "classes": SHAPES}, tmp_path / "a.pt")
    command = ["import", tmp_path / "a.pt", "--arch", "test_resnet", "--image-size", 32, "-o", tmp_path / "model"]
    assert "either squashed or padded" in cli(*command, "--pad", 0, "--squash").err
    assert "--pad takes a grey from 0 to 255" in cli(*command, "--pad", 0.5).err
    assert "--pad 10,20,250" in cli(*command, "--pad", "10,20,250").err
    wide = np.random.default_rng(0).integers(256, size=(1, 15, 32, 3), dtype=np.uint8)
    square = np.full((1, 32, 32, 3), [10, 20, 250], np.uint8)
    square[:, 8:23] = wide
    expected = imported(tmp_path / "a.pt", image_size=32, resize=32).predict(square).probabilities
    np.testing.assert_array_equal(acclimate.load(tmp_path / "model").predict(wide).probabilities, expected)
