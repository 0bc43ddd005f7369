"""DICOM files, against the samples that pydicom ships and the standard's formulas."""

import shutil
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import Dataset, pixels, uid
from pydicom.data import get_testdata_file
from support import shape_images

from acclimate import Reading, UsageError
from acclimate._data.formats import decode, dicom
from acclimate._data.images import open_images
from acclimate._data.reading import Pixels, ReadingRules

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

COLOUR = shape_images(1, seed=3, shifted=True)[0][0, :, :20].copy()
COLOUR[:2], COLOUR[2:4] = 0, 255
GREY = COLOUR[..., 0]
TWELVE_BITS = (GREY / 255 * 4095).round().astype(np.uint16)
HOUNSFIELD = GREY.astype(np.int16) * 8 - 1000


@pytest.fixture
def file(tmp_path):
    return tmp_path / "a.dcm"


def shipped(name):
    return Path(get_testdata_file(f"{name}.dcm", download=False))


def item(**tags):
    data = Dataset()
    data.update(tags)
    return data


def write(path, samples, bits=16, kind="MONOCHROME2", **tags):
    data = item(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID=uid.generate_uid())
    data.set_pixel_data(samples, kind, bits)
    data.update(tags)
    data.save_as(path, enforce_file_format=True)
    return data


def values(path, **asked):
    with path.open("rb") as file:
        return decode.read_file(file, Pixels(**asked)).values.squeeze()


def grey(path, stored=None, **reading):
    return np.asarray(open_images(path, ReadingRules(Reading(**reading), stored or Pixels())).picture(0))[..., 0]


@pytest.mark.parametrize(
    "name",
    [
        *("CT_small", "MR_small_bigendian", "MR_small_RLE", "MR_small_jp2klossless", "image_dfl", "liver_1frame"),
        *("SC_rgb_jpeg", "SC_rgb_jpeg_dcmtk", "SC_ybr_full_422_uncompressed", "SC_rgb_rle_2frame", "examples_palette"),
    ],
)
def test_a_shipped_file_gives_pydicoms_own_values(name):
    data = pydicom.dcmread(shipped(name))
    step = pixels.apply_color_lut if "palette" in name else pixels.apply_modality_lut
    np.testing.assert_array_equal(values(shipped(name)), step(pixels.pixel_array(data, index=0), data))


@pytest.mark.parametrize(
    ("name", "twin", "loss"),
    [
        ("MR_small_jpeg_ls_lossless", "MR_small", 0),
        ("SC_rgb_jpeg_gdcm", "SC_rgb_rle", 0),
        ("SC_rgb_jls_lossy_line", "SC_rgb_rle", 3),
        ("SC_rgb_jls_lossy_sample", "SC_rgb_rle", 3),
    ],
)
def test_a_shipped_file_that_needs_imagecodecs_matches_its_plain_twin(name, twin, loss):
    np.testing.assert_allclose(values(shipped(name)).astype(int), pydicom.dcmread(shipped(twin)).pixel_array, atol=loss)


@pytest.mark.parametrize(
    ("syntax", "samples", "loss"),
    [(uid.JPEGExtended12Bit, TWELVE_BITS, 4), (uid.JPEGLosslessSV1, TWELVE_BITS, 0), (uid.JPEGLossless, HOUNSFIELD, 0)],
)
def test_12_bit_and_lossless_jpeg(syntax, samples, loss, file):
    data, options = write(file, samples, 12), {"level": 100} if loss else {"lossless": True}
    data.PixelData = pydicom.encaps.encapsulate(
        [imagecodecs.jpeg8_encode(samples.astype(np.uint16) % 4096, bitspersample=12, **options)]
    )
    data["PixelData"].VR, data.file_meta.TransferSyntaxUID = "OB", syntax
    data.save_as(file)
    np.testing.assert_allclose(values(file).astype(int), samples, atol=loss)


def test_stated_bits_colour_and_frames(file):
    write(file, TWELVE_BITS // 8, 12)
    np.testing.assert_array_equal(grey(file), GREY // 8)
    write(file, COLOUR, 8, "RGB")
    np.testing.assert_array_equal(open_images(file).picture(0), COLOUR)
    write(file, np.stack([GREY * 0, GREY]), 8)
    np.testing.assert_array_equal(grey(file, page=2), GREY)


def rescaling(slope, intercept):
    return item(PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=intercept)])


def test_the_modalitys_units_are_found_wherever_the_file_keeps_them(file):
    stored = GREY.astype(np.uint16)
    write(file, stored, RescaleSlope=8, RescaleIntercept=-1000)
    np.testing.assert_array_equal(grey(file, pixel_range=(-1000, 1040)), GREY)
    write(file, stored, SharedFunctionalGroupsSequence=[rescaling(8, -1000)])
    np.testing.assert_array_equal(values(file), HOUNSFIELD)
    write(file, np.stack([stored] * 2), PerFrameFunctionalGroupsSequence=[rescaling(1, 0), rescaling(8, -1000)])
    np.testing.assert_array_equal(values(file, page=2), HOUNSFIELD)
    table = Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", [level**2 for level in range(256)])
    write(file, stored, ModalityLUTSequence=[table])
    np.testing.assert_array_equal(values(file), stored**2)


