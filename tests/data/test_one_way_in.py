"""A picture has the same pixels from a file, an archive, parquet or memory, and keeps the hash that is stored."""

import hashlib
import io
import struct
import zlib
from contextlib import ExitStack

import imagecodecs
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import acclimate
from acclimate._data.images import open_images
from acclimate._data.reading import Reading, ReadingRules
from acclimate._data.tensors import canvas

# What undoes each of EXIF's orientations.
STORED_AS = {
    1: lambda values: values,
    2: np.fliplr,
    3: lambda values: np.rot90(values, 2),
    4: np.flipud,
    5: lambda values: values.swapaxes(0, 1),
    6: np.rot90,
    7: lambda values: np.rot90(values, 2).swapaxes(0, 1),
    8: lambda values: np.rot90(values, -1),
}


def samples(bits, bands, seed=0):
    generator, top = np.random.default_rng(seed), 2**bits - 1
    values = generator.integers(top + 1, size=(9, 20, bands)).astype(np.uint8 if bits == 8 else np.uint16)
    if bands in (2, 4):
        values[..., -1] = generator.choice([0, np.iinfo(values.dtype).max], (9, 20))
    return values[..., 0] if bands == 1 else values


def as_png(values, orientation=1):
    content = imagecodecs.png_encode(np.ascontiguousarray(STORED_AS[orientation](values)))
    exif = Image.Exif()
    exif[0x0112] = orientation
    chunk = b"eXIf" + exif.tobytes().removeprefix(b"Exif\0\0")
    return (
        content[:33] + struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) + content[33:]
    )


def as_tiff(values, orientation=1):
    bands = np.atleast_3d(values).shape[-1]
    tifffile.imwrite(
        content := io.BytesIO(),
        STORED_AS[orientation](values),
        photometric="rgb" if bands > 2 else "minisblack",
        extrasamples=["unassalpha"] * (bands in (2, 4)),
        extratags=[(0x0112, "H", 1, orientation)],
    )
    return content.getvalue()


def pixels(given, **reading):
    return np.asarray(open_images(given, ReadingRules(Reading(**reading))).picture(0))


def as_encoded(content, folder):
    """The file, and the other ways in which its bytes arrive."""
    (file := folder / "a.png").write_bytes(content)
    pq.write_table(pa.table({"image": [{"bytes": content, "path": None}]}), folder / "bytes.parquet")
    pq.write_table(pa.table({"image": [{"bytes": None, "path": file.name}]}), folder / "paths.parquet")
    return file, folder / "bytes.parquet", folder / "paths.parquet", content, [(content, "a label")]


@settings(max_examples=50)
@given(
    encode=st.sampled_from([as_png, as_tiff]),
    bits=st.sampled_from([8, 10, 12, 14, 16]),
    bands=st.integers(1, 4),
    orientation=st.integers(1, 8),
    seed=st.integers(0, 99),
)
def test_every_way_in_gives_the_same_pixels(encode, bits, bands, orientation, seed, tmp_path_factory):
    values, folder = samples(bits, bands, seed), tmp_path_factory.mktemp("ways")
    content = encode(values, orientation)
    file, *others = as_encoded(content, folder)
    np.save(folder / "a.npy", values[None])
    np.savez(folder / "a.npz", images=values[None])
    others += [folder / "a.npy", folder / "a.npz", [values]]
    expected = pixels(file)
    with ExitStack() as files:
        # Pillow cannot open this one kind.
        if encode is as_png or bands != 2 or bits == 8:
            others += [files.enter_context(Image.open(place)) for place in (io.BytesIO(content), file, file)]
            # Once Pillow has scrambled a TIFF that lies on its side, nothing shows that it did.
            if encode is as_png or orientation < 5:
                others[-1].load()
        for given_as in others:
            np.testing.assert_array_equal(pixels(given_as), expected, err_msg=str(given_as)[:80])


@pytest.mark.parametrize(
    ("size", "side"), [((1800, 1350), 32), ((1800, 1350), 224), ((2100, 2000), 384), ((400, 300), 32)]
)
@pytest.mark.parametrize("form", ["JPEG", "PNG"])
def test_a_large_photo_gives_a_network_the_same_input_by_every_way_in(form, size, side, tmp_path):
    Image.fromarray(samples(8, 3)).resize(size, Image.Resampling.BICUBIC).save(content := io.BytesIO(), form)
    file, *others = as_encoded(content.getvalue(), tmp_path)
    preprocessing = acclimate.Preprocessing(size=side)
    expected = canvas(open_images(file), 0, preprocessing)
    with Image.open(file) as opened:
        for given_as in [*others, opened, [np.asarray(opened)]]:
            np.testing.assert_array_equal(canvas(open_images(given_as), 0, preprocessing), expected)


