"""`--find` on the teacher's patches: a speck that the class token misses, and all that the model then goes through."""

import re
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from reasons import reasons_of
from support import tiny_transformer, write_folders

import acclimate
from acclimate._api.classes import with_new_classes
from acclimate._data.images import open_images
from acclimate._engine.heat_maps import picture_map
from acclimate._models.patches import Oddness, usual_images, with_extremes
from acclimate._models.profile import PATCHES
from acclimate._runs.answers import Answers
from acclimate._runs.folder import RunFolder
from acclimate._runs.search import SearchQuestions

SIDE = 32


def tiles(count, seed, defects=0.05, tint=(0, 0, 0), speck=(90, -90, 90)):
    """Tiles that differ in their shading, and their labels. The first few have a small speck of colour."""
    generator = np.random.default_rng(seed)
    shading = generator.normal(0, 22, (count, 3, 3)).astype(np.float32)
    grey = np.stack([Image.fromarray(tile).resize((SIDE, SIDE), Image.Resampling.BICUBIC) for tile in shading])
    images = 120 + grey[..., None] + np.array(tint) + generator.normal(0, 4, (count, SIDE, SIDE, 3))
    is_defect = np.arange(count) < round(defects * count)
    places = 8 * generator.integers(0, 4, (count, 2))
    for image, (top, left) in zip(images[: is_defect.sum()], places, strict=False):
        image[top : top + 8, left : left + 8] += np.array(speck)
    return SimpleNamespace(
        images=images.clip(0, 255).astype(np.uint8), labels=np.where(is_defect, "defect", "good"), places=places
    )


def alarms(model, data):
    """The recall and the false alarms."""
    is_alarm = model.predict(data.images).scores > 0
    return is_alarm[data.labels == "defect"].mean(), is_alarm[data.labels == "good"].mean()


def reads_patches(model):
    return model._classifier.trunk.architecture.pools_patches


@pytest.fixture(scope="module")
def line(tmp_path_factory, _session_cache):
    """A weak model with a profile, and a search with no labels at a tinted site."""
    root = tmp_path_factory.mktemp("patches")
    tiny_transformer(root / "teacher", "dinov2")
    options = {"teacher": root / "teacher", "namer": None}
    source = tiles(160, seed=0, defects=0.4)
    bare = acclimate.train((source.images, source.labels), backbone="small-cnn", image_size=16, epochs=1, profile=False)
    model = acclimate.profile(bare, (source.images, source.labels), teacher=root / "teacher")
    target = tiles(200, seed=1, defects=0.02, tint=(25, 10, -20))
    run = acclimate.adapt(model, target.images, root / "run", find="defect", site="first", **options)
    later = tiles(300, seed=2, defects=0.3, tint=(25, 10, -20))
    return SimpleNamespace(root=root, options=options, bare=bare, model=model, target=target, run=run, later=later)


def test_the_extremes_are_those_of_two_by_two_windows():
    patches = torch.zeros(1, 6, 2)
    patches[0, :, 0] = torch.tensor([8.0, 0, 0, 4, 0, -4])
    assert with_extremes(torch.tensor([[7.0, 7]]), patches, 2, 3).tolist() == [[7, 7, 3, 0, -1, 0]]


@given(seed=st.integers(0, 999), count=st.integers(150, 300))
def test_later_images_of_a_site_are_no_odder_than_its_own_were(seed, count):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(count + 500, 4, generator=generator) @ torch.randn(4, 96, generator=generator)
    features += torch.randn(features.shape, generator=generator)
    usual, held_out = usual_images(features[:count], torch.ones(count, dtype=torch.bool))
    assert held_out.median() == pytest.approx(0, abs=1e-4)
    assert -0.6 < usual.oddness(features[count:]).median() < 0.3


def test_an_image_is_as_odd_as_it_is_at_the_site_that_suits_it_best():
    generator = torch.Generator().manual_seed(0)
    sites = [torch.randn(100, 60, generator=generator) + offset for offset in (0, 3)]
    neck = Oddness([usual_images(site, torch.ones(100, dtype=torch.bool))[0] for site in sites])
    at_first, at_second, between = (neck(torch.randn(50, 60, generator=generator) + x)[:, -1] for x in (0, 3, 1.5))
    assert abs(at_first.mean()) < 1
    assert abs(at_second.mean()) < 1
    assert between.mean() > 4


