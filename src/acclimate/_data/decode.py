"""Turning a file or an array into an upright 8-bit RGB picture."""

import hashlib
import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acclimate._data.limits import MAX_PIXELS
from acclimate._errors import first_line

HEIC_SUFFIXES = {".heic", ".heif"}
IMAGE_SUFFIXES = HEIC_SUFFIXES | {
    f".{suffix}"
    for suffix in "avif bmp gif jfif jp2 jpe jpeg jpg pbm pgm png pnm ppm tif tiff webp".split()  # noqa: SIM905
}
# JPEG's reduced-size decoding changes pixels slightly, so it is kept for pictures many times too large.
_DRAFT_HEADROOM = 4

_READS_HEIC = importlib.util.find_spec("pillow_heif") is not None
if _READS_HEIC:
    import pillow_heif

    pillow_heif.register_heif_opener()

# Pillow's own guard stops below today's 200-megapixel phones; ours is in `_open`.
if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class UnreadableImageError(Exception):
    """One image cannot be used; the message says why."""


def check_file(path: Path, hashed: bool = True) -> bytes:
    """Return the file's content hash if it is wanted, once the file is known to decode to its last pixel."""
    with _explained(path):
        with _open(path) as image:
            image.draft(None, (1, 1))
            image.load()
        if not hashed:
            return b""
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").digest()


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        if path.stat().st_size == 0:
            raise UnreadableImageError("the file is empty")
        yield
    except FileNotFoundError:
        raise UnreadableImageError("no such file") from None
    except UnidentifiedImageError:
        if path.suffix.lower() in HEIC_SUFFIXES and not _READS_HEIC:
            raise UnreadableImageError("HEIC needs the `heic` extra (pip install pillow-heif)") from None
        raise UnreadableImageError("not an image, or damaged") from None
    except Image.DecompressionBombError:
        raise UnreadableImageError(f"past the limit of {MAX_PIXELS:,} pixels") from None
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise UnreadableImageError(first_line(error)) from None


def read_file(path: Path, needed_side: int | None = None) -> Image.Image:
    with _explained(path), _open(path) as image:
        if needed_side:
            image.draft(None, (_DRAFT_HEADROOM * needed_side,) * 2)
        return to_rgb(ImageOps.exif_transpose(image))


def _open(path: Path) -> Image.Image:
    image = Image.open(path)
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadableImageError(f"{image.width} x {image.height} is past the limit of {MAX_PIXELS:,} pixels")
    return image


def to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I") or image.mode == "F":
        # Pillow's own conversion clips deep samples to white.
        samples = np.asarray(image)
        return from_array(samples, white=65535 if image.mode.startswith("I;16") else white_level(samples.max()))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")


def white_level(brightest: float) -> float:
    """The sample value that means white, for types that do not say."""
    return next((level for level in (1, 255, 65535) if brightest <= level), float(brightest))


def has_picture_shape(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 or (len(shape) == 3 and (shape[-1] in (1, 3, 4) or shape[0] in (1, 3, 4)))


def from_array(samples: np.ndarray, white: float, black: float = 0) -> Image.Image:
    """Read an H x W, H x W x C or C x H x W array."""
    if samples.ndim == 3 and samples.shape[-1] not in (1, 3, 4):
        samples = samples.transpose(1, 2, 0)
    if samples.ndim == 3 and samples.shape[-1] == 1:
        samples = samples[..., 0]
    if samples.dtype != np.uint8 or (black, white) != (0, 255):
        scaled = (samples.astype(np.float32) - black) * (255 / ((white - black) or 1))
        samples = scaled.round().clip(0, 255).astype(np.uint8)
    return to_rgb(Image.fromarray(samples))
