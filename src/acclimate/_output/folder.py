"""An output folder: checked before the work, holding checkpoints during it, and filled in at the end."""

import errno
import json
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import Any

from acclimate._data.pixels.versions import LostImageError
from acclimate._errors import DivergedError, UsageError
from acclimate._files import StrPath, write_json
from acclimate._fitting.fit import StoppedError
from acclimate._fitting.workbench import Workbench
from acclimate._models.backbone_files import BACKBONE_FILES
from acclimate._models.lineage import new_step
from acclimate._models.sites import Memory
from acclimate._models.storage import (
    FORMAT_VERSION,
    MODEL_FILE,
    check_format,
    read_classes_and_memory,
    replace_memory,
    write_model,
)
from acclimate._output.guard import spare_inputs
from acclimate._output.layout import EARLIER, GIVEN, MODEL, RUN_FILE, files_of_model, link_model, taught_by_labels
from acclimate._output.locking import CHECKPOINTS, JOB_FILE, locked
from acclimate._progress import is_first_process, say
from acclimate._publishing import STAGING, WORK, publish, version_of, whole_place

# An open page holds the lock whenever it rewrites the report, which on a busy computer takes seconds.
_LONGEST_WAIT = 10
KEPT_COPIES = 3
# No checkpoint depends on these. So a run whose images were too few for its rate can go on with another.
_UNCOMPARED = {"keep_source", "false_alarms"}