def test_a_profile_alone_lets_it_find_specks_within_the_rate(line):
    assert line.run.recommended == "teacher-model"
    recall, false_alarms = alarms(line.run.teacher_model, line.later)
    assert recall > 0.8
    assert false_alarms < 0.08
    assert alarms(line.run.teacher_model, tiles(200, seed=3, defects=0.1))[1] < 0.08


def test_the_report_and_the_check_are_those_of_the_recommended_model(line, tmp_path):
    target = tiles(160, seed=10, tint=(25, 10, -20))
    write_folders(tmp_path / "images", target.images, (target.labels == "good").astype(int), ["defect", "good"])
    run = acclimate.adapt(
        line.model, tmp_path / "images", tmp_path / "run", find="defect", false_alarms=0.1, **line.options
    )
    finds = (run.path / "report.html").read_text("utf-8").partition('id="finds"')[2]
    numbers = re.findall(r'<figure title="(\d+)\.png"', finds)[:8]
    assert [target.labels[int(number)] for number in numbers] == ["defect"] * 8

    images = open_images(tmp_path / "images")
    truth = {key.hex(): Path(name).parent.name for key, name in zip(images.hashes, images.names, strict=True)}
    folder = RunFolder.open(run.path)
    view = folder.view(replace(Answers.none(), checked=truth))
    assert view.status.check.teacher_model.recall.value == 1
    assert "the model on the teacher catches 100%" in view.verdict


def test_an_older_profile_ranks_whole_images_and_says_what_a_new_one_adds(line):
    memory = line.model._memory
    older = memory.with_profiles([profile for profile in memory.source.profiles if profile.teacher != PATCHES])
    model = acclimate.Model(line.model._classifier, line.model._training, memory=older)
    run = acclimate.adapt(model, line.target.images, find="defect", **line.options)
    assert not reads_patches(run.teacher_model)
    assert "profile-without-patches" in reasons_of(run)
    assert "profile-without-patches" not in reasons_of(line.run)


def test_labelled_finds_alone_are_enough(line):
    target = tiles(200, seed=4, tint=(25, 10, -20))
    labelled = target.images[:16], target.labels[:16]
    run = acclimate.adapt(line.bare, target.images, find="defect", labelled=labelled, **line.options)
    assert reads_patches(run.teacher_model)
    assert alarms(run.teacher_model, line.later)[0] > 0.8


def test_a_defect_that_the_source_never_showed_comes_up_for_labelling(line):
    target = tiles(200, seed=5, defects=0.04, tint=(25, 10, -20), speck=(-90, 90, 90))
    run = acclimate.adapt(with_new_classes(line.model, ["stain"]), target.images, find="stain", **line.options)
    asked = open_images(target.images).rows[[question.index for question in SearchQuestions(run._result).next({}, 8)]]
    # Chance would give 0.3. The count varies with the libraries' versions, since the teacher's weights are random.
    assert (target.labels[asked] == "defect").sum() >= 4


def test_the_saved_model_its_new_threshold_and_its_export_all_read_the_patches(line, tmp_path):
    images = line.later.images[80:100]
    expected = line.run.teacher_model.predict(images).scores
    saved = acclimate.load(line.root / "run/teacher-model")
    assert saved.predict(images).scores == pytest.approx(expected, abs=1e-3)
    looser = acclimate.threshold(saved, false_alarms=0.2)
    assert alarms(saved, line.later)[1] < alarms(looser, line.later)[1] < 0.2
    session = onnxruntime.InferenceSession(acclimate.export(looser, tmp_path / "m.onnx"))
    assert session.get_outputs()[0].shape[1] == 2
    assert acclimate.load(tmp_path / "m.onnx").predict(images).scores == pytest.approx(
        looser.predict(images).scores, abs=0.02
    )
    with pytest.raises(acclimate.UsageError, match="Export it as ONNX"):
        acclimate.export(saved, tmp_path / "m.pt")


