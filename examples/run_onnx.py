"""Classify image files with an export of `acclimate export --with-preprocessing`, without acclimate or torch.

Usage: python examples/run_onnx.py MODEL.onnx IMAGE...
"""

import json
import sys

import imagecodecs
import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def decoded(path: str, pixel_range: tuple[float, float] | None = None) -> np.ndarray:
    """A picture as acclimate reads it: upright, in 8 bits, and on a white ground unless its ink is white.

    A model that has seen no 16-bit images stores no range for them. Give the one that `acclimate predict` prints.
    """
    picture = Image.open(path)
    samples = imagecodecs.imread(path) if picture.format in ("PNG", "TIFF") else None
    if samples is not None and samples.dtype == np.uint16:
        samples = np.atleast_3d(samples)
        colours, alpha = np.split(samples, [3 if samples.shape[2] > 2 else 1], axis=2)
        black, white = pixel_range or (0, min(top for top in (255, 1023, 4095, 16383, 65535) if top >= colours.max()))
        levels = np.dstack([(colours - float(black)) / (white - black), alpha / 65535]).clip(0, 1)
        exif = picture.getexif()
        picture = Image.fromarray((255 * levels).round().astype(np.uint8).squeeze())
        picture.info["exif"] = exif.tobytes()
    upright = ImageOps.exif_transpose(picture).convert("RGBA")
    on_white = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")
    opacity = upright.getchannel("A")
    is_white_ink = np.min(on_white) == 255 and np.ptp(opacity) > 0
    return np.asarray(opacity.convert("RGB") if is_white_ink else on_white)


def main(model: str, *paths: str) -> None:
    session = onnxruntime.InferenceSession(model)
    metadata = session.get_modelmeta().custom_metadata_map
    classes = json.loads(metadata["classes"])
    pixel_range = json.loads(metadata["pixels"]).get("pixel_range")
    for path in paths:
        (probabilities,) = session.run(["probabilities"], {"images": decoded(path, pixel_range)[None]})
        print(f"{path}: {classes[probabilities[0].argmax()]}")


if __name__ == "__main__":
    main(*sys.argv[1:])
