"""Deep, signed, float, multi-band and stacked images."""

import json
import shutil
import zipfile

import imagecodecs
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import SHAPES, shape_images

import acclimate
from acclimate import Reading, UsageError
from acclimate._data.images import open_images
from acclimate._data.reading import Pixels, ReadingRules
from acclimate._label.session import Session

COLOUR = shape_images(1, seed=3, shifted=True)[0][0, :, :20].copy()
COLOUR[:2], COLOUR[2:4] = 0, 255
GREY = COLOUR[..., 0]
HALF_CLEAR = np.where(np.arange(24)[:, None] < 12, 0, np.full((24, 20), 255)).astype(np.uint8)


def deep(pixels, white, dtype=np.uint16):
    scaled = pixels.astype(np.float64) * white / 255
    return (scaled if np.dtype(dtype).kind == "f" else scaled.round()).astype(dtype)


def with_value(pixels, value, rows=slice(0, 1), columns=slice(0, 1)):
    pixels = pixels.copy()
    pixels[rows, columns] = value
    return pixels


def picture(given, **reading):
    return np.asarray(open_images(given, rules=ReadingRules(Reading(**reading))).picture(0))


def in_colour(pixels):
    return pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)


SAMPLES = {
    **{f"{bits}-bit": (deep(COLOUR, 2**bits - 1), COLOUR) for bits in (8, 10, 12, 14, 16)},
    "8 bits shifted to 10": (COLOUR.astype(np.uint16) * 4, COLOUR),
    "12-bit grey": (deep(GREY, 4095), GREY),
    "12-bit in int32": (deep(GREY, 4095, np.int32), GREY),
    "dark 16-bit": (deep(GREY // 20, 65535), GREY // 20),
    "signed": (GREY.astype(np.int16) * 8 - 1000, GREY),
    "signed floats": (GREY.astype(np.float32) * 8 - 1000, GREY),
    "a hot pixel": (with_value(deep(COLOUR, 4095), 65535, 2, 0), COLOUR),
    "a hot float": (with_value(deep(GREY, 1, np.float32), 1e6, 2, 0), GREY),
    "a negative float": (with_value(deep(COLOUR, 1, np.float32), -3), COLOUR),
    "ringing in 0..1": (with_value(with_value(deep(GREY, 1, "f4"), 1.1, 2, slice(20)), -0.1, 0, slice(20)), GREY),
    "ringing in 0..255": (with_value(with_value(deep(GREY, 255, "f8"), 280, 2, slice(20)), -30, 0, slice(20)), GREY),
    "NaN": (with_value(deep(COLOUR, 1, np.float32), np.nan, slice(2), slice(20)), COLOUR),
    "no data below": (with_value(deep(GREY, 4095, np.int16), -9999, slice(2), slice(20)), GREY),
    "no data far below": (with_value(deep(GREY, 1, np.float32), -3.4e38, slice(2), slice(20)), GREY),
    "no data in nines": (with_value(deep(GREY, 255, np.float32), -999, slice(2), slice(20)), GREY),
    "no data in nines above": (with_value(deep(GREY, 1, np.float32), 9999, slice(2, 4), slice(20)), GREY),
    "no data as NetCDF fills it": (with_value(deep(GREY, 1, np.float32), 1e20, slice(2, 4), slice(20)), GREY),
    "no data above": (with_value(deep(GREY, 4095), 65535, slice(2, 4), slice(20)), GREY),
    "black and white": (deep(HALF_CLEAR, 65535), HALF_CLEAR),
    "infrared": (np.dstack([COLOUR, GREY // 3]), COLOUR),
    "alpha": (np.dstack([COLOUR, HALF_CLEAR]), with_value(COLOUR, 255, slice(12), slice(20))),
    "12-bit with alpha": (np.dstack([deep(COLOUR, 4095), np.full((24, 20), 65535, np.uint16)]), COLOUR),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_samples_give_their_clean_picture_from_a_file_and_from_an_array(name, tmp_path):
    samples, clean = SAMPLES[name]
    tifffile.imwrite(tmp_path / "a.tif", samples, photometric="rgb" if samples.ndim == 3 else None, compression="lzw")
    np.testing.assert_array_equal(picture(tmp_path), in_colour(clean))
    np.testing.assert_array_equal(picture(samples[None]), in_colour(clean))
    assert open_images(samples[None]).tensor(0, any_float=False) is None


@given(
    white=st.sampled_from([1, 255, 1023, 4095, 65535]),
    odd=st.floats(width=32),
    row=st.integers(0, 23),
    image=st.integers(0, 1),
)
def test_one_odd_pixel_changes_no_other(white, odd, row, image):
    samples = deep(np.stack([COLOUR, COLOUR // 2]), white, np.float32)
    clean = open_images(samples.copy())
    samples[image, row, 0] = odd
    spoiled = open_images(samples)
    assert spoiled.scale.pixels.pixel_range == (0, white)
    assert spoiled.tensor(0, any_float=False) is None
    for ours, theirs in zip(spoiled.given_order, clean.given_order, strict=True):
        np.testing.assert_array_equal(
            *(np.asarray(each)[:, 1:] for each in (spoiled.picture(ours), clean.picture(theirs)))
        )


def test_a_tile_with_no_data_at_all_changes_no_other():
    images = open_images(np.stack([deep(GREY, 1, np.float32), np.full(GREY.shape, -999, np.float32)]))
    np.testing.assert_array_equal(images.picture(images.given_order[0]), in_colour(GREY))


def test_standardised_arrays_are_inputs_unless_a_range_is_given():
    standard = ((COLOUR / 255 - 0.45) / 0.22).astype(np.float32)[None]
    np.testing.assert_array_equal(open_images(standard).tensor(0, False), standard[0].transpose(2, 0, 1))
    np.testing.assert_array_equal(picture(standard, pixel_range=(-0.45 / 0.22, 0.55 / 0.22)), COLOUR)


def stack(path, **options):
    tifffile.imwrite(path, np.stack([GREY // 9, GREY, GREY // 2]), photometric="minisblack", **options)


FIVE = deep(np.dstack([GREY // 2, COLOUR[..., ::-1], GREY // 3]), 4095)
LAYOUTS = {
    "bands last": (lambda f: tifffile.imwrite(f, FIVE, photometric="minisblack", planarconfig="contig"), "bands"),
    "bands apart": (
        lambda f: tifffile.imwrite(f, FIVE.transpose(2, 0, 1), photometric="minisblack", planarconfig="separate"),
        "bands",
    ),
    "rows as pages": (lambda f: tifffile.imwrite(f, FIVE), "bands"),
    "ImageJ channels": (lambda f: tifffile.imwrite(f, FIVE.transpose(2, 0, 1), imagej=True), "bands"),
    "bands as pages": (lambda f: tifffile.imwrite(f, FIVE.transpose(2, 0, 1)), "page"),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_bands_are_chosen_and_a_guess_is_announced(name, tmp_path, capsys):
    write, flag = LAYOUTS[name]
    write(tmp_path / "a.tif")
    np.testing.assert_array_equal(picture(tmp_path, bands=(4, 3, 2)), COLOUR)
    assert "Warning" not in capsys.readouterr().err
    picture(tmp_path)
    assert f"pass --{flag}" in capsys.readouterr().err
    with pytest.raises(UsageError, match="5 bands, so no band 6"):
        picture(tmp_path, bands=(6,))


def test_pages_are_chosen_and_a_pyramid_has_one(tmp_path, capsys):
    stack(tmp_path / "a.tif")
    for page, expected in ((None, GREY // 9), (3, GREY // 2), ("max", GREY)):
        np.testing.assert_array_equal(picture(tmp_path, page=page), in_colour(expected))
        assert ("pass --page" in capsys.readouterr().err) == (page is None)
    with pytest.raises(UsageError, match="3 pages, so no page 4"):
        picture(tmp_path, page=4)
    volume = np.stack([COLOUR * 0, COLOUR]).transpose(0, 3, 1, 2)
    tifffile.imwrite(tmp_path / "a.tif", volume, imagej=True, metadata={"axes": "ZCYX"})
    np.testing.assert_array_equal(picture(tmp_path, page=2), COLOUR)
    Image.fromarray(COLOUR).save(tmp_path / "a.tif", save_all=True, append_images=[Image.new("RGB", (5, 6))])
    np.testing.assert_array_equal(picture(tmp_path), COLOUR)
    assert not capsys.readouterr().err


def test_what_a_file_states_is_believed(tmp_path):
    marked = with_value(deep(GREY, 1023), 40000, slice(2), slice(20))
    tifffile.imwrite(tmp_path / "a.tif", marked, extratags=[(42113, "s", 0, "40000")])
    tifffile.imwrite(tmp_path / "b.tif", deep(np.rot90(GREY), 1023), extratags=[(274, "H", 1, 6)])
    tifffile.imwrite(tmp_path / "c.tif", 65535 - deep(GREY, 65535), photometric="miniswhite")
    (tmp_path / "d.png").write_bytes(imagecodecs.png_encode(deep(in_colour(GREY), 4095)))
    for file in tmp_path.iterdir():
        np.testing.assert_array_equal(picture(file), in_colour(GREY), err_msg=file.name)


def pnm(samples, top, kind):
    header = b"P%d\n# a comment\n20 24\n%d\n" % (kind, top)
    return header + (samples.astype(">u2").tobytes() if kind > 4 else " ".join(map(str, samples.ravel())).encode())


@pytest.mark.parametrize("clean", [COLOUR, GREY], ids=["colour", "grey"])
@pytest.mark.parametrize("stated_bits", [12, 16])
def test_deep_jpeg_2000_and_pnm_keep_their_samples(clean, stated_bits, tmp_path):
    samples = deep(clean, 4095)
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(samples, level=0, bitspersample=stated_bits))
    for kind in (3, 6) if clean is COLOUR else (2, 5):
        (tmp_path / f"{kind}.pnm").write_bytes(pnm(samples, 2**stated_bits - 1, kind))
    windowed = ((samples - 1000.0) / 2000 * 255).clip(0, 255)
    for file in tmp_path.iterdir():
        np.testing.assert_allclose(picture(file).astype(int), in_colour(clean), atol=1, err_msg=file.name)
        np.testing.assert_allclose(picture(file, pixel_range=(1000, 3000)), in_colour(windowed), atol=0.501)


@pytest.mark.parametrize(
    ("name", "content", "ends"),
    [
        ("a.jp2", imagecodecs.jpeg2k_encode(deep(GREY, 4095), level=0, bitspersample=12), (0, 4095)),
        (
            "a.jp2",
            imagecodecs.jpeg2k_encode(deep(GREY, 4095, np.int16) - 2048, level=0, bitspersample=12),
            (-2048, 2047),
        ),
        ("a.pnm", pnm(deep(COLOUR, 1000), 1000, 6), (0, 1000)),
    ],
    ids=["JPEG 2000", "signed", "PNM"],
)
def test_the_printed_range_is_in_the_files_own_values(name, content, ends, tmp_path, capsys):
    (tmp_path / name).write_bytes(content)
    implied = picture(tmp_path / name)
    assert f"from {ends[0]} as black to {ends[1]} as white" in capsys.readouterr().err
    np.testing.assert_allclose(picture(tmp_path / name, pixel_range=ends).astype(int), implied, atol=1)


@pytest.mark.parametrize(
    ("step", "zero", "dtype"), [(6, 29315, "u2"), (2, 7800, "u2"), (0.06, 293.15, "f4"), (0.06, 20, "f4")]
)
def test_temperatures_are_read_from_the_coldest_to_the_warmest(step, zero, dtype, tmp_path):
    frames = [np.roll(GREY, turn, 0) for turn in range(8)]
    for number, frame in enumerate(frames):
        tifffile.imwrite(tmp_path / f"{number}.tif", (frame * float(step) + zero).astype(dtype))
    images = open_images(tmp_path)
    for index, frame in zip(images.given_order, frames, strict=True):
        np.testing.assert_array_equal(images.picture(index), in_colour(frame))
    stored = open_images(tmp_path, ReadingRules(stored=Pixels(pixel_range=(0, 65535))))
    (warning,) = stored.scale.notices.warnings
    assert "come out flat" in warning
    assert f"--pixel-range={zero:g},{zero + 255 * step:g}" in warning


def test_plain_pictures_are_not_stretched(capsys):
    plain = GREY // 12 + 120
    for samples in (np.stack([plain] * 8).astype(np.int64), np.stack([plain / 255] * 8), deep(plain, 4095)[None]):
        np.testing.assert_array_equal(picture(samples), in_colour(plain))
    assert "Warning" not in capsys.readouterr().err


def test_an_array_past_the_limit_is_refused_from_its_shape(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.uint8, (20_000, 20_000))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("images.npy", "w") as member:
        header = {"descr": "|u1", "fortran_order": False, "shape": (2, 20_000, 20_000, 3)}
        np.lib.format.write_array_header_1_0(member, header)
    for huge in (tmp_path / "a.npy", tmp_path / "a.npz", np.broadcast_to(np.float32(0), (1, 3, 20_000, 20_000))):
        with pytest.raises(UsageError, match="20000 x 20000 is past the limit of 250,000,000 pixels"):
            open_images(huge)


@pytest.mark.parametrize(
    ("shape", "message"), [((30_000, 30_000), "250,000,000 pixels"), ((4, 4, 600), "512"), ((9000, 9000, 20), "2 GiB")]
)
def test_a_tiff_past_a_limit_is_refused_from_its_header(shape, message, tmp_path):
    options = {"photometric": "minisblack", "planarconfig": "contig" if len(shape) == 3 else None}
    tifffile.imwrite(tmp_path / "a.tif", shape=shape, dtype=np.uint16, **options)
    with pytest.raises(UsageError, match=f"past the limit of {message}"):
        open_images(tmp_path)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(cut=st.integers(1, 2000), spoiled=st.integers(0, 200))
def test_a_damaged_tiff_is_read_or_named(cut, spoiled, tmp_path_factory):
    stack(file := tmp_path_factory.mktemp("damaged") / "a.tif")
    content = bytearray(file.read_bytes()[:cut])
    content[spoiled % len(content)] ^= 0x55
    file.write_bytes(content)
    try:
        assert picture(file).shape[2] == 3
    except UsageError as error:
        assert "a.tif: " in str(error)


def write_deep(root, white, seed, shifted=False):
    for number, (image, label) in enumerate(zip(*shape_images(30, seed, shifted), strict=True)):
        (root / SHAPES[label]).mkdir(parents=True, exist_ok=True)
        # The first is so dark that, alone, it would pass for an image of fewer bits.
        tifffile.imwrite(root / SHAPES[label] / f"{number}.tif", deep(image // (1 if number else 6), white))
    return root


def test_a_model_stores_the_scale_so_an_image_predicts_alone_as_in_its_folder(tmp_path, shapes, cli):
    clean, folder = write_deep(tmp_path / "clean", 255, 0), write_deep(tmp_path / "deep", 4095, 0)
    assert "from 0 as black to 4095 as white" in cli("evaluate", shapes.model, folder).err
    trained = acclimate.train(
        folder, tmp_path / "trained", backbone="small-cnn", image_size=16, epochs=1, profile=False
    )
    acclimate.adapt(shapes.model, folder, tmp_path / "run", method="shot", epochs=1, labelled=folder.parent / "deep")
    assert trained.reading.pixel_range == (0, 4095)
    for model in (tmp_path / "trained", tmp_path / "run"):
        together = acclimate.predict(model, folder).probabilities
        np.testing.assert_allclose(
            acclimate.predict(model, folder / "across/0.tif").probabilities[0], together[0], atol=1e-5
        )
        given = acclimate.predict(model, clean, reading=Reading(pixel_range=(0, 255)))
        np.testing.assert_allclose(given.probabilities, together, atol=1e-5)
        assert "very dark" in acclimate.evaluate(model, clean).warnings[-1]
    assert len(Session(tmp_path / "run").run.pictures.images) == 30


def test_the_cache_keeps_two_scales_of_one_file_apart(tmp_path, shapes):
    folder, options = write_deep(tmp_path, 4095, 0), {"method": "shot", "epochs": 1}
    for white in (4095, 65535):
        run = acclimate.adapt(shapes.model, folder, reading=Reading(pixel_range=(0, white)), **options)
        np.testing.assert_allclose(run.predictions.probabilities, run.model.predict(folder).probabilities, atol=1e-4)


def test_a_model_that_records_no_scale_reads_16_bits_in_full_and_warns(tmp_path, shapes, capsys):
    description = json.loads((shutil.copytree(shapes.model, tmp_path / "old") / "model.json").read_text())
    description["format_version"] = 1
    del description["pixels"]
    (tmp_path / "old/model.json").write_text(json.dumps(description))
    samples = deep(COLOUR, 4095)
    expected = acclimate.predict(shapes.model, (samples / 257).round().astype(np.uint8))
    np.testing.assert_allclose(acclimate.predict(tmp_path / "old", samples).probabilities, expected.probabilities)
    assert "--pixel-range=0,4095" in capsys.readouterr().err


@pytest.mark.parametrize("flags", [["--pixel-range", "9,1"], ["--bands", "1,2"], ["--page", "0"], ["--first-label", 2]])
def test_an_impossible_flag_is_named(flags, shapes, cli):
    result = cli("predict", shapes.model, shapes.target, *flags)
    assert result.code == 2
    assert f"{flags[0]} cannot be" in result.err


def test_a_stored_float_range_gives_way_only_to_the_other_usual_one():
    rules = ReadingRules(stored=Pixels(pixel_range=(0, 255), sample_type="float"))
    for samples, expected in ((deep(GREY, 1, "f4"), GREY), (deep(GREY // 20, 255, "f4"), GREY // 20)):
        np.testing.assert_array_equal(open_images(samples[None], rules=rules).picture(0), in_colour(expected))


def test_a_stream_keeps_its_first_range_and_warns_when_later_images_pass_it(shapes, capsys):
    frames = (deep(COLOUR, 1023 if number < 32 else 4095) for number in range(100))
    acclimate.predict(shapes.model, frames)
    assert capsys.readouterr().err.count("come out clipped") == 1