class Output:
    """Only the files in `names` are ever replaced, so anything else that a user keeps in the folder is safe.

    Attributes:
        version: That of the files which the job set out to replace. It stops if it finds others there.
        keeps_progress: Whether checkpoints stay after a failure, so that the job can resume.
        to_set_aside: Model folders in this one, such as "model", to keep a copy of, besides any that labels taught.
        memories: For such a folder, all that its RUN knows, if that has labels which would otherwise be lost.
        copies: The name that each of those was given.
        remembered: Parts of the job's identity that the user did not give, and an earlier release may have left out.
    """

    def __init__(self, path: StrPath, names: Sequence[str], force: bool, inputs: Iterable[Any] = ()) -> None:
        self.path, self._names, self._force = Path(path).expanduser(), names, force
        self._work = self.path / WORK
        self.checkpoints, self.staging = self._work / CHECKPOINTS, self._work / STAGING
        self.version = version_of(self.path)
        self.keeps_progress = True
        self.to_set_aside: list[str] = []
        self.memories: dict[str, Memory] = {}
        self.copies: list[str] = []
        self.remembered: Collection[str] = ()
        self._inputs: list[Any] = []
        self.spare(inputs)
        self._check()

    def spare(self, inputs: Iterable[Any]) -> None:
        """Refuse to go on if one of these would be replaced. Images can be told only once they are opened."""
        inputs = list(inputs)
        spare_inputs([*(self.path / name for name in self._names), self._work], inputs)
        self._inputs += inputs

    def free_name(
        self, stem: str, suffix: str = "", is_spent: Callable[[Path], bool] = lambda _: False, first: int = 1
    ) -> str:
        """The first of `stem`, `stem-2` and so on that is unused, or is spent and not an input."""
        for number in count(first):
            name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
            with suppress(UsageError):
                spare_inputs([path := self.path / name], self._inputs)
                if name not in self.copies and (not path.exists() or is_spent(path)):
                    break
        return name

    def _check(self) -> None:
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise UsageError(f"{existing} is a file, and the output must be a folder.")
        place = whole_place(self.path)
        for marker, kind in ((MODEL_FILE, "a model"), (RUN_FILE, "a run")):
            if marker not in self._names and (place / marker).exists():
                raise UsageError(f"{self.path} holds {kind}. Choose another output folder.")
        # An earlier release that crashed while it moved the files in left some of them, but never the last.
        was_publishing = (self.staging / self._names[-1]).exists() and not (place / self._names[-1]).exists()
        taken = [name for name in self._names if (place / name).exists()]
        if taken and not (self._force or was_publishing):
            raise UsageError(f"{self.path} already exists, with {taken[-1]} in it. Pass --force to overwrite it.")

    @contextmanager
    def working(self, identity: dict[str, Any] | None = None) -> Iterator[None]:
        """Run a job whose results are written into `staging`. `identity` is all that its result depends on."""
        if not is_first_process():
            yield
            return
        with _explaining_a_full_disk(self.path), locked(self.path, _LONGEST_WAIT):
            self._check()
            if version_of(self.path) != self.version:
                raise UsageError(
                    f"Another command has just written to {self.path}, so it was left as it is. Try again."
                )
            self._resume_or_start(json.loads(json.dumps(identity or {})))
            shutil.rmtree(self.staging, ignore_errors=True)
            with self._progress_kept_where_useful():
                yield
                notices = list(self._set_aside())
                with _explaining_a_held_file(self.path):
                    publish(self.path, [*self._names, *self._backbones(), *self._spent_copies()])
            # The new files are the folder's by now, so a failure to tidy up is none of the job's.
            with suppress(OSError):
                self._discard_progress()
        for notice in notices:
            say(notice)

    @contextmanager
    def _progress_kept_where_useful(self) -> Iterator[None]:
        """After divergence, or a failure before any training, the next try may have other settings."""
        try:
            yield
        except StoppedError as error:
            last_good = self.path / self.free_name("last-good")
            write_model(
                error.last_good, last_good, None, Memory(steps=(new_step("train", error.last_good.fingerprint),))
            )
            self._discard_progress()
            raise DivergedError(f"{error} The last good model is in {last_good}.") from None
        except (UsageError, OSError) as error:
            # The job starts again without that image, so its checkpoints are of no use.
            is_restarted = isinstance(error, LostImageError) and error.may_skip
            if is_restarted or not (self.keeps_progress and any(self.checkpoints.glob("*.pt"))):
                self._discard_progress()
            raise

    @property
    def _models(self) -> list[str]:
        return [str(Path(name).parent) for name in self._names if Path(name).name == MODEL_FILE]

    def _backbones(self) -> list[str]:
        """Those of the models that are replaced."""
        files = (file for model in self._models for file in (self.path / model).glob(BACKBONE_FILES))
        return [file.relative_to(self.path).as_posix() for file in files]

    def _spent_copies(self) -> Iterator[str]:
        """The files of a RUN's oldest copies. One stays if it is an input, or has a label that the new model lacks."""
        if not (self.copies and (self.staging / MODEL / MODEL_FILE).is_file()):
            return
        copies = _earlier_copies(self.path)
        newest_first = sorted(copies, reverse=True)
        for copy in (copies[number] for number in newest_first[max(0, KEPT_COPIES - len(self.copies)) :]):
            with suppress(UsageError):
                spare_inputs([copy], self._inputs)
                old, new = (read_classes_and_memory(model)[1].labels for model in (copy, self.staging / MODEL))
                if old.keys() <= new.keys():
                    yield from (f"{copy.name}/{name}" for name in files_of_model(copy))

    def _set_aside(self) -> Iterator[str]:
        """The copies arrive in the same step as the new files."""
        for model in self._models:
            is_taught = model in self.memories or taught_by_labels(self.path, model, self.staging)
            if (is_taught or model in self.to_set_aside) and (self.path / model / MODEL_FILE).is_file():
                newest = max(_earlier_copies(self.path), default=0)
                self.copies.append(copy := self.free_name(EARLIER, first=newest + 1))
                link_model(self.path / model, self.staging / copy)
                if model in self.memories:
                    replace_memory(self.staging / copy, self.memories[model])
                kept = "had labels. It is kept, with them," if is_taught else "is kept"
                which = f"the last run in {self.path} started from" if model == GIVEN else f"was in {self.path / model}"
                yield f"The model that {which} {kept} in {self.path / copy}."

    def _resume_or_start(self, identity: dict[str, Any]) -> None:
        record = self._work / JOB_FILE
        if record.exists() and (was := self._recorded_identity(record)) is not None:
            changes = [
                f"\n  {key}: was {was.get(key)}, is now {identity.get(key)}"
                for key in identity | was
                if key not in _UNCOMPARED
                # An earlier release did not record the settings that came after it, which are off by default.
                if was.get(key) != identity.get(key) and (key in was or (identity[key] and key not in self.remembered))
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
        # A job with no identity has no checkpoints, and so leaves nothing to resume.
        if identity:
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
        (self._work / JOB_FILE).unlink(missing_ok=True)
        if self.checkpoints.exists():
            shutil.rmtree(self.checkpoints)


def _earlier_copies(folder: Path) -> dict[int, Path]:
    """By their numbers, which rise with each copy."""
    names = (re.fullmatch(rf"{EARLIER}(?:-([0-9]+))?", path.name) for path in folder.glob(f"{EARLIER}*"))
    return {int(name[1] or 1): folder / name[0] for name in names if name}


@contextmanager
def _explaining_a_full_disk(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        full = OSError(f"{error.strerror}, so {folder} was left as it was. Free some space, and try again.")
        full.errno = error.errno
        raise full from None


@contextmanager
def _explaining_a_held_file(folder: Path) -> Iterator[None]:
    """Windows does not replace a file that another program has open."""
    try:
        yield
    except PermissionError as error:
        held = PermissionError(
            f"Cannot replace {error.filename}: {error.strerror}. So {folder} was left as it was. If another program "
            "has that file open, close it, and try again."
        )
        held.errno = error.errno
        raise held from None


@contextmanager
def resumable(output: Output | None, workbench: Workbench, identity: dict[str, Any]) -> Iterator[None]:
    """Run a job with its checkpoints in the output folder. With no folder, nothing is kept."""
    workbench.checkpoints = output.checkpoints if output else None
    with output.working(identity) if output else nullcontext():
        yield