@pytest.mark.parametrize("name", ["teacher-model", "model"])
def test_the_next_day_at_another_site_keeps_the_first(name, line):
    second = tiles(120, seed=6, defects=0.02, tint=(-30, 0, 30))
    run = acclimate.adapt(line.root / "run" / name, second.images, site="second", **line.options)
    model = run.model if name == "teacher-model" else run.teacher_model
    assert model._classifier.top.shape.oddness == 3
    for data in (line.later, tiles(300, seed=7, defects=0.3, tint=(-30, 0, 30))):
        recall, false_alarms = alarms(model, data)
        assert recall > 0.6
        assert false_alarms < 0.08


def test_adapting_again_to_the_same_images_changes_nothing(line):
    again = acclimate.adapt(line.run.model, line.target.images, site="first", **line.options)
    expected = line.run.teacher_model.predict(line.later.images).scores
    assert again.teacher_model.predict(line.later.images).scores == pytest.approx(expected, abs=1e-2)


def without_patches(model):
    """The model as if its sites had been adapted to without --find."""
    memory = model._memory
    for site in memory.sites[1:]:
        memory = memory.with_site(replace(site, sample=site.sample.in_spaces(list(site.sample.features)[:2])))
    return acclimate.Model(model._classifier, model._training, memory=memory)


def test_another_site_whose_patches_are_not_known_is_kept_by_whole_images(line):
    second = tiles(120, seed=6, defects=0.02, tint=(-30, 0, 30))
    run = acclimate.adapt(without_patches(line.run.model), second.images, site="second", **line.options)
    assert not reads_patches(run.teacher_model)
    assert reasons_of(run)["sites-without-patches"] == {"sites": "“first”"}


def test_earlier_images_whose_patches_are_not_known_do_not_lower_the_threshold(line):
    today = tiles(100, seed=8, defects=0, tint=(25, 10, -20))
    run = acclimate.adapt(without_patches(line.run.model), today.images, site="first", **line.options)
    assert len(next(iter(run.teacher_model._classifier.alarm.sites.values())).others) == 100
    assert alarms(run.teacher_model, line.later)[1] < 0.1


def test_the_other_commands_take_such_a_model(line):
    model = line.run.teacher_model
    assert not acclimate.drift(model, tiles(80, seed=9, defects=0.02, tint=(25, 10, -20)).images).drifted
    assert not acclimate.adapt(model, line.target.images, method="shot", epochs=1).model.find
    renamed = acclimate.select_classes(model, rename={"defect": "speck"})
    assert renamed.predict(line.later.images[:9]).scores == pytest.approx(model.predict(line.later.images[:9]).scores)


def test_a_speck_is_an_alarm_and_a_blank_frame_is_unknown(line):
    model = acclimate.adapt(line.model, line.target.images, find="defect", unknown=True, **line.options).teacher_model
    assert alarms(model, line.later)[0] > 0.9
    assert set(model.predict(np.full((2, SIDE, SIDE, 3), [[[[5]]], [[[250]]]], dtype=np.uint8)).labels) == {"(unknown)"}


def test_a_model_on_the_teachers_own_backbone_gains_its_patches(line):
    source = tiles(160, seed=0, defects=0.4)
    teacher = line.options["teacher"]
    bare = acclimate.train((source.images, source.labels), backbone=teacher, epochs=1, profile=False)
    model = acclimate.profile(bare, (source.images, source.labels), teacher=teacher)
    run = acclimate.adapt(model, line.target.images, line.root / "own", find="defect", **line.options)
    assert not reads_patches(run.model)
    assert alarms(acclimate.load(line.root / "own/teacher-model"), line.later)[0] > 0.8


def test_its_heat_map_peaks_on_the_speck(line):
    hits = 0
    for image, (top, left) in zip(line.later.images[:10], line.later.places, strict=False):
        found = picture_map(line.run.teacher_model._classifier, open_images(image[None]), 0, torch.device("cpu"))
        row, column = np.array(np.unravel_index(found.values.argmax(), found.values.shape)) * SIDE / len(found.values)
        hits += top <= row < top + 8 and left <= column < left + 8
    assert hits >= 8
