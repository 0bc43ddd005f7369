"""What `train` sees of each picture, what it holds out, and what it refuses."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import blobs, tiny_image_text, tiny_transformer, write_folders

import acclimate
from acclimate._data.images import open_images
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.preprocessing import of_whole_pictures
from acclimate._engine.runtime import get_runtime
from acclimate._fitting.backbones import untrained
from acclimate._fitting.plan import Request
from acclimate._fitting.workbench import Workbench
from acclimate._frozen.held_out import by_image, by_scene
from acclimate._frozen.namer import Namer
from acclimate._frozen.teacher import Teacher

QUICK = {"backbone": "small-cnn", "image_size": 16, "tune": "head", "epochs": 1, "profile": False}
QUICK_FLAGS = ["--backbone", "small-cnn", "--image-size", 16, "--tune", "head", "--epochs", 1, "--no-profile"]


def noise(count, height=16, width=16):
    return np.random.default_rng(0).integers(200, size=(count, height, width, 3), dtype=np.uint8)


def frames_of(lengths):
    """Each scene's frames differ a little in brightness and in one pixel. The scenes take the two classes in turn."""
    scene = np.repeat(np.arange(len(lengths)), lengths)
    frames = noise(len(lengths))[scene] + (np.arange(len(scene)) % 5).astype(np.uint8)[:, None, None, None]
    frames[:, 0, 0, 0] = np.arange(len(scene))
    return frames, scene


def pixels_as_features(data):
    return torch.tensor(np.stack([data.images.picture(row) for row in range(len(data))])).flatten(1) - 100.0


@given(lengths=st.lists(st.integers(1, 5), min_size=6, max_size=12), seed=st.integers(0, 9))
def test_a_scene_is_held_out_whole_however_long_it_is(lengths, seed):
    frames, scene = frames_of([70, *lengths])
    data = open_labelled((frames, scene % 2))
    found = by_scene(data, pixels_as_features(data), 0.2, seed)
    scene = scene[data.images.rows]
    assert not set(scene[found.is_held]) & set(scene[~found.is_held])
    assert not found.leaking
    assert set(data.labels[found.is_held]) == set(data.labels[~found.is_held]) == {0, 1}
    assert len(set(found.scenes)) == len(lengths) + 1


def test_distinct_images_are_split_as_if_there_were_no_scenes():
    data = open_labelled((noise(40), np.arange(40) % 2))
    held = by_scene(data, pixels_as_features(data), 0.1, seed=3).is_held
    assert data.subset(np.flatnonzero(held)).images.hashes == data.split(0.1, 3)[1].images.hashes


def test_the_held_out_figure_counts_a_scene_once(tmp_path, cli):
    frames, scene = frames_of([5] * 6)
    result = cli("train", write_folders(tmp_path / "a", frames, scene % 2), "-o", tmp_path / "model", *QUICK_FLAGS)
    model = acclimate.load(tmp_path / "model")
    assert (model._training["held_out_images"], model._training["held_out_scenes"]) == (10, 2)
    # Wilson's intervals for none, one and two of two.
    low, high = {0: (0, 0.658), 0.5: (0.095, 0.905), 1: (0.342, 1)}[model.held_out_accuracy]
    assert model._training["held_out_interval"] == pytest.approx([low, high], abs=5e-4)
    assert (
        f"{model.held_out_accuracy:.1%} on 10 images of 2 scenes (95% interval {low:.1%} to {high:.1%})." in result.out
    )


def test_a_class_with_no_scene_to_spare_gets_a_warning(capsys):
    frames, scene = frames_of([10, 3, 3, 3, 3])
    acclimate.train((frames, np.where(scene == 0, "still", "varied")), **QUICK)
    assert "Warning: The images of 'still' are near-identical frames" in capsys.readouterr().err


def test_work_that_began_with_single_images_held_out_is_finished_so(tmp_path, monkeypatch, capsys):
    frames, scene = frames_of([5] * 6)
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setattr("acclimate._api.train.by_scene", lambda data, _, *more: by_image(data, *more))
        earlier.setattr("acclimate._api.train.write_model", interrupt)
        acclimate.train((frames, scene % 2), tmp_path, **QUICK)
    assert acclimate.train((frames, scene % 2), tmp_path, **QUICK)._training["held_out_images"] == 4
    assert "resuming at step" in capsys.readouterr().err


def test_resumed_work_still_counts_a_scene_once(tmp_path, monkeypatch):
    frames, scene = frames_of([20, 20])
    with monkeypatch.context() as earlier, pytest.raises(KeyboardInterrupt):
        earlier.setattr("acclimate._api.train.write_model", interrupt)
        acclimate.train((frames, scene), tmp_path, **QUICK)
    assert acclimate.train((frames, scene), tmp_path, **QUICK)._training["held_out_scenes"] == 2


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    """A DINOv2 that crops the centre, as the real one does."""
    import transformers

    folder = tmp_path_factory.mktemp("backbone")
    tiny_transformer(folder, "dinov2")
    transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained(folder)
    return folder


