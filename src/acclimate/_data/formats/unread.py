"""The formats of pictures and tables that are not read, each with the step that converts it."""

from dataclasses import dataclass
from pathlib import Path

from acclimate._data.places import VIDEO_SUFFIXES
from acclimate._data.wording import spoken
from acclimate._errors import UsageError

# For a file that is given as a table or a data set, by its extensions: what it is, and the step that converts it.
_ADVICE = {
    ".zip .tar .gz .tgz .bz2 .xz .7z .rar": "an archive. Unpack it, and give the folder or the table inside",
    ".xlsx .xlsm .xlsb .xls .ods .numbers": 'a workbook. Save the sheet as "CSV UTF-8"',
    " ".join(VIDEO_SUFFIXES): "a video, with no labels. Put it in its class's folder, or give a `path,label` table",
    ".arrow": (
        "an Arrow file, as Hugging Face's `datasets` saves them. Convert it with "
        'datasets.Dataset.from_file(FILE).to_parquet("data.parquet")'
    ),
    ".feather": 'a Feather table. Convert it with pandas.read_feather(FILE).to_parquet("data.parquet")',
    ".db .sqlite .sqlite3 .ddb": (
        'a database. Export its table with sqlite3 -header -csv FILE "SELECT * FROM TABLE_NAME" > labels.csv'
    ),
    ".rds .rdata .rda": 'a file of R\'s. Save the table with write.csv(table, "labels.csv", row.names = FALSE)',
    ".yaml .yml .toml": "a file of settings, not a table. Give the folder or the CSV table that holds the data",
    ".h5 .hdf5": "an HDF5 file. Save its arrays with np.savez(path, images=..., labels=...)",
    ".mat": "a MATLAB file. Save its arrays with np.savez(path, images=..., labels=...)",
    ".pkl .pickle .pt": "a pickle. Save its arrays with np.savez(path, images=..., labels=...)",
    ".tfrecord .tfrecords .tfrec": "a TFRecord file. Save its arrays with np.savez(path, images=..., labels=...)",
}


@dataclass(frozen=True)
class UnreadFormat:
    """A format that is not read: its extensions, separated by spaces, and how to convert it."""

    name: str
    suffixes: str
    remedy: str

    @property
    def refusal(self) -> str:
        return f"{self.name} files are not read. {self.remedy}"


RAW = UnreadFormat(
    "camera RAW",
    "3fr arw cr2 cr3 crw dng iiq nef nrw orf pef raf rw2 srw x3f",
    "Develop each into a TIFF with LibRaw: `dcraw_emu -w -T photo.nef`",
)
SLIDES = UnreadFormat(
    "whole-slide",
    "bif isyntax mrxs ndpi qptiff scn svs vms vmu vsi",
    "Cut each into tiles with libvips: `vips dzsave slide.svs tiles --depth one --tile-size 512 --overlap 0`",
)
_FORMATS = (
    RAW,
    SLIDES,
    UnreadFormat(
        "NIfTI or other volume",
        "gipl mha mhd mrc nhdr nii nrrd",
        "Save each as a TIFF stack with SimpleITK, and then choose a --page: "
        "`sitk.WriteImage(sitk.ReadImage('scan.nii.gz', sitk.sitkFloat32), 'scan.tif')`",
    ),
    UnreadFormat("PDF", "pdf", "Save the pages with Poppler: `pdftoppm -png document.pdf page`"),
    UnreadFormat(
        "HDF5",
        "h5 hdf5 he5",
        "Save the array of images for NumPy: `np.save('set.npy', h5py.File('set.h5')['images'])`",
    ),
    UnreadFormat(
        "microscope",
        "czi dm3 dm4 ims lif lsm nd2 oib oif oir stk zvi",
        "Convert each with Bio-Formats: `bfconvert cells.czi cells.ome.tif`",
    ),
    UnreadFormat(
        "MATLAB, NetCDF, TFRecord or pickle",
        "mat nc pickle pkl tfrec tfrecord tfrecords",
        "Load the images as one array, and save it with `np.save('set.npy', images)`",
    ),
    UnreadFormat(
        "FITS, OpenEXR, Photoshop or other picture",
        "dds eps exr fit fits hdr ico jxl pcx psd qoi svg tga xcf",
        "Convert each with ImageMagick: `magick picture.exr picture.png`",
    ),
    UnreadFormat(
        "raw sample",
        "raw",
        "Load each with `np.fromfile`, in the type and the shape that its camera states, and save it as a TIFF",
    ),
    UnreadFormat("archive", "7z rar tar tgz zip", "Unpack each, and give its folder"),
)
_BY_SUFFIX = {f".{suffix}": unread for unread in _FORMATS for suffix in unread.suffixes.split()}


def unread_format(name: str) -> UnreadFormat | None:
    """The unread format of pictures that a file's extension names, if any. `scan.nii.gz` counts as `.nii`."""
    if "." not in name:
        return None
    extension = name.lower().removesuffix(".gz").rpartition(".")[2]
    return _BY_SUFFIX.get(f".{extension}")


def refuse_unread_format(path: Path, preface: str = "") -> None:
    """Refuse a file, given as a table or a data set, whose format is not read. `preface` opens the message."""
    for suffixes, advice in _ADVICE.items():
        if path.suffix.lower() in suffixes.split():
            raise UsageError(f"{preface}{path} is {advice}.")
    if pictures := unread_format(path.name):
        raise UsageError(f"{preface}{path}: {pictures.refusal}.")


def refuse_unread_files(folder: Path) -> None:
    """For a folder with no images: name a file near its top that may hold them."""
    for file in sorted([*folder.glob("[!.]*"), *folder.glob("[!.]*/[!.]*")]):
        refuse_unread_format(file, f"{spoken(folder)} holds no images. ")
