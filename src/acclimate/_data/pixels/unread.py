"""Formats that hold pictures and are not read, each with the step that converts it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    """A format that is not read: its extensions, separated by spaces, and how to convert it."""

    name: str
    suffixes: str
    remedy: str

    @property
    def refusal(self) -> str:
        return f"{self.name} files are not read. {self.remedy}"


RAW = Format(
    "camera RAW",
    "3fr arw cr2 cr3 crw dng iiq nef nrw orf pef raf rw2 srw x3f",
    "Develop each into a TIFF with LibRaw: `dcraw_emu -w -T photo.nef`",
)
SLIDES = Format(
    "whole-slide",
    "bif isyntax mrxs ndpi qptiff scn svs vms vmu vsi",
    "Cut each into tiles with libvips: `vips dzsave slide.svs tiles --depth one --tile-size 512 --overlap 0`",
)
_FORMATS = (
    RAW,
    SLIDES,
    Format(
        "video",
        "3gp asf avi flv h264 m2ts m4v mjpeg mjpg mkv mov mp4 mpeg mpg mts ogv webm wmv",
        "Save a frame a second with `ffmpeg -i clip.mp4 -vf fps=1 clip_%04d.jpg`",
    ),
    Format(
        "NIfTI or other volume",
        "gipl mha mhd mrc nhdr nii nrrd",
        "Save each as a TIFF stack with SimpleITK, and then choose a --page: "
        "`sitk.WriteImage(sitk.ReadImage('scan.nii.gz', sitk.sitkFloat32), 'scan.tif')`",
    ),
    Format("PDF", "pdf", "Save the pages with Poppler: `pdftoppm -png document.pdf page`"),
    Format(
        "HDF5",
        "h5 hdf5 he5",
        "Save the array of images for NumPy: `np.save('set.npy', h5py.File('set.h5')['images'])`",
    ),
    Format(
        "microscope",
        "czi dm3 dm4 ims lif lsm nd2 oib oif oir stk zvi",
        "Convert each with Bio-Formats: `bfconvert cells.czi cells.ome.tif`",
    ),
    Format(
        "MATLAB, NetCDF, TFRecord or pickle",
        "mat nc pickle pkl tfrec tfrecord tfrecords",
        "Load the images as one array, and save it with `np.save('set.npy', images)`",
    ),
    Format(
        "FITS, OpenEXR, Photoshop or other picture",
        "dds eps exr fit fits hdr ico jxl pcx psd qoi svg tga xcf",
        "Convert each with ImageMagick: `magick picture.exr picture.png`",
    ),
    Format(
        "raw sample",
        "raw",
        "Load each with `np.fromfile`, in the type and the shape that its camera states, and save it as a TIFF",
    ),
    Format("archive", "7z rar tar tgz zip", "Unpack each, and give its folder"),
)
_BY_SUFFIX = {f".{suffix}": unread for unread in _FORMATS for suffix in unread.suffixes.split()}


def unread_format(name: str) -> Format | None:
    """The unread format of pictures that a file's extension names, if any. `scan.nii.gz` counts as `.nii`."""
    if "." not in name:
        return None
    extension = name.lower().removesuffix(".gz").rpartition(".")[2]
    return _BY_SUFFIX.get(f".{extension}")
