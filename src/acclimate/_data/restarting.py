"""Going on without an image that changes or goes after the check."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from acclimate._data.pixels.versions import FileVersions, LostImageError, shared_versions
from acclimate._host import process_count
from acclimate._progress import say

_MOST_RESTARTS = 3
# After a restart the files are held in memory, up to this size, so that a busy camera cannot force one after another.
_HELD_BYTES = 2**30
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


def restarting_without_lost_images(job: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Decorate a command so that, with `skip_bad`, it starts again when an image changes or goes.

    It cannot just go on, since every step knows an image by its place in the set.

    The new check leaves out all the files that have changed by then, and the cache has what was computed for the rest.
    """

    @functools.wraps(job)
    def restarting(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        versions = FileVersions()
        token = shared_versions.set(versions)
        # Several processes could not agree on when to start again.
        restarts = _MOST_RESTARTS if process_count() == 1 else 0
        try:
            for restart in range(restarts):
                try:
                    return job(*arguments, **options)
                except LostImageError as error:
                    if not error.may_skip:
                        raise
                    say(f"Checking the images again, since {error.name} can no longer be read: {error.reason}.")
                if restart == 0:
                    versions.room = _HELD_BYTES
            return job(*arguments, **options)
        finally:
            shared_versions.reset(token)

    return restarting
