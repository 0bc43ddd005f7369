"""Made-up pictures, on which a model that comes in or goes out is tried."""

import numpy as np
from PIL import Image

from acclimate._data.images import open_images
from acclimate._data.preprocessing import Preprocessing, canvas_array, input_array, input_shape

# How many patches of colour lie along a side, and their darkest and brightest levels. Networks answer all white noise
# alike, so the pictures differ in these.
_KINDS = ((2, 0, 255), (5, 0, 120), (12, 130, 255), (40, 30, 220))


def probe_pictures(height: int, width: int) -> list[Image.Image]:
    """Four pictures of this size, the same every time."""
    generator = np.random.default_rng(0)
    pictures = []
    for patches, darkest, brightest in _KINDS:
        colours = generator.integers(darkest, brightest, (patches, patches, 3), dtype=np.uint8, endpoint=True)
        pictures.append(Image.fromarray(colours).resize((width, height), Image.Resampling.BILINEAR))
    return pictures


def inputs_of(pictures: list[Image.Image], preprocessing: Preprocessing) -> np.ndarray:
    """Preprocess pictures into a batch, as `predict` gives them to the network."""
    canvases = [canvas_array(open_images([picture]), 0, preprocessing) for picture in pictures]
    return input_array(canvases, preprocessing)


def probe_inputs(preprocessing: Preprocessing) -> np.ndarray:
    """The probe pictures as a batch of inputs."""
    return inputs_of(probe_pictures(*input_shape(preprocessing)), preprocessing)
