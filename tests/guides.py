"""Follow the guides as an owner would: in order, in one folder, answering the questions that each run asks.

- In a `console` block, each `$` line is run, and the lines below it must have the wording of its output. Numbers,
  IDs and line breaks may differ, and a line of `...` stands for any text.
- A command that exits with another status than 0 must be followed by `$ echo $?`, which shows that status.
- A `python` block is run, and a `text` block right after it shows what it prints. If its first line is a comment with
  a file name, such as `# infomax.py`, it is saved under that name instead.
- Other blocks, such as `sh`, are not run.
"""

import csv
import io
import re
import shlex
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from unittest.mock import patch

from acclimate._cli import main

DOCS = Path(__file__).parents[1] / "docs"
GUIDES = ["first-adaptation.md", "deploy.md", "sites.md", "find.md", "boxes.md", "own-model.md", "research.md"]
ANSWERS = {"confirm.csv": 12, "label-next.csv": 48}

BLOCK = re.compile(r"^```(console|python)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
NUMBER = r"\b[0-9a-f]{12,}\b|[-+−]?\d+(?:[.,]\d+)*"
TOKEN = re.compile(rf"(?P<gap>^\.\.\.\n)|(?P<number>{NUMBER})|(?P<space>\s)|.", re.MULTILINE)
PROGRESS = re.compile(r"^.*: \d+/\d+, \S+ remaining\n", re.MULTILINE)


def with_real_numbers(shown, real):
    """The output that a guide shows, with the numbers of the real one. None if their wording differs."""
    patterns = {"gap": ".*?", "number": f"({NUMBER})", "space": r"\s*"}
    parts = [patterns.get(token.lastgroup) or re.escape(token[0]) for token in TOKEN.finditer(shown)]
    found = re.fullmatch(re.sub(r"(\\s\*)+", r"\\s*", "".join(parts)), real, re.DOTALL)
    if not found:
        return None
    numbers = iter(found.groups())
    return TOKEN.sub(lambda token: next(numbers) if token["number"] else token[0], shown)


def printed_by(action):
    """Standard output and standard error together, as a terminal shows them."""
    stream = io.TextIOWrapper(io.BytesIO(), encoding="utf-8", newline="\n", write_through=True)
    with redirect_stdout(stream), redirect_stderr(stream):
        action()
    return PROGRESS.sub("", stream.buffer.getvalue().decode()).replace("\\", "/")


class Reader:
    """Follows guides. `follow` gives one's text with the real numbers, and `stale` lists outputs of another wording.

    Args:
        truth: Each image's class, by its file's name, or for a box by that with its first corner.
    """

    def __init__(self, truth):
        self.truth = truth
        self.names = {"__name__": "__main__"}
        self.status = 0
        self.stale = []
        self.outputs = {}

    def follow(self, text):
        return BLOCK.sub(self._block, text)

    def _block(self, block):
        kind, body, shown = block.groups()
        if kind == "console":
            followed = COMMAND.sub(self._command, body)
            self._expect_status(0)
            return block[0].replace(body, followed)
        if name := re.match(r"# (\w+\.py)\n", body):
            Path(name[1]).write_text(body, encoding="utf-8")
            return block[0]
        self.outputs[body] = printed_by(lambda: exec(body, self.names))
        output = self._compared(body, shown or "...\n")
        return block[0].replace(f"text\n{shown}", f"text\n{output}")

    def _command(self, found):
        line, shown = found.groups()
        if line == "echo $?":
            self._expect_status(int(shown))
            return found[0]
        self._expect_status(0)
        self.outputs[line] = printed_by(lambda: self._run(shlex.split(line)))
        return f"$ {line}\n{self._compared(line, shown)}"

    def _expect_status(self, status):
        if self.status != status:
            line, output = [*self.outputs.items()][-1]
            self.stale.append(f"{line}\n--- ended with status {self.status}, and not {status}:\n{output}")
        self.status = 0

    def _run(self, words):
        match words:
            case ["head", "-n", count, name]:
                print(*Path(name).read_text(encoding="utf-8").splitlines()[: int(count)], sep="\n")
                return
            case ["acclimate", "confirm", run]:
                self._fill_in(Path(run, "confirm.csv"))
            case ["acclimate", *_, "--labelled", table]:
                self._fill_in(Path(table))
        assert words[0] == "acclimate", f"Put `{shlex.join(words)}` in an `sh` block, since it cannot be run here."
        try:
            with patch.object(sys, "argv", words):
                main()
        except SystemExit as stopped:
            self.status = stopped.code or 0

    def _fill_in(self, table):
        if not table.exists():
            return
        rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
        for row in rows[: ANSWERS[table.name]]:
            name = Path(row["path"]).name
            row["label"] = self.truth[(name, int(row["x1"]), int(row["y1"])) if "x1" in row else name]
        if rows:
            with table.open("w", encoding="utf-8", newline="") as file:
                csv.writer(file).writerows([rows[0].keys(), *(row.values() for row in rows)])

    def _compared(self, code, shown):
        real = self.outputs[code]
        current = with_real_numbers(shown, real)
        if current is None:
            self.stale.append(f"{code}\n--- the guide shows:\n{shown}--- it printed:\n{real}")
        return current or shown
