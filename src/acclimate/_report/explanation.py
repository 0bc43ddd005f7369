"""The files of `explain`: one self-contained page, and a PNG for each image."""

import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path, PurePath

from markupsafe import Markup
from PIL import Image, ImageDraw, ImageFont

from acclimate._data.pixels.sources import ARCHIVE_ROW
from acclimate._data.places import Place
from acclimate._data.wording import counted
from acclimate._errors import printable
from acclimate._files import encoded
from acclimate._output.predictions import Predictions
from acclimate._report.page import templates
from acclimate._report.pictures import data_url

# The longer side of each picture.
SIDE = 336
NO_LABELLED = "No labelled images are at hand, so no similar ones are shown. Give some with --labelled."
_LONGEST_STEM = 50
_PNG_LINK = re.compile(r'<a class="png" href="(\d+-[\w-]*\.png)">')
# The layout of a PNG, in pixels.
_GAP = 8
_FONT_SIZE = 14
_LINE = 20


@dataclass(frozen=True)
class Example:
    """A labelled image. `thumbnail` is a data URL, if it is a picture."""

    path: str
    label: str
    thumbnail: str | None


@dataclass
class Panel:
    """One model's view of one image.

    Attributes:
        predicted: Its prediction for that image alone.
        picture: The image under its heat map, if there is one.
        caption: What the map shows, or why there is none.
    """

    title: str
    predicted: Predictions
    similar: list[Example]
    picture: Image.Image | None = None
    caption: str = ""

    @property
    def answer(self) -> str:
        return f"{self.predicted.labels[0]}, {self.predicted.confidences[0]:.0%}"

    @property
    def detail(self) -> str:
        """Whether the image raises an alarm or, for a model that has none, the second likeliest class."""
        if self.predicted.find:
            score = self.predicted.scores[0]
            return f"{'Alarm' if score > 0 else 'No alarm'}, with a score of {score:+.2f}"
        label, confidence = self.predicted.top(2)[0][1]
        return f"Next likeliest: {label}, {confidence:.0%}"


def png_names(paths: Sequence[str]) -> list[str]:
    """A file name for each image: its number, which no other has, and the letters and digits of its own name."""
    names = []
    for number, path in enumerate(paths, 1):
        stem = _name(path) if ARCHIVE_ROW.fullmatch(path) or Place.of(path).file != path else PurePath(path).stem
        letters = re.sub(r"\W+", "-", stem).strip("-")
        names.append(f"{number:03}-{letters[:_LONGEST_STEM]}.png")
    return names


def png_names_in(page: Path) -> list[str]:
    """The PNG files that an earlier page was written with, if there is one."""
    return _PNG_LINK.findall(page.read_text("utf-8", errors="replace")) if page.is_file() else []


def png_of(path: str, picture: Image.Image, panels: Sequence[Panel]) -> bytes:
    """An image beside each model's heat map of it, under their answers."""
    tiles = [(picture, ["Image", _name(path), ""])]
    for panel in panels:
        caption = panel.caption if panel.picture else "This model allows no heat map"
        tiles.append((panel.picture or picture, [panel.title, panel.answer, caption]))
    top = _GAP + 3 * _LINE
    sheet = Image.new("RGB", (_GAP + len(tiles) * (SIDE + _GAP), top + picture.height + _GAP), "white")
    draw = ImageDraw.Draw(sheet)
    for place, (tile, lines) in enumerate(tiles):
        left = _GAP + place * (SIDE + _GAP)
        sheet.paste(tile, (left, top))
        for number, line in enumerate(lines):
            draw.text((left, _GAP + number * _LINE), _on_one_line(line), "black", _font())
    content = io.BytesIO()
    sheet.save(content, "PNG", compress_level=3)
    return content.getvalue()


@cache
def _font() -> ImageFont.FreeTypeFont:
    """Matplotlib's font, which has far more letters than Pillow's own."""
    from matplotlib.font_manager import findfont

    return ImageFont.truetype(findfont("DejaVu Sans"), _FONT_SIZE)


def _on_one_line(text: str) -> str:
    """Text that is cut to a picture's width."""
    line = " ".join(printable(encoded(text[:SIDE]).decode()).split())
    while _font().getlength(line) > SIDE:
        line = line[:-2] + "…"
    return line


def _name(path: str) -> str:
    """An image's file name, with its box, or with its split and row in an archive."""
    in_archive = ARCHIVE_ROW.fullmatch(path)
    file = in_archive[1] if in_archive else path
    return PurePath(file).name + path.removeprefix(file)


def render_entry(path: str, png: str | None, picture: Image.Image | None, panels: Sequence[Panel]) -> str:
    """One image's part of the page, as HTML."""
    template = templates().get_template("explained_image.html")
    differ = len({panel.predicted.labels[0] for panel in panels}) > 1
    values = {"path": path, "png": png, "picture": picture, "panels": panels, "differ": differ}
    return template.render(values, name_of=_name, data_url=data_url)


def render_page(
    entries: Sequence[str], has_maps: bool, labelled: Sequence[tuple[str, int]], skipped: Mapping[str, str]
) -> str:
    """The whole page. `labelled` has the origin and the size of each set that was searched for similar images."""
    template = templates().get_template("explanation.html")
    return template.render(
        entries=list(map(Markup, entries)),
        has_maps=has_maps,
        searched=[f"{counted(count, 'labelled image')} {origin}" for origin, count in labelled],
        no_labelled=NO_LABELLED,
        skipped=skipped,
    )
