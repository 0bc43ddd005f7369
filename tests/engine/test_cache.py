import errno
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SHAPES, shape_images

import acclimate
from acclimate._data.images import open_images
from acclimate._data.tensors import canvas, centre
from acclimate._engine import activations, cache, runtime
from acclimate._engine.activations import Encoder
from acclimate._engine.loop import Loop
from acclimate._fitting.fit import Data, fit_target
from acclimate._fitting.plan import Request, plan_adaptation
from acclimate._fitting.workbench import Workbench
from acclimate._loading.load import as_model
from acclimate._models.freeze_boundary import FreezeBoundary

pytestmark = pytest.mark.usefixtures("empty_cache")


def cached(model, images):
    return Workbench("cpu").forward_pass(as_model(model)._classifier, open_images(images)).logits.numpy()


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
    settings, build = {"loop.augmentation": "none"}, FreezeBoundary.__init__
    stored = acclimate.adapt(shapes.model, shapes.target, method="shot", plugins=["elr"], settings=settings)

    def live(self, *arguments):
        build(self, *arguments)
        self.position = "pixels"

    images, model = open_images(shapes.target), stored.model
    monkeypatch.setattr(FreezeBoundary, "__init__", live)
    plan = plan_adaptation("shot", ["elr"], Request(settings=settings))
    fitted = fit_target(Workbench("cpu"), acclimate.load(shapes.model)._classifier, Data(images), plan)
    live_probabilities = fitted.after.probabilities[images.given_order]
    np.testing.assert_allclose(live_probabilities, stored.predictions.probabilities, atol=1e-4)

    inputs = torch.stack([canvas(images, index, model.preprocessing) for index in images.given_order])
    np.testing.assert_allclose(
        model(centre(inputs, model.preprocessing)).softmax(1), stored.predictions.probabilities, atol=1e-4
    )


def test_copies_hit_and_changed_weights_or_preprocessing_miss(shapes, tmp_path, computed):
    model = acclimate.load(shapes.model)
    cached(model, shapes.target)
    shutil.copytree(shapes.target, tmp_path / "copy")
    (tmp_path / "copy" / "down").rename(tmp_path / "copy" / "renamed")
    cached(acclimate.adapt(shapes.model, tmp_path / "copy", method="shot", epochs=1).model, shapes.target)
    assert len(computed) == 60
    next(model._classifier.trunk.parameters()).data[0, 0, 0, 0] += 1e-3
    cached(model, shapes.target)
    assert len(computed) == 120
    model._classifier.preprocessing = model.preprocessing.model_copy(update={"std": (0.4,) * 3})
    cached(model, shapes.target)
    assert len(computed) == 180


def test_gjs_caches_two_different_augmented_views(shapes, computed, empty_cache):
    for _ in range(2):
        acclimate.adapt(shapes.model, shapes.target, method="self-train", plugins=["gjs"], epochs=1)
    assert len(computed) == 3 * 60
    # The fourth has the pictures' own measures.
    assert len({shard.stem[-8:] for shard in empty_cache.rglob("*.safetensors")}) == 4


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:500],
        lambda content: content[:9000] + bytes(400 * [7]) + content[9400:],
    ],
)
def test_a_damaged_entry_is_computed_again(damage, shapes, empty_cache, computed):
    expected = cached(shapes.model, shapes.target)
    (shard,) = empty_cache.rglob("*.safetensors")
    shard.write_bytes(damage(shard.read_bytes()))
    np.testing.assert_array_equal(cached(shapes.model, shapes.target), expected)
    assert len(computed) == 120


def test_a_full_disk_keeps_what_was_cached_and_the_fill_goes_on(shapes, monkeypatch, computed):
    monkeypatch.setattr(runtime, "_LARGEST_PASS", 10)
    monkeypatch.setattr(activations, "_SHARD_SECONDS", 0)
    write, written = cache.write_bytes, []

    def filling_up(path, content):
        if len(written) == 4:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(write(path, content))

    monkeypatch.setattr(cache, "write_bytes", filling_up)
    with pytest.raises(acclimate.UsageError, match="No space left"):
        cached(shapes.model, shapes.target)
    monkeypatch.setattr(cache, "write_bytes", write)
    computed.clear()
    resumed = cached(shapes.model, shapes.target)
    assert computed == list(range(40, 60))
    acclimate.clear_cache()
    np.testing.assert_array_equal(cached(shapes.model, shapes.target), resumed)


