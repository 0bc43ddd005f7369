"""Samples as an 8-bit colour picture."""

import numpy as np
from PIL import Image

from acclimate._data.pixels.samples import PLAIN_RANGES, Samples, opaque_value

_SENSOR_WHITES = (1023, 4095, 16383)
_GLANCE = 32


def drawn(samples: Samples, black: float, white: float) -> Image.Image:
    """Map the samples to an 8-bit RGB picture, with `black` at 0 and `white` at 255."""
    colours = _in_8_bits(samples.colours, black, white)
    if samples.is_inverted:
        colours = np.where(np.isnan(samples.colours), 0, 255 - colours)
    if samples.no_data is not None and samples.sample_type not in PLAIN_RANGES:
        colours[samples.colours == samples.no_data] = 0
    if samples.alpha:
        band = samples.values[..., -1:]
        colours = np.concatenate([colours, _in_8_bits(band, 0, opaque_value(band))], axis=2)
    return to_rgb(Image.fromarray(colours[..., 0] if colours.shape[-1] == 1 else colours))


def _in_8_bits(values: np.ndarray, black: float, white: float) -> np.ndarray:
    if values.dtype == np.uint8 and (black, white) == (0, 255):
        return values
    with np.errstate(over="ignore"):
        if black == 0 and white in _SENSOR_WHITES:
            # The upper eight bits, as a camera's own 8-bit mode gives.
            scaled = np.floor(values.astype(np.float32) * (256 / (white + 1)))
        else:
            scaled = (values.astype(np.float32) - black) * (255 / (white - black))
    return np.nan_to_num(scaled, copy=False).round().clip(0, 255).astype(np.uint8)


def vanishes_on_white(image: Image.Image) -> bool:
    """Whether it is white ink on a clear ground, so that only its alpha band holds the picture."""
    if image.mode not in ("RGBA", "LA"):
        return False
    # A thumbnail is enough, and a large picture costs no more than a small one.
    small = image.resize((_GLANCE, _GLANCE), Image.Resampling.NEAREST)
    return bool(np.ptp(np.asarray(small)[..., -1]) > 0 and (np.asarray(to_rgb(small)) == 255).all())


def to_rgb(image: Image.Image) -> Image.Image:
    """The picture in RGB, on white where it is transparent."""
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    return image.convert("RGB")