def test_one_scanners_stored_range_serves_another(tmp_path):
    write(tmp_path / "a.dcm", (HOUNSFIELD + 1024).astype(np.uint16), RescaleSlope=1, RescaleIntercept=-1024)
    write(tmp_path / "b.dcm", HOUNSFIELD // 2, RescaleSlope=1, RescaleIntercept=0)
    expected = (HOUNSFIELD // 2 + 1000) / 8
    # Older models stored the range of the second scanner for int16.
    for stored in (
        open_images(tmp_path / "a.dcm").scale.pixels,
        Pixels(pixel_range=(-1000, 1040), sample_type="int16"),
    ):
        np.testing.assert_allclose(grey(tmp_path / "b.dcm", stored), expected, atol=0.501)
        np.testing.assert_array_equal(grey(tmp_path / "a.dcm", stored), GREY)


@pytest.mark.parametrize("tags", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once_and_after_the_window(tags, file):
    data = write(file, 4095 - TWELVE_BITS, 12, "MONOCHROME1", WindowCenter=1000, WindowWidth=1600, **tags)
    np.testing.assert_array_equal(grey(file), GREY)
    windowed = pixels.apply_windowing(data.pixel_array, data) / 4095 * 255
    np.testing.assert_allclose(grey(file, pixel_range=(200, 1799)), 255 - windowed, atol=0.501)
    write(file, np.stack([255 - GREY, 255 - GREY // 2]), 8, "MONOCHROME1", **tags)
    np.testing.assert_array_equal(grey(file, page="max"), GREY)


@pytest.mark.parametrize(
    ("samples", "vr", "tags"),
    [
        (np.vstack([HOUNSFIELD, np.full((4, 20), -3000, np.int16)]), "SS", {"PixelPaddingValue": -3000}),
        (np.vstack([HOUNSFIELD, np.full((4, 20), -3000, np.int16)]), "US", {"PixelPaddingValue": 62536}),
        (
            np.vstack([TWELVE_BITS, 40000 + np.arange(80, dtype=np.uint16).reshape(4, 20)]),
            "US",
            {"PixelPaddingValue": 40079, "PixelPaddingRangeLimit": 40000},
        ),
    ],
)
def test_padding_is_black_and_costs_no_contrast(samples, vr, tags, file):
    data = write(file, samples)
    for name, value in tags.items():
        data.add_new(name, vr, value)
    data.save_as(file)
    np.testing.assert_array_equal(grey(file), np.pad(GREY, ((0, 4), (0, 0))))


def test_an_export_is_read_whatever_its_files_are_called(tmp_path, capsys):
    names = ["1.2.840.113619.2.55", "IM000001", "scan.IMA"]
    for name in names:
        write(tmp_path / name, GREY, 8)
    shutil.copy(shipped("rtplan"), tmp_path / "PLAN")
    assert sorted(open_images(tmp_path).names) == [str(tmp_path / name) for name in names]
    assert "1 other file" in capsys.readouterr().err
    np.testing.assert_array_equal(grey(tmp_path / "IM000001"), GREY)


def test_a_file_with_no_preamble_is_read(file):
    data = write(file, GREY, 8)
    del data.file_meta
    data.save_as(file, implicit_vr=True)
    np.testing.assert_array_equal(grey(file), GREY)


def test_a_deflated_file_is_measured_before_it_is_inflated(monkeypatch):
    monkeypatch.setattr(dicom, "MAX_IMAGE_BYTES", 512 * 512)
    with pytest.raises(UsageError, match="inflates past the limit"):
        open_images(shipped("image_dfl"))


def test_the_extra_is_named_where_it_is_missing(file, monkeypatch, capsys):
    write(file, GREY, 8)
    Image.fromarray(GREY).save(file.with_name("a.png"))
    monkeypatch.setattr(decode, "READS_DICOM", False)
    assert len(open_images(file.parent)) == 1
    assert "`dicom` extra" in capsys.readouterr().err
    with pytest.raises(UsageError, match="`dicom` extra"):
        open_images(file)


@pytest.mark.parametrize("is_enhanced", [False, True])
def test_the_flag_that_is_offered_for_the_files_window_applies_it(is_enhanced, file, capsys):
    window = {"WindowCenter": [1000, 50], "WindowWidth": [1600, 10]}
    groups = {"SharedFunctionalGroupsSequence": [item(FrameVOILUTSequence=[item(**window)])]}
    data = write(file, TWELVE_BITS, 12, **groups if is_enhanced else window)
    np.testing.assert_array_equal(grey(file), GREY)
    assert "pass --pixel-range=200,1799." in capsys.readouterr().err
    data.update(window)
    windowed = pixels.apply_windowing(data.pixel_array, data) / 4095 * 255
    np.testing.assert_allclose(grey(file, pixel_range=(200, 1799)), windowed, atol=0.501)
    assert "own windows" not in capsys.readouterr().err
