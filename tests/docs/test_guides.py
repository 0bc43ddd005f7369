"""Follow the guides as a reader would: in order, in one empty folder, with no download.

- In a `console` block, each `$` line is run, and the lines below it must have the wording of its output. Numbers,
  IDs and line breaks may differ, and a line of `...` stands for any lines.
- A command that exits with another status than 0 must be followed by `$ echo $?`, which shows that status.
- A `python` block is run, and a `text` block right after it shows what it prints. If its first line is a comment with
  a file name, such as `# infomax.py`, it is saved under that name instead.
- Other blocks, such as `sh`, are not run.

`REFRESH_GUIDES=1 pytest tests/docs` writes the real outputs into the guides, and keeps each `...` where it can.
"""

import csv
import io
import os
import re
import shlex
import sys
import textwrap
import threading
from contextlib import redirect_stderr, redirect_stdout
from difflib import SequenceMatcher
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import pytest
from box_files import coco, write, write_detections
from cameras import day, fill_in, pictures
from support import tiny_timm

import acclimate
from acclimate._cli import main
from acclimate._fitting import registry

DOCS = Path(__file__).parents[2] / "docs"
GUIDES = ["first-adaptation.md", "labelling.md", "find.md", "life.md", "own-model.md", "research.md"]
# They show the outputs for real photos, which are compared with those of a toy and never refreshed.
BOXES_GUIDE = "boxes.md"
DEPLOY_GUIDE = "deploy.md"
SHOWN_FOLDER = "/home/you/tutorial"
GAP = "..."

