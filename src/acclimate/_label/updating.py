"""Adapting a RUN again with its answers, in the background."""

import filecmp
import shutil
import threading
import traceback
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from acclimate._data.answers import ANSWERS_FILE
from acclimate._data.images import Images
from acclimate._errors import DivergedError, UsageError
from acclimate._models.storage import WEIGHTS_FILE
from acclimate._progress import watched_by
from acclimate._workflows.adapt import adapt
from acclimate._workflows.model import load
from acclimate._workflows.output import BEST_GUESS, UNADAPTED, free_name

_EARLIER = "earlier-model"


@dataclass(frozen=True)
class Status:
    """`earlier` is the folder that now holds the model from before the update."""

    is_running: bool = False
    step: str = ""
    done: int = 0
    total: int = 0
    error: str = ""
    earlier: str = ""


class Updater:
    def __init__(self, folder: Path, images: Images, module: nn.Module | None, device: str) -> None:
        self._folder, self._images, self._module, self._device = folder, images, module, device
        self.status = Status()

    def start(self, arguments: dict[str, Any]) -> None:
        if not self.status.is_running:
            self.status = Status(True, "Loading the networks")
            threading.Thread(target=self._run, args=[arguments], daemon=True).start()

    def _run(self, arguments: dict[str, Any]) -> None:
        def watch(step: str, done: int, total: int) -> None:
            self.status = replace(self.status, step=step, done=done, total=total)

        try:
            with watched_by(watch):
                self.status = Status(earlier=update(self._folder, self._images, arguments, self._module, self._device))
        except Exception as error:
            # The page must hear of any failure, or it would wait for ever.
            if not isinstance(error, UsageError | DivergedError | OSError):
                traceback.print_exc()
            self.status = Status(error=str(error) or type(error).__name__)


def update(folder: Path, images: Images, arguments: dict[str, Any], module: nn.Module | None, device: str) -> str:
    """Start again from the user's own model, so that mistakes do not pile up. Returns where the earlier one went."""
    is_adapted = (folder / UNADAPTED).is_dir()
    own = load(folder / (UNADAPTED if is_adapted else "model"), module=module)
    source = arguments["source"]
    if arguments["method"] == "auto" and source and not Path(source).exists():
        # The profile that was made of it is in the model.
        arguments = arguments | {"source": None}
    latest = folder / ("model" if is_adapted else BEST_GUESS)
    earlier = _set_aside(latest, folder) if latest.is_dir() else ""
    # The run writes this model back as it is, so here its files are not inputs to be spared.
    start = own._at(None)
    adapt(start, images, folder, labelled=folder / ANSWERS_FILE, device=device, force=True, **arguments)
    return earlier


def _set_aside(model: Path, folder: Path) -> str:
    def is_copy(other: Path) -> bool:
        return (other / WEIGHTS_FILE).is_file() and filecmp.cmp(other / WEIGHTS_FILE, model / WEIGHTS_FILE, False)

    name = free_name(folder, _EARLIER, is_spent=is_copy)
    shutil.copytree(model, folder / name, dirs_exist_ok=True)
    return name
