"""Settings of the whole process. The command makes its own for good; the library puts back whatever it changes."""

import atexit
import ctypes
import gc
import logging
import math
import os
import platform
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_CGROUP = Path("/sys/fs/cgroup")
# A container's CPU time and the period that it is for, in cgroups of version 2 and of version 1.
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def process_count() -> int:
    """How many `torchrun` has started. RANK and WORLD_SIZE alone prove nothing: clusters leave them about."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def share_cores() -> None:
    """torch takes no notice of a CPU quota, and `torchrun` gives each process one thread. Call before torch loads."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    allowed = min(cores, _cpu_quota() or cores)
    if process_count() > 1 and os.environ.get("OMP_NUM_THREADS") == "1":
        os.environ["OMP_NUM_THREADS"] = str(max(1, allowed // int(os.environ["LOCAL_WORLD_SIZE"])))
    elif allowed < cores:
        os.environ.setdefault("OMP_NUM_THREADS", str(allowed))


def _cpu_quota() -> int | None:
    """In cores. joblib reads it too, but loads NumPy, which starts its threads at once."""
    for files in _QUOTA_FILES:
        # With no quota, the time is "max" or -1.
        with suppress(OSError, ValueError):
            time, period = (int(word) for file in files for word in (_CGROUP / file).read_text().split())
            if time > 0:
                return math.ceil(time / period)
    return None


def stop_in_order_when_killed() -> None:
    """SIGTERM would end the process at once, and leave its scratch files. Now it does what Ctrl-C does."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so every layer's output would be paged in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def collect_garbage_seldom() -> None:
    """Importing torch makes a million objects that all stay, and Python would search them again and again."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def logging_at(level: int, name: str) -> Iterator[None]:
    logger = logging.getLogger(name)
    was = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(was)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers import logging as theirs

    # Their switch for progress bars would turn off the hub's too, so the bars are intercepted instead.
    was = theirs.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **options | {"disable": True}))
    try:
        with logging_at(logging.ERROR, theirs.get_logger().name):
            yield
    finally:
        theirs.set_tqdm_hook(was)
