"""The guides and the demo, on toy images, with small networks in the place of the default ones."""

import csv
import re
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import timm
import torch
from box_files import write_detections
from guides import DOCS, GUIDES, Reader, with_real_numbers
from huggingface_hub import constants
from PIL import Image
from support import tiny_image_text, tiny_transformer, write_folders
from torch.nn import functional

import acclimate
from acclimate._defaults import DEFAULT_NAMER, DEFAULT_TEACHER, PINNED_REVISIONS
from acclimate._fitting import registry

# The guides show the class of the first new image, which is metal.
WASTE = ["metal", "glass", "plastic"]
CELLS = ["functional", "functional", "defective"]
# Each camera's cast of colour.
STUDIO = (0, 0, 0)
REDDER = (60, 0, 0)


@pytest.fixture
def _small_default_networks(tmp_path, monkeypatch):
    """A hub cache that has small networks under the names of the teacher and the namer."""

    def snapshot(name):
        return tmp_path / "hub" / f"models--{name.replace('/', '--')}" / "snapshots" / PINNED_REVISIONS[name]

    tiny_transformer(snapshot(DEFAULT_TEACHER), "dinov2")
    tiny_image_text(snapshot(DEFAULT_NAMER))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))


@pytest.fixture
def _empty_folder(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    with patch.dict(registry.METHODS):
        yield


def pictures(cast, seed, count):
    """Mottled pictures whose class is their colour, which even an untrained network sees, and their labels."""
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    colours = 90 + 50 * np.eye(3)[labels] + cast + generator.normal(0, 7, (count, 3))
    mottled = colours[:, None, None] + generator.normal(0, 20, (count, 8, 8, 3))
    return mottled.repeat(4, axis=1).repeat(4, axis=2).clip(0, 255).astype(np.uint8), labels


def save_labelled(folder, cast, seed, count, names=WASTE):
    write_folders(Path(folder), *pictures(cast, seed, count), names)


def save_unlabelled(folder, cast, seed, count, truth, names=WASTE):
    Path(folder).mkdir()
    for pixels, label in zip(*pictures(cast, seed, count), strict=True):
        name = f"{len(truth)}.jpg"
        Image.fromarray(pixels).save(Path(folder, name), quality=95)
        truth[name] = names[label]


def save_checkpoint():
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=3)
    pixels, labels = pictures(STUDIO, 0, 30)
    inputs = (torch.tensor(pixels).permute(0, 3, 1, 2) / 255 - 0.5) / 0.5
    optimiser = torch.optim.Adam(network.parameters(), 0.01)
    for _ in range(30):
        optimiser.zero_grad()
        functional.cross_entropy(network(inputs), torch.tensor(labels)).backward()
        optimiser.step()
    torch.save({"state_dict": network.state_dict(), "args": {"img_size": 32}}, "weights.pt")
    Path("classes.txt").write_text("\n".join(WASTE))


def save_detections(folder, table, seeds, truth):
    """A toy detector's boxes, in five frames for each seed."""
    rows = []
    for seed in seeds:
        detected, true = write_detections(Path(folder, str(seed)), seed)
        for frame in Path(folder, str(seed)).iterdir():
            frame.rename(Path(folder, f"{seed}-{frame.name}"))
        rows += [[f"{seed}-{box.frame}", *box.box, box.label, 0.9] for box in detected]
        truth |= {(f"{seed}-{box.frame}", *box.box[:2]): box.label for box in true}
    with Path(table).open("w", newline="") as file:
        csv.writer(file).writerows([["path", "x1", "y1", "x2", "y2", "label", "confidence"], *rows])


def make_inputs():
    """Write the folders that the guides name, and return the class of each unlabelled image."""
    truth = {}
    save_labelled("labelled", STUDIO, 0, 90)
    save_unlabelled("new-site", REDDER, 1, 90, truth)
    save_labelled("sample", REDDER, 2, 30)
    save_unlabelled("tuesday", REDDER, 3, 30, truth)
    save_labelled("domains/studio", STUDIO, 0, 30)
    save_labelled("domains/web", REDDER, 1, 30)
    save_checkpoint()

    save_labelled("cells", STUDIO, 0, 90, CELLS)
    save_unlabelled("line", REDDER, 5, 90, truth, CELLS)
    save_labelled("line-sample", REDDER, 6, 30, CELLS)
    save_detections("monday", "monday.csv", [0, 1, 2], truth)
    save_detections("tuesday-frames", "tuesday.csv", [3], truth)
    return truth


@pytest.mark.usefixtures("_empty_folder", "_small_default_networks")
@pytest.mark.parametrize("guides", [GUIDES[:3], *([name] for name in GUIDES[3:])], ids=lambda names: names[0])
def test_the_guides_show_what_their_commands_print(guides):
    reader = Reader(make_inputs())
    for name in guides:
        text = (DOCS / name).read_text(encoding="utf-8")
        reader.follow(text.replace("resnet18", "test_resnet").replace("size=224, resize=256", "size=32, resize=32"))
    if reader.stale:
        pytest.fail("\n".join(reader.stale), pytrace=False)


def test_every_page_that_shows_an_output_is_followed():
    shown = {page.name for page in DOCS.glob("*.md") if "```console" in page.read_text(encoding="utf-8")}
    assert shown == set(GUIDES)


@pytest.mark.parametrize("name", GUIDES)
def test_no_guide_switches_off_a_default_network(name):
    commands = re.findall(r"^\$ acclimate .*", (DOCS / name).read_text(encoding="utf-8"), re.MULTILINE)
    assert not [line for line in commands if re.search("--teacher|--namer|--backbone|--no-profile", line)]


@pytest.mark.parametrize(
    ("shown", "current"),
    [
        ("Read 9 images.\nIt is 5.5%\nright.\nDone.\n", "Read 1,200 images.\nIt is 70.1%\nright.\nDone.\n"),
        ("...\nIt is 5% right.\n...\n", "...\nIt is 70.1% right.\n...\n"),
        ("...\nIt is 5% correct.\n...\n", None),
        ("Read 9 images.\nDone.\n", None),
    ],
)
def test_only_the_wording_of_an_output_counts(shown, current):
    assert with_real_numbers(shown, "Read 1,200 images.\nIt is 70.1% right.\nDone.\n") == current


@pytest.mark.usefixtures("_empty_folder")
def test_the_demo_gains_with_no_download_and_is_not_written_over(cli):
    before, after = map(float, re.findall(r"([\d.]+)%", cli("demo", "-o", "demo").out))
    assert after > before + 8
    assert Path("demo/run/report.html").exists()
    assert cli("demo", "-o", "demo").code == 2


@pytest.mark.usefixtures("_empty_folder", "_small_default_networks")
def test_the_full_demo_uses_the_default_networks_and_answers_until_the_run_is_settled(cli):
    result = acclimate.demo(full=True)
    assert result.run.teacher_model is not None
    assert result.confirmation.answers > 0
    assert result.confirmation.confirmed is not None
    assert result.before == acclimate.evaluate("acclimate-demo/source", "acclimate-demo/sample").accuracy
    assert cli("demo", "--full").code == 2


@pytest.mark.usefixtures("_empty_folder")
def test_the_full_demo_writes_over_no_picture_of_the_owners(cli):
    Path("new-site").mkdir()
    Path("new-site/5.png").write_text("the owner's")
    assert "5.png already exists" in cli("demo", "--full", "-o", ".").err
    assert [*Path().rglob("*.*")] == [Path("new-site/5.png")]
