"""The demo's two domains, made from what Matplotlib and scikit-learn ship."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

_FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf", "cm[brst][sm1t]*.ttf")
_GRID = 8


def printed_digits(count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Digits in many typefaces, each a little turned and thickened, on the handwritten set's 8 x 8 grid."""
    import matplotlib

    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    # The "Display" fonts hold only large mathematical signs.
    paths = sorted(path for pattern in _FONTS for path in folder.glob(pattern) if "Display" not in path.name)
    fonts = [ImageFont.truetype(path, 40) for path in paths]
    generator = np.random.default_rng(seed)
    labels = np.arange(count) % 10
    images = np.zeros((count, _GRID, _GRID), dtype=np.uint8)
    for image, label in zip(images, labels, strict=True):
        sheet = Image.new("L", (64, 64))
        font = fonts[generator.integers(len(fonts))]
        stroke = int(generator.integers(1, 3))
        ImageDraw.Draw(sheet).text((32, 32), str(label), 255, font, anchor="mm", stroke_width=stroke)
        sheet = sheet.rotate(generator.uniform(-12, 12), Image.Resampling.BILINEAR)
        glyph = sheet.crop(sheet.getbbox()).resize((int(generator.integers(18, 25)), 32), Image.Resampling.BILINEAR)
        centred = Image.new("L", (32, 32))
        centred.paste(glyph, ((32 - glyph.width) // 2, 0))
        image[:] = np.asarray(centred.reduce(32 // _GRID))
    return images, labels


def handwritten_digits() -> tuple[np.ndarray, np.ndarray]:
    """The 1,797 digits of Alpaydin and Kaynak's UCI set."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    return (digits.images * (255 / 16)).round().astype(np.uint8), digits.target