BLOCK = re.compile(r"^```(console|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
VARYING = re.compile(r"http://\S+|-?\b[0-9a-f]{12,}\b|[-+−]?\d+(?:[.,]\d+)*")
PROGRESS = re.compile(r"^.*: \d+/\d+, \S+ remaining\n", re.MULTILINE)


def wording(text):
    return " ".join(VARYING.sub("N", text.replace("\\", "/").replace("█", "")).split())


def parts_of(shown):
    return re.split(rf"^{re.escape(GAP)}\n", shown, flags=re.MULTILINE)


def matches(shown, real):
    return re.fullmatch(".*".join(re.escape(wording(part)) for part in parts_of(shown)), wording(real)) is not None


def wrapped(lines):
    return "".join(f"{textwrap.fill(line, 116, break_long_words=False, break_on_hyphens=False)}\n" for line in lines)


def similarity(first, second):
    """Of the wording, and then of the numbers, which tell a table's rows apart."""
    pairs = (wording(first), wording(second)), (first, second)
    return [SequenceMatcher(None, one.split(), other.split(), autojunk=False).ratio() for one, other in pairs]


def refreshed(shown, real):
    """The real lines that are most like those that were shown, or all of them if a shown part is like none."""
    lines, parts, kept, done = real.splitlines(), parts_of(shown), [], 0
    for number, part in enumerate(parts):
        if not part:
            kept.append("")
            continue
        likeness = {
            (start, end): [*similarity(part, " ".join(lines[start:end])), start - end]
            for start in (range(done, len(lines)) if number else [0])
            for end in (range(start + 1, len(lines) + 1) if number < len(parts) - 1 else [len(lines)])
        }
        if not likeness or max(likeness.values())[0] < 0.35:
            return wrapped(lines)
        start, done = max(likeness, key=likeness.get)
        kept.append(wrapped(lines[start:done]))
    return f"{GAP}\n".join(kept) if len(parts) > 1 else wrapped(lines)


def printed_by(action):
    """Standard output and standard error together, as a terminal shows them."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="\n", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        action()
    return PROGRESS.sub("", stream.buffer.getvalue().decode()).replace(str(Path.cwd()), SHOWN_FOLDER)


class Reader:
    """Follows one guide. `follow` gives its text with the real outputs, and `stale` lists those that were not shown."""

    def __init__(self):
        self.names, self.status, self.stale, self.outputs = {"__name__": "__main__"}, 0, [], {}

    def follow(self, text):
        return BLOCK.sub(self._block, text)

    def _block(self, block):
        kind, body, shown = block.groups()
        if kind == "console":
            followed = COMMAND.sub(self._command, body)
            assert not self.status, f"This ended with status {self.status}:\n{followed}"
            return block[0].replace(body, followed)
        if name := re.match(r"# (\w+\.py)\n", body):
            Path(name[1]).write_text(body, encoding="utf-8")
            return block[0]
        real = printed_by(lambda: exec(body, self.names))
        output = self._compared(body, shown or "", real)
        return f"```python\n{body}```\n" + (f"\n```text\n{output}```\n" if output else "")

    def _command(self, found):
        line, shown = found.groups()
        if line == "echo $?":
            assert int(shown) == self.status, f"The status is {self.status} after:\n{[*self.outputs.items()][-1]}"
            self.status = 0
            return found[0]
        assert not self.status, f"This ended with status {self.status}:\n{[*self.outputs.items()][-1]}"
        self.outputs[line] = printed_by(lambda: self._run(shlex.split(line.replace("\\\n", ""))))
        return f"$ {line}\n{self._compared(line, shown, self.outputs[line])}"

    def _run(self, words):
        match words:
            case ["acclimate", *_]:
                with patch.object(sys, "argv", words), pytest.raises(SystemExit) as stopped:
                    main()
                self.status = stopped.value.code or 0
            case ["head", "-n", count, name]:
                print(*Path(name).read_text(encoding="utf-8").splitlines()[: int(count)], sep="\n")
            case _:
                pytest.fail(f"This test cannot run `{shlex.join(words)}`. Put it in an `sh` block.")

    def _compared(self, code, shown, real):
        if not matches(shown, real):
            self.stale.append(f"{code}\n--- the guide shows:\n{shown}--- it printed:\n{real}")
        return refreshed(shown, real)


@pytest.fixture
def _empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # `label` opens no browser, and stops serving as soon as it has begun.
    stopped = threading.Event()
    stopped.set()
    monkeypatch.setattr("webbrowser.open", lambda _: None)
    monkeypatch.setattr(
        "acclimate._label.command.threading", SimpleNamespace(Thread=threading.Thread, Event=lambda: stopped)
    )
    with patch.dict(registry.METHODS):
        yield


@pytest.mark.usefixtures("_empty_folder")
def test_the_guides_show_what_their_commands_print(cli):
    """One test, so that the demo runs once however many processes share the suite."""
    stale, outputs = [], {}
    for name in GUIDES:
        reader = Reader()
        followed = reader.follow((DOCS / name).read_text(encoding="utf-8"))
        outputs |= reader.outputs
        if os.environ.get("REFRESH_GUIDES"):
            (DOCS / name).write_text(followed, encoding="utf-8")
        else:
            stale += [f"=== {name}: {each}" for each in reader.stale]
    if stale:
        pytest.fail("\n".join([*stale, "`REFRESH_GUIDES=1 pytest tests/docs` rewrites the outputs."]), pytrace=False)

    before, after = map(float, re.findall(r"([\d.]+)%", outputs["acclimate demo -o demo"]))
    assert after > before + 8 and Path("demo/run/report.html").exists()
    assert cli("demo", "-o", "demo").code == 2


class BoxReader(Reader):
    """Brings a toy detector's results, adapts with no download, and fills in each run's questions."""

    def __init__(self):
        super().__init__()
        tiny_timm(Path("backbone"))
        self.truth = {}
        for seed, folder in enumerate(["monday", "tuesday"]):
            detected, truth = write_detections(Path(folder), seed)
            self.truth |= {(folder, box.frame, *box.box[:2]): box.label for box in truth}
            content = coco(detected)
            write(Path(f"{folder}.json"), [found | {"score": 0.9} for found in content.pop("annotations")])
            images = [{"id": image["id"], "file_name": image["file_name"]} for image in content["images"]]
            write(Path(folder, "images.json"), content | {"images": images})

    def _run(self, words):
        if words[1] != "adapt":
            return super()._run(words)
        super()._run([*words, "--backbone", "backbone", "--teacher", "none"])
        for name in ("label-next.csv", "confirm.csv"):
            table = Path(words[words.index("-o") + 1], name)
            header, *rows = csv.reader(table.read_text(encoding="utf-8").splitlines())
            for row in rows[:16]:
                row[5] = self.truth[*Path(row[0]).parts[-2:], int(row[1]), int(row[2])]
            write(table, "".join(",".join(row) + "\n" for row in [header, *rows]))
        return None


@pytest.mark.usefixtures("_empty_folder", "brief_teaching")
def test_the_guide_to_boxes_shows_what_its_commands_print():
    reader = BoxReader()
    reader.follow((DOCS / BOXES_GUIDE).read_text(encoding="utf-8"))
    assert not reader.stale


class DeployReader(Reader):
    """Brings a toy model and a day of another camera, and answers the questions."""

    def __init__(self):
        super().__init__()
        tiny_timm(Path("teacher"))
        source = pictures("usual", seed=0, count=150)
        model = acclimate.train(source, backbone="small-cnn", image_size=16, epochs=6, profile=False)
        acclimate.profile(model, source, "model", teacher="teacher")
        day(Path("monday"), "washed", seed=1)

    def _run(self, words):
        if words[1] == "confirm":
            fill_in(Path(words[2], "confirm.csv"))
        super()._run(words)


@pytest.mark.usefixtures("_empty_folder")
def test_the_guide_to_deploying_shows_what_its_commands_print():
    reader = DeployReader()
    reader.follow((DOCS / DEPLOY_GUIDE).read_text(encoding="utf-8"))
    assert not reader.stale


def test_every_page_that_shows_an_output_is_followed():
    shown = {page.name for page in DOCS.glob("*.md") if "```console" in page.read_text(encoding="utf-8")}
    assert shown == {*GUIDES, BOXES_GUIDE, DEPLOY_GUIDE}


@pytest.mark.parametrize(
    ("shown", "is_current", "rewritten"),
    [
        ("Read 9 images.\nIt is 5.5%\nright.\nDone.\n", True, "Read 1,200 images.\nIt is 70.1% right.\nDone.\n"),
        ("...\nIt is 5% right.\n...\n", True, "...\nIt is 70.1% right.\n...\n"),
        ("...\nIt is 5% correct.\n...\n", False, "...\nIt is 70.1% right.\n...\n"),
        ("Read 9 images.\nDone.\n", False, "Read 1,200 images.\nIt is 70.1% right.\nDone.\n"),
        ("...\nNothing alike\n", False, "Read 1,200 images.\nIt is 70.1% right.\nDone.\n"),
    ],
)
def test_only_the_wording_of_an_output_counts(shown, is_current, rewritten):
    real = "Read 1,200 images.\nIt is 70.1% right.\nDone.\n"
    assert matches(shown, real) == is_current and refreshed(shown, real) == rewritten
