"""Folders of timm and transformers models, as training really leaves them."""

import argparse
import json
import shlex
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from support import SHAPES, tiny_timm, tiny_transformer

import acclimate

INPUTS = torch.randn(2, 3, 32, 32, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    return folder, tiny_transformer(folder)[0](INPUTS).logits


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved[0], tmp_path / "model")


def edit(file, **changes):
    file.parent.mkdir(exist_ok=True)
    file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | changes))


def weights_of(folder):
    return {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}


def other_head(folder):
    return {"classifier.weight": weights_of(folder)["classifier.weight"].flip(0)}


@pytest.mark.parametrize("place", [".", "named"])
def test_an_adapter_beside_its_base_is_named(place, folder):
    edit(folder / place / "adapter_config.json", peft_type="LORA")
    for attempt in (acclimate.load, acclimate.import_model):
        with pytest.raises(acclimate.UsageError, match=r"(?s)PEFT adapter.*merge_and_unload"):
            attempt(folder)


@pytest.mark.parametrize("step", ["from a folder without the adapter_* files", "copy its preprocessor_config.json"])
def test_the_advice_for_an_adapter_has_each_step_that_a_merge_needs(step, folder):
    edit(folder / "adapter_config.json", peft_type="LORA")
    with pytest.raises(acclimate.UsageError) as refusal:
        acclimate.load(folder)
    assert step in str(refusal.value)


UNUSED = {
    "fewer layers in the config": lambda folder: edit(folder / "config.json", num_hidden_layers=1),
    "another version": lambda folder: torch.save(weights_of(folder) | other_head(folder), folder / "pytorch_model.bin"),
    "a head in a file": lambda folder: save_file(other_head(folder), folder / "head.safetensors"),
    "a layer of a subclass": lambda folder: save_file(
        weights_of(folder) | {"neck.weight": torch.eye(32)}, folder / "model.safetensors", {"format": "pt"}
    ),
}


@pytest.mark.parametrize("case", UNUSED)
def test_unused_weights_stop_it_unless_they_are_said_not_to_be_needed(case, folder):
    UNUSED[case](folder)
    with pytest.raises(acclimate.UsageError, match=r"(?s)does not use.*strict=false"):
        acclimate.load(folder)
    assert acclimate.import_model(folder, arch_options={"strict": False}).classes == SHAPES


def test_what_else_a_trainer_leaves_is_harmless(folder, saved):
    weights = weights_of(folder)
    torch.save({key: value.bfloat16() for key, value in weights.items()}, folder / "pytorch_model.bin")
    save_file(weights | {"vit.pooler.dense.weight": torch.eye(32)}, folder / "model.safetensors", {"format": "pt"})
    torch.save({"state": {0: {"exp_avg": torch.ones(3, 32)}}, "param_groups": []}, folder / "adam.pt")
    torch.save(argparse.Namespace(rate=1), folder / "training_args.bin")
    torch.save({"features": torch.ones(9, 32)}, folder / "embeddings.pt")
    (folder / "openvino_model.bin").write_bytes(b"J1")
    edit(folder / "checkpoint-5/adapter_config.json", peft_type="LORA")
    save_file(other_head(folder), folder / "checkpoint-5/model.safetensors")
    edit(folder / "config.json", label2id={f"LABEL_{number}": number for number in range(3)})
    (folder / "classes.txt").write_text("\n".join(SHAPES))
    torch.testing.assert_close(acclimate.load(folder)(INPUTS), saved[1])


@pytest.mark.parametrize(
    ("name", "changes", "settling"),
    [
        ("config.json", {"label2id": {"across": "2", "down": "1", "slant": "0"}}, {"classes": SHAPES}),
        ("class_to_idx.json", {"across": 1, "down": 0, "slant": 2}, {"classes": SHAPES}),
        ("preprocessor_config.json", {"size": {"height": 48, "width": 48}}, {"image_size": 32}),
        (
            "processor_config.json",
            {"image_processor": {"size": 32, "image_mean": [0, 0, 0]}},
            {"mean": [0.5], "std": [0.5]},
        ),
    ],
)
def test_files_that_contradict_each_other_need_a_flag(name, changes, settling, folder, saved):
    edit(folder / name, **changes)
    with pytest.raises(acclimate.UsageError, match="contradict each other"):
        acclimate.load(folder)
    torch.testing.assert_close(acclimate.import_model(folder, **settling)(INPUTS), saved[1])


def test_another_order_than_the_folders_own_needs_a_flag(folder, tmp_path, cli):
    (tmp_path / "names.txt").write_text("\n".join(SHAPES[::-1]))
    command = ["import", folder, "--classes", tmp_path / "names.txt", "-o", tmp_path / "imported"]
    assert f"config.json: {', '.join(SHAPES)}" in cli(*command).err
    assert not (tmp_path / "imported/model.json").exists()
    cli(*command, "--arch-option", "check_order=false")
    assert acclimate.load(tmp_path / "imported").classes == SHAPES[::-1]


def test_classes_that_are_named_by_numbers_contradict_nothing(folder):
    names = {"0": "1", "1": "2", "2": "0"}
    edit(folder / "config.json", id2label=names, label2id={name: index for index, name in names.items()})
    assert acclimate.load(folder).classes == ["1", "2", "0"]


def test_a_timm_folder_is_held_to_the_same(tmp_path):
    network = tiny_timm(tmp_path)
    torch.save(network.state_dict(), tmp_path / "pytorch_model.bin")
    stated = json.loads((tmp_path / "config.json").read_text())["pretrained_cfg"]
    edit(tmp_path / "config.json", pretrained_cfg=stated | {"crop_mode": "border"})
    assert acclimate.load(tmp_path).preprocessing.pad == (128, 128, 128)
    edit(tmp_path / "preprocessor_config.json", data_config=stated | {"mean": [0, 0, 0]})
    with pytest.raises(acclimate.UsageError, match="contradict each other"):
        acclimate.load(tmp_path)
    torch.save({"fc.weight": network.fc.weight.flip(0)}, tmp_path / "best.pt")
    with pytest.raises(acclimate.UsageError, match=r"does not use, in best\.pt"):
        acclimate.load(tmp_path)


@pytest.mark.parametrize(("best", "named"), [(None, "checkpoint-100"), ("old/checkpoint-20", "checkpoint-20")])
def test_a_training_folder_names_its_checkpoints(best, named, saved, tmp_path):
    folder = tmp_path / "my run"
    for name in ("checkpoint-20", "checkpoint-100"):
        edit(shutil.copytree(saved[0], folder / name) / "trainer_state.json", best_model_checkpoint=best)
    for attempt in (acclimate.load, acclimate.import_model):
        with pytest.raises(acclimate.UsageError, match="holds checkpoint-20, checkpoint-100") as refusal:
            attempt(folder)
        assert shlex.split(str(refusal.value).splitlines()[-1])[2] == str(folder / named)
