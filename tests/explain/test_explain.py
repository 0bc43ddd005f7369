"""The `explain` command: its models, its similar images, and its files."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pretend_device import pretend_device
from support import SHAPES, give, grainy, path_of, posix_only, shape_images, write_folders
from torch import nn

import acclimate
from acclimate._api import similar_images
from acclimate._label.session import Session


@pytest.fixture(scope="module")
def run(shapes, tmp_path_factory):
    """An adapted model, from a run that had six labels and its source."""
    root = tmp_path_factory.mktemp("explained")
    pixels, labels = grainy(*shape_images(30, seed=1))
    images = write_folders(root / "images", pixels, labels)
    labelled = write_folders(root / "labelled", pixels[:6], labels[:6])
    source = write_folders(root / "source", *shape_images(9, seed=0))
    return acclimate.adapt(
        shapes.model, images, root / "run", source=source, labelled=labelled, method="dann", epochs=1
    )


@pytest.fixture
def few(tmp_path):
    return write_folders(tmp_path / "few", *shape_images(3, seed=5))


def page_in(folder):
    return (folder / "explanation.html").read_text("utf-8")


def names_in(folder):
    return sorted(file.name for file in folder.iterdir())


def test_the_command_writes_a_page_and_a_png_for_each_image(shapes, few, tmp_path, cli):
    done = cli("explain", shapes.model, few, "-o", tmp_path / "out")
    assert done.out == f"Explained 3 images. The page is {tmp_path / 'out/explanation.html'}.\n"
    assert names_in(tmp_path / "out") == ["001-000.png", "002-001.png", "003-002.png", "explanation.html"]
    page = page_in(tmp_path / "out")
    assert page.count('alt="The heat map"') == 3
    assert set(re.findall(r'src="(\w+):', page)) == {"data"}
    assert "No labelled images are at hand" in page


@pytest.mark.parametrize("is_saved", [True, False])
def test_a_run_shows_both_models_with_the_predictions_of_predict(run, shapes, few, tmp_path, is_saved):
    if not is_saved:
        run = acclimate.adapt(shapes.model, shapes.target, method="shot", epochs=1)
    explained = acclimate.explain(run.path or run, few, tmp_path / "out")
    assert list(explained[0].models) == ["unadapted-model", "model"]
    for name, model in {"unadapted-model": shapes.model, "model": run}.items():
        said = [(image.path, image.models[name].label, image.models[name].confidence) for image in explained]
        assert said == list(acclimate.predict(model, few))


def test_a_run_that_hands_over_the_original_shows_its_best_guess_beside_it(run, few, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    Session(copy).hand_over(is_adapted=False)
    assert list(acclimate.explain(copy, few, tmp_path / "out")[0].models) == ["model", "best-guess"]
    assert re.findall("<h3>(.*?)</h3>", page_in(tmp_path / "out"))[1:3] == [
        "Original model",
        "Adapted model (not adopted)",
    ]


def test_the_model_on_the_teacher_is_shown_only_where_it_is_recommended(run, few, tmp_path):
    copy = shutil.copytree(run.path, tmp_path / "run")
    shutil.copytree(copy / "model", copy / "teacher-model")
    assert "teacher-model" not in acclimate.explain(copy, few, tmp_path / "without")[0].models
    (copy / "run.json").write_text(json.dumps(run.details | {"recommended": "teacher-model"}))
    assert "teacher-model" in acclimate.explain(copy, few, tmp_path / "with")[0].models


def test_the_run_of_a_wrapped_model_opens_from_memory_or_with_its_module(shapes, few, tmp_path):
    network = nn.Sequential(nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))
    run = acclimate.adapt(acclimate.wrap(network, SHAPES), shapes.target, tmp_path / "run", method="shot", epochs=1)
    from_memory = acclimate.explain(run, few, tmp_path / "memory")
    from_folder = acclimate.explain(run.path, few, tmp_path / "folder", module=network)
    assert list(from_memory[0].models) == ["unadapted-model", "model"]
    assert from_memory[0].models["model"].peak == from_folder[0].models["model"].peak


@pytest.mark.parametrize("stored", ["released-run/run", "run-with-sites/run"])
def test_a_run_of_an_earlier_release_is_explained(stored, few, tmp_path):
    explained = acclimate.explain(Path(__file__).parents[1] / "models" / stored, few, tmp_path / "out")
    assert explained[0].models["model"].peak


def test_it_runs_on_an_accelerator(run, few, tmp_path):
    with pretend_device() as device:
        explained = acclimate.explain(run.path, few, tmp_path / "out")
    assert device.calls_on_device
    assert explained[0].models["model"].peak


def test_a_runs_labels_answers_and_source_are_at_hand(run, few, tmp_path):
    session = Session(shutil.copytree(run.path, tmp_path / "run"))
    image = session.state()["check"]["queue"][0]["id"]
    give(session, "check", image, path_of(session, image).parent.name)
    acclimate.explain(tmp_path / "run/model", few, tmp_path / "out")
    assert "among 7 labelled images of the run and 9 labelled images of the source." in page_in(tmp_path / "out")


def test_the_most_similar_images_are_of_the_same_shape(shapes, few, tmp_path):
    explained = acclimate.explain(shapes.model, few, tmp_path / "out", labelled=shapes.source)
    labels = [[label for _, label in image.models["model"].similar] for image in explained]
    assert labels == [[shape] * 4 for shape in SHAPES]


def test_an_image_is_not_its_own_neighbour_even_in_another_format(shapes, few, tmp_path):
    image = few / "across/000.png"
    shutil.copy(image, few / "across/copy.png")
    Image.open(image).save(few / "across/copy.bmp")
    (explained,) = acclimate.explain(shapes.model, image, tmp_path / "out", labelled=few)
    assert {Path(path).name for path, _ in explained.models["model"].similar} == {"001.png", "002.png"}


def test_the_candidates_are_bounded_and_have_every_class(shapes, few, tmp_path, monkeypatch):
    monkeypatch.setattr(similar_images, "MOST_CANDIDATES", 3)
    explained = acclimate.explain(shapes.model, few, tmp_path / "out", labelled=shapes.source)
    assert sorted(label for _, label in explained[0].models["model"].similar) == SHAPES


def test_an_onnx_file_gets_all_but_the_map(shapes, few, tmp_path):
    file = acclimate.export(shapes.model, tmp_path / "model.onnx")
    explained = acclimate.explain(file, few, tmp_path / "out", labelled=shapes.source)[0]
    assert explained.models["model"].peak is None
    assert len(explained.models["model"].similar) == 4
    assert explained.png.is_file()
    assert "allows no heat map, since it is an ONNX file" in page_in(tmp_path / "out")


def test_feature_vectors_get_a_page_and_no_png(gaussians, tmp_path):
    explained = acclimate.explain(gaussians.model, gaussians.source[0][:4], tmp_path, labelled=gaussians.source)
    assert [image.models["model"].similar[0][1] for image in explained] == ["0", "1", "2", "3"]
    assert names_in(tmp_path) == ["explanation.html"]
    assert "the inputs are not pictures" in page_in(tmp_path)


def test_each_png_has_a_name_of_its_own(shapes, tmp_path):
    pixels, _ = shape_images(2, seed=5)
    np.savez(tmp_path / "rows.npz", images=pixels)
    for folder in "ab":
        (tmp_path / folder).mkdir()
        Image.fromarray(pixels[0]).save(tmp_path / folder / "..same.png")
    (tmp_path / "list.txt").write_text("a/..same.png\nb/..same.png\nrows.npz#1\n")
    explained = acclimate.explain(shapes.model, tmp_path / "list.txt", tmp_path / "out")
    names = [image.png.relative_to(tmp_path / "out").as_posix() for image in explained]
    assert names == ["001-same.png", "002-same.png", "003-rows-npz-1.png"]


@posix_only
def test_names_stay_text(shapes, tmp_path):
    name = "<img src=x onerror=alert(1)>\n$猫\udcff"
    model = acclimate.select_classes(shapes.model, rename={"across": "<b>x"})
    images = write_folders(tmp_path / "images", *shape_images(2, seed=5), names=["<b>x", "down"])
    (images / "<b>x/000.png").rename(images / f"<b>x/{name}.png")
    acclimate.explain(model, images, tmp_path / "out", labelled=images)
    assert not re.search("<img src=x|<b>x", page_in(tmp_path / "out"))


def test_force_replaces_an_earlier_explanation_and_nothing_else(shapes, few, tmp_path):
    out = tmp_path / "out"
    acclimate.explain(shapes.model, few, out)
    (out / "002-mine.png").write_text("mine")
    with pytest.raises(acclimate.UsageError, match="--force"):
        acclimate.explain(shapes.model, few, out)
    acclimate.explain(shapes.model, few / "down", out, force=True)
    assert names_in(out) == ["001-001.png", "002-mine.png", "explanation.html"]


def test_an_input_is_never_replaced(shapes, few):
    shutil.copy(few / "down/001.png", few / "down/002-001.png")
    (few / "list.txt").write_text("down/002-001.png\ndown/001.png\n")
    with pytest.raises(acclimate.UsageError, match="is an input"):
        acclimate.explain(shapes.model, few / "list.txt", few / "down", force=True)


def test_an_unreadable_image_stops_it_or_is_listed(shapes, few, tmp_path):
    (few / "broken.png").write_text("no picture")
    with pytest.raises(acclimate.UsageError, match="--skip-bad"):
        acclimate.explain(shapes.model, few, tmp_path / "out")
    assert len(acclimate.explain(shapes.model, few, tmp_path / "out", skip_bad=True)) == 3
    assert "broken.png" in page_in(tmp_path / "out")


def test_too_many_images_are_refused_before_any_is_read(shapes, tmp_path):
    for number in range(501):
        (tmp_path / f"{number}.png").touch()
    with pytest.raises(acclimate.UsageError, match="over 500 images"):
        acclimate.explain(shapes.model, tmp_path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_generator_is_explained_in_its_order(shapes, tmp_path):
    pixels, _ = shape_images(34, seed=5)
    explained = acclimate.explain(shapes.model, iter(pixels), tmp_path)
    assert [image.models["model"].label for image in explained] == acclimate.predict(shapes.model, pixels).labels
