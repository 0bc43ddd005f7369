"""An output folder: checked before the work, holding checkpoints during it, and filled in at the end.

`predict` writes boxes into one without torch, so the code that stores models is imported only where there is a model.
"""

import errno
import re
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from acclimate._data.pixels.versions import LostImageError
from acclimate._deployment_layout import in_service
from acclimate._errors import DivergedError, StoppedError, UsageError
from acclimate._files import StrPath
from acclimate._models.folder_format import BACKBONE_FILES, MODEL_FILE, PROFILE_FILE
from acclimate._models.lineage import new_step
from acclimate._output.guard import refuse_if_in_service, spare_inputs
from acclimate._output.job import Identity, Job
from acclimate._output.layout import (
    EARLIER,
    GIVEN,
    MODEL,
    RUN_FILE,
    files_of_model,
    link_model,
    run_around,
    stored_id,
    taught_by_labels,
)
from acclimate._output.links import remove_stray_links
from acclimate._output.locking import locked
from acclimate._output.upgrade import was_half_published
from acclimate._progress import is_first_process, say
from acclimate._publishing import STAGING, WORK, publish, version_of, whole_place

if TYPE_CHECKING:
    from acclimate._fitting.workbench import Workbench
    from acclimate._models.sites import Memory

# An open page holds the lock whenever it rewrites the report, which on a busy computer takes seconds.
_LONGEST_WAIT = 10
# How many of the models that were set aside a RUN keeps.
KEPT_COPIES = 3


class Output:
    """The folder that a job writes to. Making one checks that the job may, and `working` runs the job.

    Only the files in `names` are ever replaced, so anything else that a user keeps in the folder is safe.

    Args:
        names: The files that the job may write. The last marks the folder as finished.
        force: Replace a finished result, or another job's unfinished work.
        inputs: What the job reads, none of which may be replaced.

    Attributes:
        staging: Where the job writes its files, until they are published together.
        version: That of the files which the job set out to replace. It stops if it finds others there.
        keeps_progress: Whether checkpoints stay after a failure, so that the job can resume.
        to_set_aside: Model folders in this one, such as "model", to keep a copy of, besides any that labels taught.
        memories: For such a folder, all that its RUN knows, if that has labels which would otherwise be lost.
        copies: The name that each of those was given.
        remembered: The keys of the job's identity that come from the model's memory, and not from the user.
    """

    def __init__(self, path: StrPath, names: Sequence[str], force: bool, inputs: Iterable[Any] = ()) -> None:
        self.path = Path(path).expanduser()
        self._names = names
        self._force = force
        self._job = Job(self.path)
        self.checkpoints = self._job.checkpoints
        self.staging = self.path / WORK / STAGING
        self.version = version_of(self.path)
        self.keeps_progress = True
        self.to_set_aside: list[str] = []
        self.memories: dict[str, Memory] = {}
        self.copies: list[str] = []
        self.remembered: Collection[str] = ()
        self._inputs: list[Any] = []
        self.spare(inputs)
        self._refuse_if_taken()

    def spare(self, inputs: Iterable[Any]) -> None:
        """Refuse to go on if one of these inputs would be replaced. Images can be told only once they are opened."""
        inputs = list(inputs)
        replaced = [self.path / name for name in (*self._names, WORK)]
        spare_inputs(replaced, inputs)
        self._inputs += inputs

    def free_name(
        self, stem: str, suffix: str = "", is_spent: Callable[[Path], bool] = lambda _: False, first: int = 1
    ) -> str:
        """A name for one more file: the first of `stem`, `stem-2` and so on that is unused, or spent and no input."""
        for number in count(first):
            name = f"{stem}{suffix}" if number == 1 else f"{stem}-{number}{suffix}"
            path = self.path / name
            with suppress(UsageError):
                spare_inputs([path], self._inputs)
                if name not in self.copies and (not path.exists() or is_spent(path)):
                    break
        return name

    @contextmanager
    def working(self, identity: Identity | None = None) -> Iterator[None]:
        """Lock the folder for a job that writes into `staging`, and publish its files when the block ends.

        Args:
            identity: All that the job's result depends on. With one, an interrupted job resumes.
        """
        if not is_first_process():
            yield
            return
        with explaining_a_full_disk(self.path), locked(self.path, _LONGEST_WAIT):
            self._refuse_if_taken()
            if version_of(self.path) != self.version:
                raise _replaced_meanwhile(self.path)
            self._job.resume_or_start(identity or {}, self.remembered, self._force)
            shutil.rmtree(self.staging, ignore_errors=True)
            with self._progress_kept_where_useful():
                yield
                notices = self._set_models_aside()
                self._remove_stray_links()
                with _explaining_a_held_file(self.path):
                    publish(self.path, [*self._names, *self._backbone_files(), *self._files_of_spent_copies()])
            # The new files are the folder's by now, so a failure to tidy up is none of the job's.
            with suppress(OSError):
                self._job.discard()
        for notice in notices:
            say(notice)

    def _refuse_if_taken(self) -> None:
        """Refuse a file, a result of another kind and, without `force`, a result of this kind."""
        existing = next(path for path in (self.path, *self.path.absolute().parents) if path.exists())
        if not existing.is_dir():
            raise UsageError(f"{existing} is a file, and the output must be a folder.")
        refuse_if_in_service(in_service(self.path.absolute()))
        place = whole_place(self.path)
        for marker, kind in ((MODEL_FILE, "a model"), (RUN_FILE, "a run")):
            if marker not in self._names and (place / marker).exists():
                raise UsageError(f"{self.path} holds {kind}. Choose another output folder.")
        if self._force or was_half_published(place, self.staging, self._names[-1]):
            return
        if taken := [name for name in self._names if (place / name).exists()]:
            raise UsageError(f"{self.path} already exists, with {taken[-1]} in it. Pass --force to overwrite it.")

    @contextmanager
    def _progress_kept_where_useful(self) -> Iterator[None]:
        """Discard a failed job unless it is worth resuming.

        After divergence, or a failure before any training, the next try may have other settings.
        """
        try:
            yield
        except StoppedError as error:
            from acclimate._models import sites, storage

            last_good = self.path / self.free_name("last-good")
            step = new_step("train", error.last_good.fingerprint)
            storage.write_model(error.last_good, last_good, None, sites.Memory(steps=(step,)))
            self._job.discard()
            raise DivergedError(f"{error} The last good model is in {last_good}.") from None
        except (UsageError, OSError) as error:
            # The job starts again without that image, so its checkpoints are of no use.
            is_restarted = isinstance(error, LostImageError) and error.may_skip
            can_resume = self.keeps_progress and self._job.has_checkpoints
            if is_restarted or not can_resume:
                self._job.discard()
            raise

    def _remove_stray_links(self) -> None:
        """Make it safe to publish. A run has done so itself, since it knows more kinds of file."""
        if RUN_FILE not in self._names:
            staged = [file.relative_to(self.staging).as_posix() for file in self.staging.rglob("*") if file.is_file()]
            remove_stray_links(self.path, [*self._names, *staged])

    @property
    def _models(self) -> list[str]:
        """The model folders that the job replaces, relative to this one. A MODEL's own is "."."""
        return [str(Path(name).parent) for name in self._names if Path(name).name == MODEL_FILE]

    def _backbone_files(self) -> Iterator[str]:
        """The backbones of the models that are replaced. Their names are not fixed, and so are not in `names`."""
        for model in self._models:
            for file in (self.path / model).glob(BACKBONE_FILES):
                yield file.relative_to(self.path).as_posix()

    def _set_models_aside(self) -> list[str]:
        """Stage a copy of each model that must outlive the job, and return what to tell the user of them.

        The copies arrive in the same step as the new files.
        """
        notices = []
        for model in self._models:
            if not (self.path / model / MODEL_FILE).is_file():
                continue
            has_labels = model in self.memories or taught_by_labels(self.path, model, self.staging)
            if has_labels or model in self.to_set_aside:
                copy = self._stage_copy(model)
                kept = "had labels. It is kept, with them," if has_labels else "is kept"
                which = f"the last run in {self.path} started from" if model == GIVEN else f"was in {self.path / model}"
                notices.append(f"The model that {which} {kept} in {self.path / copy}.")
        return notices

    def _stage_copy(self, model: str) -> str:
        """Stage a model under the next name for an earlier one, and return that name."""
        from acclimate._models.storage import replace_memory

        newest = max(_earlier_copies(self.path), default=0)
        copy = self.free_name(EARLIER, first=newest + 1)
        self.copies.append(copy)
        link_model(self.path / model, self.staging / copy)
        if model in self.memories:
            replace_memory(self.staging / copy, self.memories[model])
        return copy

    def _files_of_spent_copies(self) -> Iterator[str]:
        """The files of a RUN's oldest copies, which make room for the new ones."""
        if not (self.copies and (self.staging / MODEL / MODEL_FILE).is_file()):
            return
        copies = _earlier_copies(self.path)
        newest_first = [copies[number] for number in sorted(copies, reverse=True)]
        room = max(0, KEPT_COPIES - len(self.copies))
        for copy in newest_first[room:]:
            if self._may_delete(copy):
                yield from (f"{copy.name}/{name}" for name in files_of_model(copy))

    def _may_delete(self, copy: Path) -> bool:
        """A copy stays if it is a link or an input, cannot be read, or has a label that the new model lacks."""
        from acclimate._models.storage import read_classes_and_memory

        if copy.is_symlink():
            return False
        try:
            spare_inputs([copy], self._inputs)
            _, old_memory = read_classes_and_memory(copy)
            _, new_memory = read_classes_and_memory(self.staging / MODEL)
        except UsageError:
            return False
        return old_memory.labels.keys() <= new_memory.labels.keys()


