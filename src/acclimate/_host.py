"""Settings of the whole process. The command makes its own for good; the library puts back whatever it changes."""

import atexit
import ctypes
import gc
import logging
import math
import os
import platform
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# The numbers of two of glibc's `mallopt` parameters.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_CGROUP = Path("/sys/fs/cgroup")
# A container's CPU time and the period that it is for, in cgroups of version 2 and of version 1.
_QUOTA_FILES = ("cpu.max",), ("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")


def process_count() -> int:
    """How many processes `torchrun` has started. RANK and WORLD_SIZE alone prove nothing: clusters leave them set."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def share_cores() -> None:
    """Give this process as many threads as its share of the cores. Call it before torch loads.

    torch takes no notice of a CPU quota, and `torchrun` gives each process one thread.
    """
    cores = _core_count()
    allowed = min(cores, _cpu_quota() or cores)
    if process_count() > 1 and os.environ.get("OMP_NUM_THREADS") == "1":
        os.environ["OMP_NUM_THREADS"] = str(max(1, allowed // int(os.environ["LOCAL_WORLD_SIZE"])))
    elif allowed < cores:
        os.environ.setdefault("OMP_NUM_THREADS", str(allowed))


def thread_count() -> int:
    """How many threads to compute with: as many as torch has or, where nothing has loaded it, would have."""
    if torch := sys.modules.get("torch"):
        return torch.get_num_threads()
    asked = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(asked)) if asked.isdecimal() else _core_count()


def _core_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _cpu_quota() -> int | None:
    """The container's CPU quota in cores. joblib reads it too, but loads NumPy, which starts its threads at once."""
    for files in _QUOTA_FILES:
        # With no quota, the time is "max" or -1.
        with suppress(OSError, ValueError):
            text = " ".join((_CGROUP / file).read_text() for file in files)
            quota, period = map(int, text.split())
            if quota > 0:
                return math.ceil(quota / period)
    return None


def stop_in_order_when_killed() -> None:
    """Make SIGTERM do what Ctrl-C does. It would end the process at once, and leave its scratch files."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def wait_until_stopped() -> None:
    """Return on Ctrl-C or SIGTERM. Only the main thread hears of those, so any other waits until that one ends."""
    if threading.current_thread() is not threading.main_thread():
        threading.main_thread().join()
        return
    earlier = {number: signal.signal(number, signal.default_int_handler) for number in (signal.SIGINT, signal.SIGTERM)}
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(1)
    for number, handler in earlier.items():
        signal.signal(number, handler)


def keep_freed_memory() -> None:
    """Make glibc keep large blocks. It hands them back to the kernel, so each layer's output is paged in anew."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**28)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**30)


def collect_garbage_seldom() -> None:
    """Run the garbage collector less often. It would search torch's million lasting objects again and again."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


@contextmanager
def logging_at(level: int, name: str) -> Iterator[None]:
    """Set a logger's level for the length of the block."""
    logger = logging.getLogger(name)
    was = logger.level
    logger.setLevel(level)
    try:
        yield
    finally:
        logger.setLevel(was)


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' warnings and progress bars for the length of the block."""
    from transformers import logging as theirs

    # Their switch for progress bars would turn off the hub's too, so the bars are intercepted instead.
    was = theirs.set_tqdm_hook(lambda make, arguments, options: make(*arguments, **options | {"disable": True}))
    try:
        with logging_at(logging.ERROR, theirs.get_logger().name):
            yield
    finally:
        theirs.set_tqdm_hook(was)
