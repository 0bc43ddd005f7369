"""Image files as people really have them."""

import io
import struct
import subprocess
import sys
import zipfile
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import posix_only, shape_images
from torchvision import transforms

import acclimate
from acclimate._data.augment import augment
from acclimate._data.formats import decode
from acclimate._data.images import open_images
from acclimate._data.reading import ReadingRules
from acclimate._data.tensors import canvas, centre

COLOUR = Image.fromarray(shape_images(1, seed=3, shifted=True)[0][0, :, :20])
GREY = COLOUR.convert("L")
DEEP = Image.fromarray(np.asarray(GREY).astype(np.uint16) * 257)


def rotated(path):
    exif = Image.Exif()
    exif[0x0112] = 6
    COLOUR.transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)


def half_clear():
    pixels = np.array(COLOUR.convert("RGBA"))
    pixels[:10] = 0
    return Image.fromarray(pixels)


HALF_WHITE = Image.fromarray(np.concatenate([np.full((10, 20, 3), 255, np.uint8), np.asarray(COLOUR)[10:]]))
TWINS = {
    "exif.png": (rotated, COLOUR),
    "exif.tif": (rotated, COLOUR),
    "grey.png": (GREY.save, GREY),
    "palette.png": (COLOUR.quantize(16).save, COLOUR.quantize(16)),
    "alpha.png": (half_clear().save, HALF_WHITE),
    "palette-alpha.gif": (lambda path: Image.new("P", (9, 9)).save(path, transparency=0), Image.new("L", (9, 9), 255)),
    "cmyk.tiff": (COLOUR.convert("CMYK").save, COLOUR),
    "deep.png": (DEEP.save, GREY),
    "deep.tif": (DEEP.save, GREY),
    "float.tif": (Image.fromarray(np.asarray(GREY) / np.float32(255)).save, GREY),
    "web.webp": (lambda path: COLOUR.save(path, lossless=True), COLOUR),
    "bitmap.bmp": (COLOUR.save, COLOUR),
    "UPPER.PNG": (COLOUR.save, COLOUR),
    "café, with spaces.png": (COLOUR.save, COLOUR),
}


@pytest.mark.parametrize("name", TWINS)
def test_a_file_predicts_as_its_clean_twin(name, tmp_path, shapes):
    write, twin = TWINS[name]
    write(tmp_path / name)
    twin.convert("RGB").save(tmp_path / "clean.png")
    predictions = acclimate.predict(shapes.model, tmp_path)
    assert sorted(predictions.paths) == sorted(str(tmp_path / each) for each in (name, "clean.png"))
    np.testing.assert_allclose(*predictions.probabilities, atol=1e-6)
    np.testing.assert_array_equal(open_images(tmp_path / name).picture(0), twin.convert("RGB"))


@pytest.mark.parametrize("name", ["exif.jpg", "cmyk.jpg", "phone.heic"])
def test_lossy_files_decode_close_to_their_twin(name, tmp_path):
    pillow_heif.register_heif_opener()
    (rotated if "exif" in name else COLOUR.convert("CMYK" if "cmyk" in name else "RGB").save)(tmp_path / name)
    assert np.abs(np.asarray(open_images(tmp_path).picture(0), dtype=float) - COLOUR).mean() < 7


def test_heic_is_refused_by_name_without_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(decode, "_READS_HEIC", False)
    (tmp_path / "phone.HEIC").write_bytes(b"unreadable without the plug-in")
    with pytest.raises(acclimate.UsageError, match=r"phone.HEIC: HEIC needs the `heic` extra"):
        open_images(tmp_path)


def test_clutter_is_ignored_and_links_are_followed_once(tmp_path):
    root = tmp_path / "root"
    for name in (
        "root/a/one.png",
        "elsewhere/two.png",
        "root/__MACOSX/x.png",
        "root/.ipynb_checkpoints/x.png",
        "no.png",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        COLOUR.save(tmp_path / name)
    for name in ("a/._one.png", "Thumbs.db", "notes.txt"):
        (root / name).write_bytes(b"clutter")
    for link, target in {"linked": tmp_path / "elsewhere", "a/loop": root, "up": tmp_path, "self": "self"}.items():
        (root / link).symlink_to(target)
    assert sorted(open_images(root).names) == [str(root / "a/one.png"), str(root / "linked/two.png")]


@posix_only
def test_what_a_folder_leaves_out_is_counted_by_type_in_one_notice(tmp_path, capsys):
    for name in ("a.jpg", "b.jpg?w=640", "c.jpg_large", "d"):
        COLOUR.save(tmp_path / name, "JPEG")
    for name in ("1.mp4", "2.AVI", "3.mov", "e.CR2", "f.nii.gz", "a.jpg.json", "notes", "Thumbs.db"):
        (tmp_path / name).write_text("{}")
    assert len(open_images(tmp_path)) == 2
    counts, *remedies, _ = capsys.readouterr().err.splitlines()
    assert counts == (
        f"Left out of the images in {tmp_path}: 3 video files, 2 misnamed image files, 1 .json file, "
        "1 camera RAW file, 1 NIfTI or other volume file, 1 other file."
    )
    starts = ["1.mp4, 2.AVI, 3.mov: To read video", "c.jpg_large, d: Give each", "e.CR2: Develop", "f.nii.gz: Save"]
    assert all(line.strip().startswith(start) for line, start in zip(remedies, starts, strict=True))


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("a.pdf", "PDF.*pdftoppm"),
        ("a.h5", "HDF5.*np.save"),
        ("a.mrxs", "whole-slide.*vips"),
    ],
)
def test_a_format_that_is_not_read_is_named_with_its_conversion(name, said, tmp_path):
    (tmp_path / name).write_bytes(b"not read")
    for given_as in (tmp_path, tmp_path / name, [tmp_path / name]):
        with pytest.raises(acclimate.UsageError, match=f"(?s){said}"):
            open_images(given_as)


