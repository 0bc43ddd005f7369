"""Images that a camera overwrites or deletes while a command runs."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import shape_images, write_folders
from torchvision import transforms
from torchvision.datasets import ImageFolder

import acclimate
from acclimate import UsageError
from acclimate._data.images import open_images
from acclimate._data.pixels import sources, versions
from acclimate._data.reading import Pixels
from acclimate._engine import predictor, runtime
from acclimate._engine.activations import Encoder
from acclimate._fitting.workbench import Workbench
from acclimate._runs.folder import RunFolder

pytestmark = pytest.mark.usefixtures("empty_cache")
PIXELS, LABELS = shape_images(24, seed=5)


def overwrite(path):
    Image.fromarray(255 - np.asarray(Image.open(path))).save(path)


CHANGES = {"overwritten": overwrite, "deleted": Path.unlink, "emptied": lambda path: path.write_bytes(b"")}


@pytest.fixture
def camera(tmp_path):
    return write_folders(tmp_path / "camera", PIXELS, LABELS)


@pytest.fixture
def after_the_check(monkeypatch):
    """Make each change in turn, just before a pass over the images."""

    def arrange(*changes):
        waiting = list(changes)

        def changing(original):
            def changed(*arguments):
                if waiting:
                    waiting.pop(0)()
                return original(*arguments)

            return changed

        monkeypatch.setattr(Encoder, "_fill", changing(Encoder._fill))
        monkeypatch.setattr(predictor, "decoded", changing(predictor.decoded))

    return arrange


@pytest.fixture(scope="module")
def profiled(shapes):
    return acclimate.adapt(shapes.model, shapes.target, teacher=None, namer=None, budget=0).model


JOBS = {
    "adapt": lambda *given, **options: acclimate.adapt(*given, method="shot", epochs=1, **options).predictions.skipped,
    "train": lambda _, images, **options: acclimate.train(
        images, backbone="small-cnn", image_size=16, epochs=1, profile=False, **options
    )._training["skipped"],
    "evaluate": lambda *given, **options: acclimate.evaluate(*given, **options).skipped,
    "drift": lambda *given, **options: acclimate.drift(*given, **options).skipped,
    "predict": lambda *given, **options: acclimate.predict(*given, **options).skipped,
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("job", JOBS)
def test_a_lost_image_is_named(job, change, profiled, camera, after_the_check):
    after_the_check(lambda: CHANGES[change](camera / "down/004.png"))
    with pytest.raises(UsageError, match=r"004\.png can no longer be read.*--skip-bad"):
        JOBS[job](profiled, camera)


@pytest.mark.parametrize("job", JOBS)
def test_skip_bad_leaves_out_all_the_lost_images(job, profiled, camera, after_the_check):
    gone, changed = camera / "down/004.png", camera / "slant/005.png"
    after_the_check(lambda: (gone.unlink(), overwrite(changed)))
    assert JOBS[job](profiled, camera, skip_bad=True) == {str(gone): versions.GONE, str(changed): versions.CHANGED}


def test_the_rest_of_a_batch_keep_their_own_predictions(shapes, camera, after_the_check, monkeypatch):
    whole = acclimate.predict(shapes.model, camera)
    monkeypatch.setattr(runtime, "_LARGEST_PASS", 4)
    lost = [1, 20, 21, 22, 23]
    after_the_check(lambda: [Path(whole.paths[row]).unlink() for row in lost])
    rest = acclimate.predict(shapes.model, camera, skip_bad=True)
    assert list(rest.skipped) == [whole.paths[row] for row in lost]
    np.testing.assert_allclose(rest.probabilities, np.delete(whole.probabilities, lost, 0), atol=1e-5)


@pytest.mark.parametrize(("held_bytes", "ends"), [(2**20, True), (0, False)])
def test_a_camera_that_never_stops(held_bytes, ends, shapes, camera, after_the_check, monkeypatch):
    monkeypatch.setattr(versions, "_HELD_BYTES", held_bytes)
    after_the_check(*(file.unlink for file in sorted(camera.glob("down/*"))))
    if ends:
        assert acclimate.evaluate(shapes.model, camera, skip_bad=True).images == 23
    else:
        with pytest.raises(UsageError, match="Give a copy of the images"):
            acclimate.evaluate(shapes.model, camera, skip_bad=True)


def test_two_models_are_compared_on_the_same_images(shapes, camera, monkeypatch):
    model, other = acclimate.load(shapes.model), acclimate.load(shapes.model)
    other._classifier.pixels = Pixels(page=1)
    gone, forward_pass = camera / "down/004.png", Workbench.forward_pass

    def then_changing(*given, **options):
        found = forward_pass(*given, **options)
        if gone.exists():
            gone.rename(camera / "down/new.png")
        return found

    monkeypatch.setattr(Workbench, "forward_pass", then_changing)
    result = acclimate.evaluate(model, camera, against=other, skip_bad=True)
    assert list(result.skipped) == [str(gone)]
    assert (result.against.wins, result.against.losses) == (0, 0)


def in_files(tmp_path):
    folder = write_folders(tmp_path / "files", PIXELS, LABELS)
    return folder, lambda: [overwrite(file) for file in folder.glob("*/*")]


def in_a_dataset(tmp_path):
    folder, change = in_files(tmp_path)
    return ImageFolder(folder), change


def in_an_array(tmp_path):
    buffer = PIXELS.copy()
    return buffer, lambda: np.invert(buffer, out=buffer)


def in_npy(tmp_path):
    np.save(path := tmp_path / "set.npy", PIXELS)
    # A shorter file ends the process that reads it through a map.
    return path, lambda: np.save(path, PIXELS[:1, :2])


def in_parquet_of_paths(tmp_path):
    import pandas as pd

    folder, change = in_files(tmp_path)
    records = [{"bytes": None, "path": str(file)} for file in sorted(folder.glob("*/*"))]
    pd.DataFrame({"image": records}).to_parquet(path := tmp_path / "set.parquet")
    return path, change


@pytest.mark.parametrize("kept", [in_files, in_a_dataset, in_an_array, in_npy, in_parquet_of_paths])
def test_no_other_picture_is_cached_under_an_images_hash(kept, shapes, tmp_path, after_the_check):
    def features(images):
        return acclimate.adapt(shapes.model, images, method="shot", epochs=1).predictions.probabilities

    given, change = kept(tmp_path)
    after_the_check(change)
    with pytest.raises(UsageError, match="has changed since it was first read"):
        features(given)
    (tmp_path / "copy").mkdir()
    untouched, _ = kept(tmp_path / "copy")
    with_that_cache = features(untouched)
    acclimate.clear_cache()
    np.testing.assert_allclose(with_that_cache, features(untouched), atol=1e-6)


def test_the_hash_is_that_of_the_bytes_which_were_decoded(camera, monkeypatch):
    file, read_file = camera / "down/004.png", sources.decode.read_file
    expected = open_images(file).hashes
    monkeypatch.setattr(sources.decode, "read_file", lambda *given: (overwrite(file), read_file(*given))[1])
    assert open_images(file).hashes == expected


def test_a_file_too_large_to_copy_has_the_same_hash_and_is_watched_too(camera, monkeypatch):
    expected = open_images(file := camera / "down/004.png").hashes
    monkeypatch.setattr(versions, "_LARGEST_COPY", 0)
    images = open_images(file)
    assert images.hashes == expected
    os.utime(shutil.copy(camera / "down/001.png", file), (0, 0))
    with pytest.raises(UsageError, match="has changed"):
        images.picture(0)


def test_a_dataset_that_augments_at_random_is_read_and_shares_no_hash_with_a_fixed_one(camera):
    torch.manual_seed(0)
    varying = open_images(ImageFolder(camera, transforms.RandomHorizontalFlip()))
    assert [varying.picture(row).size for row in range(24)] == [(24, 24)] * 24
    assert set(varying.hashes).isdisjoint(open_images(ImageFolder(camera)).hashes)


def test_a_run_that_loses_an_image_after_training_starts_again(shapes, camera, tmp_path, monkeypatch):
    gone = camera / "down/004.png"
    write = RunFolder.write
    monkeypatch.setattr(RunFolder, "write", lambda *given: (gone.unlink(missing_ok=True), write(*given)))
    run = acclimate.adapt(shapes.model, camera, tmp_path / "run", method="shot", epochs=2, skip_bad=True)
    assert list(run.predictions.skipped) == [str(gone)]