def saved(mode, form):
    Image.fromarray(samples(8, 3)).convert(mode).save(content := io.BytesIO(), form)
    return content.getvalue()


def stack():
    tifffile.imwrite(content := io.BytesIO(), np.stack([samples(12, 1, seed) for seed in range(5)]))
    return content.getvalue()


@pytest.mark.parametrize(
    ("content", "reading"),
    [
        *((saved(mode, form), {}) for mode, form in [("P", "GIF"), ("P", "TIFF"), ("1", "TIFF"), ("CMYK", "JPEG")]),
        *((saved(mode, form), {}) for mode, form in [("CMYK", "TIFF"), ("RGB", "WEBP"), ("RGB", "JPEG2000")]),
        (imagecodecs.jpeg2k_encode(samples(12, 3), bitspersample=12), {}),
        (b"P6 20 9 4095 " + samples(12, 3).astype(">u2").tobytes(), {}),
        (as_tiff(samples(12, 1).astype(np.int16) - 1000), {}),
        (as_tiff(samples(12, 3).astype(np.float32) / 100 - 20), {}),
        (as_tiff(samples(8, 3)), {"bands": (3, 2, 1)}),
        (as_png(samples(12, 3)), {"pixel_range": (100, 3000)}),
        (stack(), {"page": 4}),
    ],
    ids=lambda value: str(value) if isinstance(value, dict) else "",
)
def test_bytes_are_read_as_their_file_is(content, reading, shapes, tmp_path):
    file, *others = as_encoded(content, tmp_path)
    for given_as in others:
        np.testing.assert_array_equal(pixels(given_as, **reading), pixels(file, **reading))
    model = acclimate.load(shapes.model)
    from_file, from_bytes = (model.predict(given_as, reading=Reading(**reading)) for given_as in (file, content))
    np.testing.assert_array_equal(from_bytes.probabilities, from_file.probabilities)


def test_twelve_bits_in_parquet_are_as_bright_as_they_should_be(tmp_path):
    in_parquet = as_encoded(as_png(samples(12, 3)), tmp_path)[1]
    np.testing.assert_array_equal(pixels(in_parquet), samples(12, 3) // 16)


def test_a_picture_that_was_edited_is_not_read_from_its_file_again(tmp_path):
    with Image.open(as_encoded(as_png(samples(12, 3)), tmp_path)[0]) as picture:
        picture.paste("red", (0, 0, 20, 9))
        np.testing.assert_array_equal(pixels(picture), Image.new("RGB", (20, 9), "red"))


def hash_of(values, reading=b""):
    digest = hashlib.sha256(f"{values.shape}{values.dtype}".encode() + values.tobytes()).digest()
    return hashlib.sha256(digest + reading).digest() if reading else digest


@pytest.mark.parametrize("encode", [as_png, as_tiff])
@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (samples(8, 3), hash_of(samples(8, 3))),
        (samples(8, 1), hash_of(np.dstack([samples(8, 1)] * 3))),
        (samples(16, 1), hash_of(samples(16, 1)[..., None], b"65535")),
        (samples(12, 1), hash_of(samples(12, 1)[..., None], b"uint16 0 4095")),
        (samples(16, 3), hash_of((samples(16, 3) >> 8).astype(np.uint8))),
    ],
    ids=["colour", "grey", "16-bit", "12-bit", "16-bit colour"],
)
def test_a_row_of_parquet_keeps_the_hash_that_runs_have_stored(encode, values, expected, tmp_path):
    assert open_images(as_encoded(encode(values), tmp_path)[1]).hashes == [expected]


@pytest.mark.parametrize(("stored", "hashed", "name"), [(">u2", ">u2", b"uint16"), ("int16", "int32", b"int32")])
def test_a_deep_tiff_keeps_the_hash_of_the_type_that_pillow_gives_it(stored, hashed, name):
    values = samples(12, 1)
    expected = hash_of(values[..., None].astype(hashed), name + b" 0 4095")
    assert open_images(as_tiff(values.astype(stored))).hashes == [expected]


def test_two_ranges_of_one_deep_row_have_two_hashes():
    content = as_png(samples(12, 3))
    assert open_images(content).hashes != open_images(content, ReadingRules(Reading(pixel_range=(0, 9999)))).hashes