def strips_that_differ_at_one_end():
    strips = np.repeat(noise(1, 16, 64), 2, axis=0)
    strips[1, :, :2] = 255
    return strips


@pytest.mark.parametrize("options", [{}, {"squash": True}, {"image_size": (16, 64)}], ids=str)
def test_a_new_model_and_its_teacher_see_a_strips_ends(options, backbone, tmp_path, capsys):
    data = noise(6, 16, 64), np.arange(6) % 2
    acclimate.train(data, tmp_path, backbone=backbone, epochs=1, profile=False, **options)
    model = acclimate.load(tmp_path)
    strips = strips_that_differ_at_one_end()
    own = model.predict(strips, embeddings=True).embeddings
    teachers = Teacher(str(backbone), get_runtime("cpu")).features(open_images(strips), model._classifier)
    assert not np.allclose(*own, atol=1e-5)
    assert not np.allclose(*teachers, atol=1e-5)
    assert "crop drops much" not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("width", "is_box", "recipe", "resize"),
    [(24, False, None, 36), (24, True, None, 36), (64, True, None, None), (64, False, "paper", 37)],
    ids=["an ordinary picture", "an ordinary box", "a long box", "a strip under the papers' recipe"],
)
def test_a_new_model_keeps_its_crop_unless_that_drops_much(width, is_box, recipe, resize, backbone, tmp_path):
    Image.fromarray(noise(1, 16, width)[0]).save(tmp_path / "a.png")
    box = {"path": tmp_path / "a.png", "x1": 0, "y1": 0, "x2": width, "y2": 16}
    images = open_images([box] if is_box else tmp_path / "a.png")
    model = untrained(Workbench("cpu"), str(backbone), 32, Request(recipe=recipe), ["a", "b"], images)
    assert model.preprocessing.resize == resize
    assert model.preprocessing.whole == (resize is None)


def test_a_letterbox_of_whole_pictures_can_be_stored():
    whole = of_whole_pictures(acclimate.Preprocessing(size=14, resize=16, pad=(0, 0, 0)))
    assert acclimate.Preprocessing(**whole.model_dump()) == acclimate.Preprocessing(size=14, pad=(0, 0, 0), whole=True)


def test_a_given_models_crop_gets_one_warning_in_a_command(tmp_path, capsys):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 32 * 32, 2))
    model = acclimate.wrap(network, classes=["0", "1"], preprocessing=acclimate.Preprocessing(size=32, resize=36))
    strips = noise(12, 16, 64)
    acclimate.adapt(model, strips[:6], source=(strips[6:], np.arange(6) % 2), method="dann", epochs=1)
    # A quarter of the length, and 32 of 36 each way.
    assert capsys.readouterr().err.count("crop drops much of 6 of the 6 pictures. It keeps about 20% of each") == 1


def test_the_namer_can_see_a_strips_ends(tmp_path):
    import transformers

    tiny_image_text(tmp_path, "clip")
    transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(tmp_path)
    namer = Namer(str(tmp_path), get_runtime("cpu"))
    images = open_images(strips_that_differ_at_one_end())
    for uncropped in (False, True):
        assert torch.allclose(*namer.logits(images, ["a line"], uncropped), atol=1e-5) != uncropped


@pytest.mark.parametrize(("size", "warns"), [((64, 36), False), ((36, 64), False), ((64, 32), True), ((20, 80), True)])
def test_a_cameras_usual_frames_get_no_warning_of_the_crop(size, warns, tmp_path, capsys):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 14 * 14, 2))
    model = acclimate.wrap(network, classes=["a", "b"], preprocessing=acclimate.Preprocessing(size=14, resize=16))
    Image.new("RGB", size).save(tmp_path / "a.png")
    model.predict(tmp_path / "a.png")
    assert ("crop drops much" in capsys.readouterr().err) == warns


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([blobs(12, 0)], {}, r"shape \(16,\), such as feature vectors. Pass image files"),
        ([noise(4), np.arange(4)], {}, "as one pair"),
        ([(noise(4), np.arange(4))], {"backbone": torch.nn.Linear(1, 1)}, "not a Linear"),
        ([(noise(4), np.arange(4))], {"image_size": (16, 0)}, "a side or a height and a width"),
    ],
)
def test_what_is_not_for_training_is_refused_with_what_to_pass(arguments, options, message):
    with pytest.raises(acclimate.UsageError, match=message):
        acclimate.train(*arguments, **QUICK | options)