def test_the_preview_in_a_raw_file_is_not_taken_for_its_picture(tmp_path):
    COLOUR.save(tmp_path / "a.nef", "TIFF")
    with pytest.raises(acclimate.UsageError, match="camera RAW files are not read"):
        open_images([tmp_path / "a.nef"])


def test_every_bad_image_is_named_and_skip_bad_records_them(tmp_path):
    for suffix in ("jpg", "png"):
        COLOUR.resize((200, 200)).save(tmp_path / f"good.{suffix}")
        (tmp_path / f"cut.{suffix}").write_bytes((tmp_path / f"good.{suffix}").read_bytes()[:1500])
    (tmp_path / "empty.png").touch()
    (tmp_path / "page.jpg").write_text("<html>")
    (tmp_path / "gone.png").symlink_to("nowhere")
    bad = ["cut.jpg", "cut.png", "empty.png", "gone.png", "page.jpg"]
    with pytest.raises(acclimate.UsageError, match="(?s)5 of 7.*" + ".*".join(bad) + ".*--skip-bad"):
        open_images(tmp_path)
    images = open_images(tmp_path, ReadingRules(skip_bad=True))
    assert len(images) == 2
    assert list(images.skipped) == [str(tmp_path / name) for name in bad]


def test_input_past_the_limits_is_refused_under_a_memory_cap(tmp_path):
    content = io.BytesIO()
    GREY.save(content, "PNG")
    for side in (17_000, 100_000):
        header = b"IHDR" + struct.pack(">II", side, side) + content.getvalue()[24:29]
        forged = content.getvalue()[:12] + header + struct.pack(">I", zlib.crc32(header)) + content.getvalue()[33:]
        (tmp_path / f"{side}.png").write_bytes(forged)
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive, archive.open("images.npy", "w") as member:
        np.lib.format.write_array_header_1_0(
            member, {"descr": "|u1", "fortran_order": False, "shape": (10**6, 999, 999)}
        )
    (tmp_path / "many.csv").write_text("path,label\n" + "".join(f"{n}.png,c{n}\n" for n in range(25_001)))
    script = """
import resource, sys
from acclimate._data.labels.labelled import open_labelled
from acclimate._data.images import open_images
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
for read, name in zip((open_images, open_images, open_images, open_labelled), sys.argv[1:]):
    try:
        read(name)
    except ValueError as error:
        print(repr(error))
"""
    if sys.platform != "linux":
        pytest.skip("the cap is set through /proc")
    names = ["17000.png", "100000.png", "huge.npz", "many.csv"]
    lines = subprocess.check_output([sys.executable, "-c", script, *names], cwd=tmp_path, text=True).splitlines()
    limits = ["250,000,000 pixels", "250,000,000 pixels", "limit is 8 GiB", "limit is 25,000"]
    assert all(limit in line for limit, line in zip(limits, lines, strict=True))


@pytest.mark.parametrize(
    "convert",
    [
        lambda pixels: pixels / 255,
        lambda pixels: pixels.astype(np.float32),
        lambda pixels: pixels.astype(np.int64),
        lambda pixels: pixels.astype(np.uint16) * 257,
        lambda pixels: pixels.transpose(0, 3, 1, 2),
        lambda pixels: torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255,
        lambda pixels: [(Image.fromarray(each), "a label") for each in pixels],
    ],
)
def test_arrays_of_any_usual_kind_predict_alike(convert, shapes):
    pixels, model = shape_images(5, seed=0)[0], acclimate.load(shapes.model)
    np.testing.assert_allclose(
        model.predict(convert(pixels)).probabilities, model.predict(pixels).probabilities, atol=1e-5
    )


@given(width=st.integers(5, 120), height=st.integers(5, 120), size=st.integers(8, 32), extra=st.integers(0, 9))
def test_preprocessing_is_torchvisions(width, height, size, extra):
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8))
    ours = acclimate.Preprocessing(size=size, resize=size + extra, mean=(0.4, 0.5, 0.6), std=(0.2, 0.3, 0.4))
    steps = [transforms.Resize(size + extra), transforms.CenterCrop(size), transforms.ToTensor()]
    expected = transforms.Compose([*steps, transforms.Normalize(ours.mean, ours.std)])(picture)
    torch.testing.assert_close(centre(canvas(open_images([picture]), 0, ours)[None], ours)[0], expected)


def test_the_papers_augmentation_is_a_whole_pixel_crop_and_a_flip():
    settings = acclimate.Preprocessing(size=8, resize=12)
    pixels = torch.randint(256, (1, 3, 12, 12), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    result = augment(pixels, settings, "crop-flip", torch.tensor([[0.0, 0.75, 0.5, 0.5, 0.5, 0.0]]))
    torch.testing.assert_close(result, pixels[..., 3:11, :8].flip(-1) / 255, atol=1e-5, rtol=0)


@pytest.mark.parametrize("ink", ["white", "black"])
def test_ink_on_a_clear_ground_never_vanishes(ink, tmp_path):
    drawing = Image.new("RGBA", GREY.size, ink)
    drawing.putalpha(GREY)
    drawing.save(tmp_path / "a.png")
    expected = np.asarray(GREY) if ink == "white" else 255 - np.asarray(GREY)
    np.testing.assert_array_equal(open_images(tmp_path).picture(0).convert("L"), expected)
