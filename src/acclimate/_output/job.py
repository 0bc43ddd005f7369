"""The record of an unfinished job, which decides whether the next job in that folder resumes from its checkpoints.

A job's *identity* is all that its result depends on: its settings, and the fingerprints of its model and its images.
"""

import json
import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from acclimate._errors import UsageError
from acclimate._files import write_json
from acclimate._models.folder_format import FORMAT_VERSION, check_format
from acclimate._output.locking import CHECKPOINTS, JOB_FILE
from acclimate._output.upgrade import upgraded_identity
from acclimate._progress import say
from acclimate._publishing import WORK

# No checkpoint depends on these. So a run whose images were too few for its rate can go on with another.
_UNCOMPARED = {"keep_source", "false_alarms"}

Identity = dict[str, Any]


class Job:
    """The record and the checkpoints of the job in an output folder. The caller holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._record = folder / WORK / JOB_FILE
        self.checkpoints = folder / WORK / CHECKPOINTS

    @property
    def has_checkpoints(self) -> bool:
        return any(self.checkpoints.glob("*.pt"))

    def resume_or_start(self, identity: Identity, remembered: Collection[str], force: bool) -> None:
        """Keep the checkpoints if they are of a job with this identity, and otherwise start afresh.

        Args:
            remembered: The keys of `identity` that come from the model's memory, and not from the user.
            force: Discard another job's work, or a damaged record, instead of raising UsageError.
        """
        # It is compared as it would be read back, with lists for tuples.
        identity = json.loads(json.dumps(identity))
        from_memory = {key: identity[key] for key in remembered if key in identity}
        recorded = self._recorded_identity(from_memory, force)
        if recorded is not None:
            changed = _changed_keys(recorded, identity)
            if not changed:
                say(f"Resuming the unfinished work in {self._folder}.")
                return
            if not force:
                changes = "".join(f"\n  {key}: was {recorded.get(key)}, is now {identity.get(key)}" for key in changed)
                raise UsageError(
                    f"{self._folder} holds unfinished work, but these have changed:{changes}\n"
                    "Restore them to resume it, or pass --force to start again."
                )
        self.discard()
        # A job with no identity has no checkpoints, and so leaves nothing to resume.
        if identity:
            write_json(self._record, {"format_version": FORMAT_VERSION, "identity": identity})

    def discard(self) -> None:
        """Delete the record and the checkpoints."""
        self._record.unlink(missing_ok=True)
        if self.checkpoints.exists():
            shutil.rmtree(self.checkpoints)

    def _recorded_identity(self, from_memory: Identity, force: bool) -> Identity | None:
        """Read the record. None if there is none, or if it is damaged and `force` lets the work start again."""
        if not self._record.exists():
            return None
        try:
            saved = json.loads(self._record.read_bytes())
            format_version = saved["format_version"]
            recorded = dict(saved["identity"])
        except (ValueError, KeyError, TypeError):
            if force:
                return None
            raise UsageError(
                f"{self._record} is damaged, so the work cannot resume. Pass --force to start again."
            ) from None
        check_format(format_version, self._folder)
        return upgraded_identity(format_version, recorded, from_memory)


def _changed_keys(recorded: Identity, identity: Identity) -> list[str]:
    """Where two identities differ. A setting that the record does not name was off."""
    changed = []
    for key in identity | recorded:
        is_still_off = key not in recorded and not identity[key]
        if key not in _UNCOMPARED and not is_still_off and recorded.get(key) != identity.get(key):
            changed.append(key)
    return changed
