import errno
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import acclimate
from acclimate._data.images import open_images
from acclimate._data.preprocessing import canvas, centre
from acclimate._engine import activations, cache
from acclimate._engine.activations import Encoder
from acclimate._models.seam import Seam

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def computed(monkeypatch):
    """The indices of the images that go through the trunk."""
    seen, compute = [], Encoder._compute

    def counting(self, images, batch, *rest):
        seen.extend(batch)
        return compute(self, images, batch, *rest)

    monkeypatch.setattr(Encoder, "_compute", counting)
    return seen


def test_cached_features_give_what_a_live_frozen_trunk_gives(shapes, monkeypatch):
    def run():
        settings = {"loop.augmentation": "none"}
        return acclimate.adapt(shapes.model, shapes.target, method="shot", plugins=["elr"], settings=settings)

    cached, build = run(), Seam.__init__

    def live(self, *arguments):
        build(self, *arguments)
        self.position = "pixels"

    monkeypatch.setattr(Seam, "__init__", live)
    np.testing.assert_allclose(run().predictions.probabilities, cached.predictions.probabilities, atol=1e-4)

    images, model = open_images(shapes.target), cached.model
    inputs = torch.stack([canvas(images, index, model.preprocessing) for index in images.given_order])
    np.testing.assert_allclose(
        model(centre(inputs, model.preprocessing)).softmax(1), cached.predictions.probabilities, atol=1e-4
    )


def test_copies_hit_and_changed_weights_or_preprocessing_miss(shapes, tmp_path, computed):
    model = acclimate.load(shapes.model)
    model.predict(shapes.target)
    shutil.copytree(shapes.target, tmp_path / "copy")
    (tmp_path / "copy" / "down").rename(tmp_path / "copy" / "renamed")
    acclimate.adapt(shapes.model, tmp_path / "copy", method="shot", epochs=1).model.predict(shapes.target)
    assert len(computed) == 60
    next(model._classifier.trunk.parameters()).data[0, 0, 0, 0] += 1e-3
    model.predict(shapes.target)
    assert len(computed) == 120
    model._classifier.preprocessing = model.preprocessing.model_copy(update={"std": (0.4,) * 3})
    model.predict(shapes.target)
    assert len(computed) == 180


def test_gjs_caches_two_different_augmented_views(shapes, computed, empty_cache):
    for _ in range(2):
        acclimate.adapt(shapes.model, shapes.target, method="self-train", plugins=["gjs"], epochs=1)
    assert len(computed) == 3 * 60
    assert len({shard.stem[-8:] for shard in empty_cache.rglob("*.safetensors")}) == 3


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:500],
        lambda content: content[:9000] + bytes(400 * [7]) + content[9400:],
    ],
)
def test_a_damaged_entry_is_computed_again(damage, shapes, empty_cache, computed):
    expected = acclimate.predict(shapes.model, shapes.target).probabilities
    (shard,) = empty_cache.rglob("*.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_array_equal(acclimate.predict(shapes.model, shapes.target).probabilities, expected)
    assert len(computed) == 120


def test_a_full_disk_keeps_what_was_cached_and_the_fill_goes_on(shapes, monkeypatch, computed):
    monkeypatch.setattr(activations, "_LARGEST_PASS", 10)
    monkeypatch.setattr(activations, "_SHARD_SECONDS", 0)
    write, written = cache.write_bytes, []

    def filling_up(path, content):
        if len(written) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(path, content))

    monkeypatch.setattr(cache, "write_bytes", filling_up)
    with pytest.raises(acclimate.UsageError, match="No space left"):
        acclimate.predict(shapes.model, shapes.target)
    monkeypatch.setattr(cache, "write_bytes", write)
    computed.clear()
    resumed = acclimate.predict(shapes.model, shapes.target).probabilities
    assert computed == list(range(40, 60))
    acclimate.clear_cache()
    np.testing.assert_array_equal(acclimate.predict(shapes.model, shapes.target).probabilities, resumed)


def test_writers_share_a_shelf_without_mixing_rows():
    def fill(start):
        shelf, keys = cache.Shelf("shared"), [bytes([number]) * 32 for number in range(start, start + 60)]
        for key in keys:
            if shelf.missing([key]):
                shelf.put([key], torch.full((1, 3), key[0]))
        return shelf.get(keys)[:, 0].tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fill, (0, 0, 30))) == [list(range(start, start + 60)) for start in (0, 0, 30)]


def test_the_command_shows_and_clears_only_the_cache(shapes, cli, empty_cache):
    acclimate.predict(shapes.model, shapes.target)
    (empty_cache / "mine.txt").touch()
    assert "0.2 MB" in cli("cache").out
    cli("cache", "--clear")
    assert acclimate.cache_info().bytes == 0 and (empty_cache / "mine.txt").exists()
