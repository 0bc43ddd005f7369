"""Writing small videos for tests."""

from fractions import Fraction

import av
import numpy as np


def noise(count, seed=0, size=(16, 24)):
    """Pictures that are all unlike each other."""
    return np.random.default_rng(seed).integers(0, 256, (count, *size, 3), dtype=np.uint8)


def write_clip(path, pictures, rate=1, times=None, codec="png", pixels="rgb24", prepare=None, options=None):
    """Save pictures as a clip, without loss by default. `times` are in seconds, and `prepare` gets the stream."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options) as container:
        stream = container.add_stream(codec, rate=rate)
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pixels
        context = stream.codec_context
        context.time_base = Fraction(1, 1000) if times else 1 / Fraction(rate)
        if prepare:
            prepare(stream)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, format="rgb24")
            frame.pts = round(1000 * times[number]) if times else number
            frame.time_base = context.time_base
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
