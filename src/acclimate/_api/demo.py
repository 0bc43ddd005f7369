"""`demo`: from printed to handwritten digits, both made from what Matplotlib and scikit-learn ship."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from acclimate._api.adapt import adapt
from acclimate._api.evaluate import evaluate
from acclimate._api.run import Run
from acclimate._api.train import train
from acclimate._files import StrPath, write_bytes
from acclimate._models.architectures import SMALL_CNN
from acclimate._output.folder import Output
from acclimate._output.guard import check_file
from acclimate._output.layout import MODEL_FILES, RUN_FILES
from acclimate._progress import muted, say
from acclimate._publishing import WORK

_IMAGES = "handwritten.npz"
_FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf", "cm[brst][sm1t]*.ttf")
_GRID = 8


@dataclass(frozen=True)
class DemoResult:
    """The accuracy on the handwritten digits, from 0 to 1, before and after the run."""

    before: float
    after: float
    run: Run


def demo(output: StrPath | None = None, *, seed: int = 0, device: str = "auto", force: bool = False) -> DemoResult:
    """Train the small CNN on printed digits, and adapt it to handwritten ones without their labels.

    Args:
        output: A folder for the source model (`source/`), the run (`run/`) and its images (`run/handwritten.npz`).
    """
    source_path = run_path = None
    if output is not None:
        source_path = Path(output, "source").expanduser()
        run_path = Path(output, "run").expanduser()
        _check_outputs(source_path, run_path, force)

    say("Training on printed digits.")
    model = train(
        printed_digits(2000, seed),
        source_path,
        backbone=SMALL_CNN,
        image_size=16,
        epochs=6,
        profile=False,
        seed=seed,
        device=device,
        force=True,
    )

    say("Adapting to handwritten digits, without their labels. All ten are taken to be equally common.")
    images, labels = handwritten_digits()
    target: Any = images
    if run_path:
        # `acclimate label` needs the images in a file.
        target = run_path / _IMAGES
        content = io.BytesIO()
        np.savez_compressed(content, images=images, labels=labels)
        write_bytes(target, content.getvalue())
    run = adapt(
        model,
        target,
        run_path,
        site="handwritten",
        # An owner would know this much of digits without labelling any.
        prior="uniform",
        teacher=None,
        tune="all",
        seed=seed,
        device=device,
        force=force,
    )

    with muted():
        before = evaluate(model, (images, labels), device=device)
        after = evaluate(run.model, (images, labels), device=device)
    return DemoResult(before=before.accuracy, after=after.accuracy, run=run)


def _check_outputs(source_path: Path, run_path: Path, force: bool) -> None:
    """Refuse, before any training, whatever a later step would refuse to write over."""
    Output(run_path, RUN_FILES, force)
    # A demo that stopped after training may train again; one that finished was refused just above.
    may_replace = force or (run_path / WORK).exists()
    Output(source_path, MODEL_FILES, may_replace)
    check_file(run_path / _IMAGES, [], may_replace)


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
