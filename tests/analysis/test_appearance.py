"""Naming what changed in how pictures look, and telling a broken camera's frames, from pixels alone."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter

from acclimate._data.images import open_images
from acclimate._frozen import frames
from acclimate._frozen.frames import measured_frames
from acclimate._models.appearance import MOST_PICTURES, Appearance, Measure
from acclimate._models.sample import Sample
from acclimate._models.sites import Site
from acclimate._sites.survey import Survey


def scenes(count, seed, light=1.0):
    """Pictures of coloured blocks with sharp edges, each in a light of its own."""
    generator = np.random.default_rng(seed)
    blocks = generator.uniform(50, 150, (count, 8, 8, 1)) + generator.uniform(0, 40, (count, 8, 8, 3))
    lit = light * generator.uniform(0.9, 1.1, (count, 1, 1, 1)) * blocks
    return lit.repeat(8, 1).repeat(8, 2).astype(np.uint8)


def filmed(picture, count, seed=0, noise=3):
    """One picture over and over, with sensor noise, and a clock in its top rows."""
    generator = np.random.default_rng(seed)
    found = picture + generator.normal(0, noise, (count, 64, 64, 3))
    found[:, :6, :30] = generator.choice([0, 255], (count, 6, 30, 1))
    return found.clip(0, 255).round().astype(np.uint8)


def site_of(pictures):
    return Site("key", "line", appearance=Survey.of(open_images(pictures), []).frames.to_remember())


def changes(pictures, site):
    return Survey.of(open_images(pictures), [site]).shift_from(site).changes


def faults(pictures, *sites):
    return Survey.of(open_images(pictures), sites).faulty


@pytest.fixture(scope="module")
def site():
    return site_of(scenes(80, 0))


def scaled(*gains):
    return lambda picture: Image.fromarray((np.asarray(picture) * gains).clip(0, 255).astype(np.uint8))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda picture: picture, []),
        (scaled(0.5), ["darker"]),
        (scaled(0.15), ["darker"]),
        (scaled(1.25), ["brighter"]),
        (lambda picture: picture.point(lambda level: level - 40), ["darker"]),
        (lambda picture: ImageEnhance.Contrast(picture).enhance(0.5), ["lower in contrast"]),
        (lambda picture: picture.filter(ImageFilter.GaussianBlur(1)), ["blurrier"]),
        (scaled(1.2, 1, 1), ["redder"]),
        (scaled(1, 1, 0.8), ["yellower"]),
        (scaled(0.9, 0.95, 1.15), ["bluer"]),
        (lambda picture: picture.convert("L"), ["less colourful"]),
        (lambda picture: picture.reduce(2), ["smaller"]),
        (lambda picture: picture.resize((128, 128)), ["larger"]),
        (lambda picture: scaled(0.5)(picture.filter(ImageFilter.GaussianBlur(1))), ["darker", "blurrier"]),
    ],
)
def test_a_change_is_named_and_nothing_else(change, expected, site):
    batch = [change(Image.fromarray(picture)) for picture in scenes(20, 1)]
    assert [found.direction for found in changes(batch, site)] == expected


def test_a_change_has_its_size(site):
    (found,) = changes(scenes(40, 1, light=0.5), site)
    assert found.ratio == pytest.approx(0.5, abs=0.03)


def test_more_of_a_dark_class_is_no_change():
    mixed = site_of(np.concatenate([scenes(60, 0), scenes(20, 1, light=0.5)]))
    assert changes(scenes(40, 2, light=0.5), mixed) == []


def test_a_few_pictures_tell_nothing(site):
    assert Survey.of(open_images(scenes(9, 1, light=0.5)), [site]).shift_from(site) is None


def test_a_large_photo_has_its_own_size_although_it_is_read_shrunken():
    found = measured_frames(open_images([Image.new("RGB", (1500, 1300))])).appearance
    assert (found[Measure.WIDTH].item(), found[Measure.HEIGHT].item()) == (1500, 1300)


@pytest.mark.parametrize("is_known", [True, False])
@pytest.mark.parametrize(("picture", "kind"), [(3, "black"), (128, "blank"), (scenes(1, 1)[0], "frozen")])
def test_a_broken_camera_is_told_through_noise_and_a_clock(picture, kind, is_known, site):
    found = faults(filmed(picture, 12), *[site] * is_known)
    assert (found.camera_fault, found.share) == (kind, 1)


@pytest.mark.parametrize("picture", [3, 128, scenes(1, 1)[0]])
def test_a_site_that_was_always_dark_plain_or_still_is_not_accused(picture, site):
    always = site_of(filmed(picture, 40, seed=1))
    assert faults(filmed(picture, 20, seed=2), site, always).count == 0


def test_a_still_scene_is_frozen_once_even_its_noise_stops():
    always = site_of(filmed(scenes(1, 1)[0], 40))
    assert faults(filmed(scenes(1, 1)[0], 20, noise=0), always).camera_fault == "frozen"


def test_a_mostly_still_scene_is_not_accused_where_the_site_is_from_an_earlier_release(site):
    still = np.concatenate([filmed(scenes(1, 1)[0], 30), scenes(2, 2)])
    one_image = Sample.of([b""], torch.zeros(1), {})
    assert faults(still, site).camera_fault == "frozen"
    assert faults(still, site, Site("old", "old", sample=one_image)).count == 0


def test_a_few_faulty_frames_are_counted_and_change_nothing(site):
    batch = np.concatenate([scenes(30, 1), filmed(3, 12)])
    found = faults(batch, site)
    assert (found.camera_fault, found.count) == (None, 12)
    assert changes(batch, site) == []


def test_copies_of_one_frame_have_their_share_of_a_sample(site):
    batch = np.concatenate([scenes(30, 1), np.zeros((70, 64, 64, 3), np.uint8)])
    assert Survey.of(open_images(batch), [site], most=20).faulty.share == pytest.approx(0.7, abs=0.05)


def test_a_site_remembers_no_black_frames(site):
    survey = Survey.of(open_images(np.concatenate([scenes(20, 1), filmed(3, 6)])), [site])
    assert len(survey.added_to(Appearance())) == 20


def test_a_new_site_remembers_that_its_scene_is_still(site):
    def day(seed):
        return np.concatenate([filmed(scenes(1, 1)[0], 30, seed), scenes(10, seed)])

    first = Survey.of(open_images(day(2)), [site])
    assert faults(day(3), Site("new", "new", appearance=first.added_to(Appearance()))).count == 0


def test_a_site_keeps_a_bounded_sample_that_known_pictures_do_not_change():
    def rows(numbers, value):
        hashes = [number.to_bytes(32) for number in numbers]
        return Appearance(np.full((len(hashes), Appearance().measures.shape[1]), value), hashes)

    merged = rows(range(0, 300, 2), 0).merged(rows(range(1, 300, 2), 1))
    assert len(merged) == MOST_PICTURES
    np.testing.assert_array_equal(merged.merged(rows(range(300), 2)).measures, merged.measures)


def test_measured_pictures_are_not_read_again(monkeypatch):
    images = open_images(scenes(5, 3))
    expected = measured_frames(images).appearance.measures
    monkeypatch.setattr(frames, "measured", lambda _: pytest.fail("a picture was measured twice"))
    np.testing.assert_array_equal(measured_frames(images).appearance.measures, expected)
