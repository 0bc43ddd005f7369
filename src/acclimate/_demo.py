"""`demo`: from printed to handwritten digits, both made from what Matplotlib and scikit-learn ship."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from acclimate._api.adapt import adapt
from acclimate._api.evaluate import evaluate
from acclimate._api.run import Run
from acclimate._api.train import train
from acclimate._data.tables.text import table_text
from acclimate._files import StrPath, write_bytes, write_text
from acclimate._label.confirm import Confirmation, confirm
from acclimate._models.architectures import SMALL_CNN
from acclimate._output.folder import Output
from acclimate._output.guard import check_file
from acclimate._output.layout import MODEL_FILES, RUN_FILES
from acclimate._progress import muted, say
from acclimate._publishing import WORK

_IMAGES = "handwritten.npz"
_FONTS = ("DejaVuSans*.ttf", "DejaVuSerif*.ttf", "STIXGeneral*.ttf", "cm[brst][sm1t]*.ttf")
_GRID = 8

_FULL_OUTPUT = "acclimate-demo"
_ANSWERS = "answers.csv"
# The namer reads words, and passes over classes that are named with numbers.
_NAMES = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_PRINTED = 200
_NEW_SITE = range(0, 1500, 5)
_SAMPLE = range(1500, 1797, 2)


@dataclass(frozen=True)
class DemoResult:
    """What the demo came to.

    Attributes:
        before: The original model's accuracy on handwritten digits, from 0 to 1.
        after: That of the model to use. The full demo measures both on digits that the run never saw.
        run: The run as `adapt` returned it, before any answer.
        confirmation: In the full demo, what the answers said of the run.
    """

    before: float
    after: float
    run: Run
    confirmation: Confirmation | None = None


def demo(
    output: StrPath | None = None, *, full: bool = False, seed: int = 0, device: str = "auto", force: bool = False
) -> DemoResult:
    """Train a model on printed digits, and adapt it to handwritten ones without their labels.

    Args:
        output: A folder for the source model (`source/`), the run (`run/`) and the images.
        full: Do what an owner does: train and adapt with the default networks, which are a download of 900 MB, and
            confirm the new model. The images are then in `labelled/`, `new-site/` and `sample/`, and the output
            defaults to `acclimate-demo`. Otherwise a small CNN is adapted alone, with no download.
    """
    if full:
        return _full_demo(Path(output or _FULL_OUTPUT).expanduser(), seed, device, force)
    return _small_demo(output, seed, device, force)


def _full_demo(folder: Path, seed: int, device: str, force: bool) -> DemoResult:
    source_path = folder / "source"
    run_path = folder / "run"
    pictures, truth = _pictures_of_full_demo(folder, seed)
    _check_outputs(source_path, run_path, [*pictures, folder / _ANSWERS], force)
    for path, digit in pictures.items():
        write_bytes(path, _as_png(digit))

    say("Training on printed digits.")
    model = train(folder / "labelled", source_path, seed=seed, device=device, force=True)
    say("Adapting to handwritten digits, without their labels.")
    run = adapt(model, folder / "new-site", run_path, site="handwritten", seed=seed, device=device, force=force)
    say(run.verdict)
    say("Answering the run's questions, with the digits' true labels in your place.")
    confirmation = _answered(run_path, folder / _ANSWERS, truth)

    say("Measuring on other handwritten digits.")
    with muted():
        before = evaluate(model, folder / "sample", device=device)
        after = evaluate(run_path / confirmation.recommended, folder / "sample", device=device)
    return DemoResult(before=before.accuracy, after=after.accuracy, run=run, confirmation=confirmation)


def _pictures_of_full_demo(folder: Path, seed: int) -> tuple[dict[Path, np.ndarray], dict[str, str]]:
    """The digit to save at each path, and the class of each unlabelled one by its file's name."""
    pictures = {}
    truth = {}
    printed, labels = printed_digits(_PRINTED, seed)
    for number, label in enumerate(labels):
        pictures[folder / "labelled" / _NAMES[label] / f"{number}.png"] = printed[number]
    handwritten, labels = handwritten_digits()
    for number in _NEW_SITE:
        pictures[folder / "new-site" / f"{number}.png"] = handwritten[number]
        truth[f"{number}.png"] = _NAMES[labels[number]]
    for number in _SAMPLE:
        pictures[folder / "sample" / _NAMES[labels[number]] / f"{number}.png"] = handwritten[number]
    return pictures, truth


def _as_png(digit: np.ndarray) -> bytes:
    """A digit as a scanner would see it: dark on white paper, with a margin."""
    picture = Image.fromarray(255 - np.pad(digit, _GRID // 2)).resize((64, 64), Image.Resampling.BICUBIC)
    content = io.BytesIO()
    picture.save(content, "PNG")
    return content.getvalue()


def _answered(run_path: Path, table: Path, truth: dict[str, str]) -> Confirmation:
    """Answer one question at a time, as on the page, until the run needs no more."""
    rows = []
    with muted():
        confirmation = confirm(run_path)
        while confirmation.waiting:
            path = confirmation.waiting[0]
            rows.append((path, truth[Path(path).name]))
            write_text(table, table_text(("path", "label"), rows))
            confirmation = confirm(run_path, table)
    return confirmation


def _small_demo(output: StrPath | None, seed: int, device: str, force: bool) -> DemoResult:
    source_path = run_path = None
    if output is not None:
        source_path = Path(output, "source").expanduser()
        run_path = Path(output, "run").expanduser()
        _check_outputs(source_path, run_path, [run_path / _IMAGES], force)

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


def _check_outputs(source_path: Path, run_path: Path, files: Sequence[Path], force: bool) -> None:
    """Refuse, before any training, whatever a later step would refuse to write over."""
    Output(run_path, RUN_FILES, force)
    # A demo that stopped after training may train again; one that finished was refused just above.
    may_replace = force or (run_path / WORK).exists()
    Output(source_path, MODEL_FILES, may_replace)
    for file in files:
        check_file(file, [], may_replace)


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