def test_writers_share_a_shelf_without_mixing_rows():
    def fill(start):
        outputs, keys = cache.CachedOutputs("shared"), [bytes([number]) * 32 for number in range(start, start + 60)]
        for key in keys:
            if outputs.missing([key]):
                outputs.put([key], torch.full((1, 3), key[0]))
        return outputs.get(keys)[:, 0].tolist()

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fill, (0, 0, 30))) == [list(range(start, start + 60)) for start in (0, 0, 30)]


def test_the_command_shows_and_clears_only_the_cache(shapes, cli, empty_cache):
    cached(shapes.model, shapes.target)
    (empty_cache / "mine.txt").touch()
    assert "0.2 MB" in cli("cache").out
    cli("cache", "--clear")
    assert acclimate.cache_info().bytes == 0
    assert (empty_cache / "mine.txt").exists()


def test_the_entries_used_longest_ago_are_evicted(shapes, computed, monkeypatch):
    first, second, third = (shape_images(60, seed)[0] for seed in (11, 12, 13))
    cached(shapes.model, first)
    monkeypatch.setenv("ACCLIMATE_CACHE_GB", str(2.5 * acclimate.cache_info().bytes / 1e9))
    for images in (second, first, third, first, third):
        cached(shapes.model, images)
    assert len(computed) == 180
    assert acclimate.cache_info().bytes <= acclimate.cache_info().limit
    cached(shapes.model, second)
    assert len(computed) == 240


def test_a_run_whose_entries_are_evicted_under_it_ends_the_same(shapes, monkeypatch):
    monkeypatch.setattr(activations, "_RESIDENT_BYTES", {"cpu": 0})

    def run():
        options = {"method": "shot", "tune": "all", "epochs": 2, "device": "cpu"}
        return acclimate.adapt(shapes.model, shapes.target, **options).predictions.probabilities

    undisturbed, step = run(), Loop._step
    monkeypatch.setattr(Loop, "_step", lambda loop: (acclimate.clear_cache(), step(loop)))
    np.testing.assert_array_equal(run(), undisturbed)


def test_a_mistyped_limit_is_named(shapes, monkeypatch):
    monkeypatch.setenv("ACCLIMATE_CACHE_GB", "5GB")
    with pytest.raises(acclimate.UsageError, match="ACCLIMATE_CACHE_GB must be a number"):
        cached(shapes.model, shapes.target)


def refuse_writing(monkeypatch):
    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(cache, "write_bytes", read_only)
    monkeypatch.setattr(Path, "unlink", read_only)


def test_a_read_only_cache_serves_what_it_has_and_the_rest_is_computed_once(shapes, monkeypatch, computed):
    expected = acclimate.predict(shapes.model, shapes.target).labels
    cached(shapes.model, shapes.target / "down")
    refuse_writing(monkeypatch)
    images = open_images(shapes.target)
    for _ in range(2):
        assert [SHAPES[place] for place in cached(shapes.model, images).argmax(1)[images.given_order]] == expected
    assert len(computed) == 60


@pytest.mark.parametrize("room", [0, 2**30])
def test_a_damaged_entry_that_cannot_be_replaced_is_passed_over(room, shapes, empty_cache, monkeypatch):
    expected = acclimate.evaluate(shapes.model, shapes.target)
    (shard,) = empty_cache.rglob("*.safetensors")
    shard.write_bytes(b"damaged")
    refuse_writing(monkeypatch)
    monkeypatch.setattr(cache, "_MOST_UNSAVED_BYTES", room)
    assert acclimate.evaluate(shapes.model, shapes.target) == expected


@pytest.fixture
def untrusted(shapes, empty_cache):
    """A cache as an earlier release left it."""
    cached(shapes.model, shapes.target)
    return acclimate.cache_info().path.rename(empty_cache / "activations-v1")


def test_entries_that_may_be_poisoned_are_not_read_and_make_way(untrusted, shapes, computed):
    cached(shapes.model, shapes.target)
    assert len(computed) == 60
    assert not untrusted.exists()


def test_entries_that_may_be_poisoned_are_counted_and_cleared(untrusted):
    assert acclimate.clear_cache().bytes > 0
    assert not untrusted.exists()
