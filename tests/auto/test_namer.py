import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from reasons import reasons_of
from support import SHAPES, shape_images, tiny_image_text, tiny_transformer

import acclimate
from acclimate._adapt.auto import opinions
from acclimate._data.images import open_images
from acclimate._engine.runtime import get_runtime
from acclimate._frozen import namer
from acclimate._frozen.namer import Namer, given_descriptions, prompts
from acclimate._models import hub_files
from acclimate._models.hub import fetch_image_text


@pytest.fixture(scope="module")
def networks(tmp_path_factory):
    root = tmp_path_factory.mktemp("networks")
    tiny_transformer(root / "teacher", "dinov2"), tiny_image_text(root / "namer")
    return {"teacher": root / "teacher", "namer": root / "namer"}


@pytest.mark.parametrize("kind", ["siglip", "clip"])
def test_the_namer_gives_its_librarys_logits(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCLIMATE_PRECISION", "fp32")
    network, tokenizer, processor = tiny_image_text(tmp_path, kind)
    pixels, texts = shape_images(6, seed=0)[0], [f"a photo of a {name}." for name in SHAPES]
    images = open_images(pixels)
    tokens = tokenizer(texts, padding="max_length", max_length=8, return_tensors="pt")
    prepared = processor([Image.fromarray(each) for each in pixels[images.rows]], return_tensors="pt")
    with torch.no_grad():
        expected = network(input_ids=tokens["input_ids"], attention_mask=tokens["attention_mask"], **prepared)
        expected = expected.logits_per_image - getattr(network, "logit_bias", 0)
    found = Namer(str(tmp_path), get_runtime("cpu")).logits(images, texts)
    torch.testing.assert_close(found, expected, atol=0.02 * float(expected.std()), rtol=0)


def test_a_warm_cache_spares_loading_the_namer_until_its_files_change(tmp_path, monkeypatch):
    network, images, loads = tiny_image_text(tmp_path)[0], open_images(shape_images(6, seed=0)[0]), []
    monkeypatch.setattr(namer, "fetch_image_text", lambda name: loads.append(name) or fetch_image_text(name))

    def logits(some):
        return Namer(str(tmp_path), get_runtime("cpu")).logits(some, ["a line", "a slant"])

    first = logits(images)
    torch.testing.assert_close(logits(images.subset([1, 4])), first[[1, 4]])
    assert len(loads) == 1
    network.logit_scale.data += 1
    network.save_pretrained(tmp_path)
    torch.testing.assert_close(logits(images), first * math.e)


@pytest.mark.parametrize(
    ("classes", "expected"),
    [
        (["back_pack", "AnnualCrop"], ["back pack", "annual crop"]),
        (["002.Laysan_Albatross", "n01440764-tench"], ["laysan albatross", "tench"]),
        (["defect", "no defect"], ["defect", "no defect"]),
        (["cat", "dog", "X17"], ["cat", "dog", None]),
        (["猫", "犬"], ["猫", "犬"]),
        (["0", "1", "2"], None),
        (["class_0", "class_1"], None),
        (["defect_1", "defect_2"], None),
        (["n01440764", "n01443537"], None),
        (["MSK", "BKL", "DF"], None),
    ],
)
def test_names_are_read_as_words_and_codes_are_not(classes, expected):
    assert prompts(classes, {}) == (expected and [name and f"a photo of a {name}." for name in expected])


@pytest.mark.parametrize(
    "text",
    [
        '\ufefflabel;description\r\n0;"a cell, cracked"\r\n1;a whole cell\r\n',
        'Our classes,,\n\nDescription,note,Label,\n"a cell, cracked",x,0.0,\na whole cell,,1.0,\n',
        '0,"a cell, cracked"\n1,a whole cell\n',
    ],
)
def test_descriptions_give_codes_a_meaning(text, tmp_path):
    (tmp_path / "d.csv").write_text(text, "utf-8")
    described = given_descriptions(tmp_path / "d.csv", ["0", "1"])
    assert prompts(["0", "1"], described) == ["a cell, cracked", "a whole cell"]
    with pytest.raises(acclimate.UsageError, match="lacks: 1"):
        given_descriptions(tmp_path / "d.csv", ["0", "2"])


def test_the_namer_sees_a_bounded_sample_and_the_rest_follow(shapes, networks, monkeypatch):
    (pixels, labels), asked = shape_images(90, seed=4, shifted=True), []

    def logits(self, images, texts, uncropped):
        asked.append((len(images), texts))
        return 5 * torch.eye(3)[labels[images.rows]]

    monkeypatch.setattr(opinions, "_FEWEST_NAMED", 20)
    monkeypatch.setattr(Namer, "logits", logits)
    monkeypatch.setattr(
        "acclimate._frozen.teacher.Teacher.features", lambda _, seen, student: in_groups(labels[seen.rows])
    )
    run = acclimate.adapt(shapes.model, pixels, describe={"across": "a flat line"}, **networks)
    assert asked == [(pytest.approx(22, abs=2), ["a flat line", "a photo of a down.", "a photo of a slant."])]
    evidence = run._result.evidence.arrays
    assert (evidence["opinions/namer"].argmax(1)[evidence["rows"]] == labels[open_images(pixels).rows]).all()
    assert run.decision == "adopt"
    assert np.mean(np.array(SHAPES)[labels] == run.predictions.labels) > 0.9


def in_groups(labels):
    noise = torch.randn(len(labels), 16, generator=torch.Generator().manual_seed(0))
    return noise + 9 * torch.eye(16)[labels]


@pytest.mark.parametrize(
    ("given", "code", "field", "cause"),
    [
        ({"namer": "none"}, "namer-off", "flag", "--namer none"),
        ({"teacher": "none"}, "namer-off", "flag", "--teacher none"),
        ({"namer": "nobody/not-downloaded"}, "namer-unavailable", "problem", "Cannot load 'nobody/not-downloaded'"),
    ],
)
@pytest.mark.usefixtures("brief_teaching")
def test_a_skipped_namer_has_its_reason_in_the_report(given, code, field, cause, shapes, networks, tmp_path):
    run = acclimate.adapt(shapes.model, shapes.target, tmp_path, **networks | given)
    assert cause in reasons_of(run)[code][field]
    assert "not compared with the class" in (tmp_path / "report.html").read_text("utf-8")


def test_a_download_is_announced_with_its_size(monkeypatch, capsys):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: SimpleNamespace(file_size=812_672_320))
    hub_files._announce_download(hub_files.Place.of("some/model"))
    assert "some/model (813 MB)" in capsys.readouterr().err
