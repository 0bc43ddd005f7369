"""A decoding plug-in for pydicom, which has imagecodecs read the frames that pydicom's own plug-ins cannot."""

from typing import Any

import imagecodecs
from pydicom import pixels, uid

_SYNTAXES = (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes)
# pydicom has no decoder for the second part of JPEG 2000, and so no place for a plug-in.
_WITHOUT_DECODER = (uid.JPEG2000MCLossless, uid.JPEG2000MC)


def register() -> None:
    """Add this module to pydicom's decoders."""
    for syntax in set(_SYNTAXES).difference(_WITHOUT_DECODER):
        pixels.get_decoder(syntax).add_plugin("acclimate", (__name__, decode_frame.__name__))


def is_available(syntax: str) -> bool:
    """Whether this plug-in decodes a transfer syntax. pydicom asks this of every plug-in."""
    return syntax in _SYNTAXES


def decode_frame(content: bytes, runner: Any) -> bytes:
    """Decode one compressed frame, for pydicom's `runner`."""
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(content)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(content)
    else:
        # pydicom converts colours itself, so the codec must leave them as they are.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(content, colorspace=space, outcolorspace=space)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(values.shape[:2] != (runner.rows, runner.columns)))
    return values.astype(runner.pixel_dtype).tobytes()
