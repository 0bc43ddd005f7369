"""An output folder: checked before the work, holding checkpoints during it, and filled in at the end."""

import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from acclimate._errors import DivergedError, UsageError
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import StoppedError
from acclimate._fitting.workbench import Workbench
from acclimate._models.profile import PROFILE_FILE
from acclimate._models.storage import FORMAT_VERSION, MODEL_FILE, WEIGHTS_FILE, check_format, write_model
from acclimate._progress import is_first_process, say
from acclimate._workflows.guard import spare_inputs

RUN_FILE, RESULT_FILE, BEST_GUESS, UNADAPTED = "run.json", "result.npz", "best-guess", "unadapted-model"
# The last name of each marks the folder as finished, and is written last.
MODEL_FILES = (PROFILE_FILE, WEIGHTS_FILE, MODEL_FILE)
RUN_FILES = (
    *(f"{folder}/{name}" for folder in (UNADAPTED, BEST_GUESS, "model") for name in MODEL_FILES),
    "predictions.csv",
    "report.html",
    "transferability.csv",
    RESULT_FILE,
    RUN_FILE,
)


class Output:
    """Only the files in `names` are ever replaced, so anything else that a user keeps in the folder is safe."""

    def __init__(self, path: StrPath, names: Sequence[str], force: bool, inputs: Iterable[Any] = ()) -> None:
        self.path, self._names, self._force = Path(path).expanduser(), names, force
        self._work = self.path / ".unfinished"
        self.checkpoints, self.staging = self._work / "checkpoints", self._work / "staging"
        self._inputs: list[Any] = []
        self.spare(inputs)
        self._check()

    def spare(self, inputs: Iterable[Any]) -> None:
        """Refuse to go on if one of these would be replaced. Images can be told only once they are opened."""
        inputs = list(inputs)
        spare_inputs([*(self.path / name for name in self._names), self._work], inputs)
        self._inputs += inputs

    def free_name(self, stem: str, suffix: str = "", is_spent: Callable[[Path], bool] = lambda _: False) -> str:
        return free_name(self.path, stem, suffix, is_spent, self._inputs)

    def _check(self) -> None:
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise UsageError(f"{existing} is a file, and the output must be a folder.")
        for marker, kind in ((MODEL_FILE, "a model"), (RUN_FILE, "a run")):
            if marker not in self._names and (self.path / marker).exists():
                raise UsageError(f"{self.path} holds {kind}. Choose another output folder.")
        # A crash while the files were being moved in leaves some of them, but never the last.
        was_publishing = (self.staging / self._names[-1]).exists() and not (self.path / self._names[-1]).exists()
        taken = [name for name in self._names if (self.path / name).exists()]
        if taken and not (self._force or was_publishing):
            raise UsageError(f"{self.path} already exists, with {taken[-1]} in it. Pass --force to overwrite it.")

    @contextmanager
    def working(self, identity: dict[str, Any] | None = None) -> Iterator[None]:
        """Run a job whose results are written into `staging`. `identity` is all that its result depends on."""
        if not is_first_process():
            yield
            return
        self._work.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self._work / "lock").acquire(timeout=0)
        except Timeout:
            raise UsageError(f"Another process is writing to {self.path}. Wait, or choose another folder.") from None
        try:
            with lock:
                self._check()
                self._resume_or_start(json.loads(json.dumps(identity or {})))
                with self._progress_kept_where_useful():
                    yield
                self._publish()
                self._discard_progress()
        finally:
            if not (self._work / "job.json").exists():
                shutil.rmtree(self._work, ignore_errors=True)

    @contextmanager
    def _progress_kept_where_useful(self) -> Iterator[None]:
        """After divergence, or bad input found before any training, the next try will have other settings."""
        try:
            yield
        except StoppedError as error:
            last_good = self.path / self.free_name("last-good")
            write_model(error.last_good, last_good)
            self._discard_progress()
            raise DivergedError(f"{error} The last good model is in {last_good}.") from None
        except UsageError:
            if not self.checkpoints.exists():
                self._discard_progress()
            raise

    def _resume_or_start(self, identity: dict[str, Any]) -> None:
        record = self._work / "job.json"
        if record.exists() and (was := self._recorded_identity(record)) is not None:
            changes = [
                f"\n  {key}: was {was.get(key)}, is now {identity.get(key)}"
                for key in was | identity
                # An earlier release did not record the settings that came after it, which are off by default.
                if was.get(key) != identity.get(key) and (key in was or identity[key])
            ]
            if not changes:
                say(f"Resuming the unfinished work in {self.path}.")
                return
            if not self._force:
                raise UsageError(
                    f"{self.path} holds unfinished work, but these have changed:{''.join(changes)}\n"
                    "Restore them to resume it, or pass --force to start again."
                )
        self._discard_progress()
        write_json(record, {"format_version": FORMAT_VERSION, "identity": identity})

    def _recorded_identity(self, record: Path) -> dict[str, Any] | None:
        """None if the record is damaged, and the work may start again."""
        try:
            saved = json.loads(record.read_bytes())
            version, was = saved["format_version"], dict(saved["identity"])
        except (ValueError, KeyError, TypeError):
            if self._force:
                return None
            raise UsageError(f"{record} is damaged, so the work cannot resume. Pass --force to start again.") from None
        check_format(version, self.path)
        return was

    def _discard_progress(self) -> None:
        (self._work / "job.json").unlink(missing_ok=True)
        for folder in (self.checkpoints, self.staging):
            if folder.exists():
                shutil.rmtree(folder)

    def _publish(self) -> None:
        staged = [file.relative_to(self.staging) for file in self.staging.rglob("[!.]*") if file.is_file()]
        for name in reversed(self._names):
            (self.path / name).unlink(missing_ok=True)
            if (self.path / name).parent != self.path:
                with suppress(OSError):
                    (self.path / name).parent.rmdir()
        for file in sorted(staged, key=lambda file: (str(file) == self._names[-1], file.name == MODEL_FILE)):
            (self.path / file).parent.mkdir(exist_ok=True)
            (self.staging / file).replace(self.path / file)


def free_name(
    folder: Path,
    stem: str,
    suffix: str = "",
    is_spent: Callable[[Path], bool] = lambda _: False,
    inputs: Sequence[Any] = (),
) -> str:
    """The first of `stem`, `stem-2` and so on that is unused, or is spent and not an input."""
    for number in count(1):
        path = folder / (f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}")
        with suppress(UsageError):
            spare_inputs([path], inputs)
            if not path.exists() or is_spent(path):
                break
    return path.name


@contextmanager
def resumable(output: Output | None, bench: Workbench, identity: dict[str, Any]) -> Iterator[None]:
    """Run a job with its checkpoints in the output folder. With no folder, nothing is kept."""
    bench.checkpoints = output.checkpoints if output else None
    with output.working(identity) if output else nullcontext():
        yield