@contextmanager
def editing_model(folder: Path, model_id: str) -> Iterator[None]:
    """Lock a stored model, and any RUN around it, to write its profile in place. It must still be `model_id`."""
    refuse_if_in_service(folder.absolute())
    run = run_around(folder.absolute())
    with locked(run, _LONGEST_WAIT) if run else nullcontext(), locked(folder, _LONGEST_WAIT):
        if stored_id(folder) != model_id:
            raise _replaced_meanwhile(folder)
        remove_stray_links(folder, [PROFILE_FILE])
        yield


def _replaced_meanwhile(folder: Path) -> UsageError:
    return UsageError(f"Another command has just written to {folder}, so it was left as it is. Try again.")


def _earlier_copies(folder: Path) -> dict[int, Path]:
    """The models that were set aside in a folder, by their numbers, which rise with each copy."""
    copies = {}
    for path in folder.glob(f"{EARLIER}*"):
        if name := re.fullmatch(rf"{EARLIER}(?:-([0-9]+))?", path.name):
            copies[int(name[1] or 1)] = path
    return copies


@contextmanager
def explaining_a_full_disk(folder: Path) -> Iterator[None]:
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
    """Say what to do about a file that cannot be replaced, as on Windows while another program has it open."""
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
def resumable(output: Output | None, workbench: "Workbench", identity: Identity) -> Iterator[None]:
    """Run a job with its checkpoints in the output folder. With no folder, nothing is kept."""
    workbench.checkpoints = output.checkpoints if output else None
    with output.working(identity) if output else nullcontext():
        yield
