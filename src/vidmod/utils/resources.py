"""The cores and memory that this process may use, given its container and its core budget."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/")
WORKER_BYTES = 1_250_000_000  # the approximate size of a process with the default model

_core_budget: int | None = None


def set_core_budget(core_count: int) -> None:
    """Limit `cores()`, and so every decoder, encoder and network of this process."""
    global _core_budget
    _core_budget = core_count


def get_core_count() -> int:
    """Return the number of cores allowed by the CPU affinity, cgroup quotas and core budget."""
    quotas = [*_read_limits(ROOT, "cpu", "cpu.max")]
    quotas += _read_limits(ROOT, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quota_cores = (math.ceil(quota / period) for quota, period in quotas)
    core_count = min([os.process_cpu_count() or 1, *quota_cores])
    return min(core_count, _core_budget or core_count)


def get_memory_bytes() -> int:
    """Return the size of physical memory, or the lowest cgroup limit if that is smaller."""
    import psutil

    limits = [*_read_limits(ROOT, "memory", "memory.max")]
    limits += _read_limits(ROOT, "memory", "memory.limit_in_bytes")
    return min([int(psutil.virtual_memory().total), *(limit for (limit,) in limits)])


def get_max_workers() -> int:
    """Return the number of worker processes that fit in the available cores and memory."""
    return max(min(get_core_count(), get_memory_bytes() // WORKER_BYTES), 1)


def get_thread_count() -> int:
    """Return the thread count of one network: `OMP_NUM_THREADS` if it is set, else `cores()`."""
    # The variable may be a list, which begins with the outermost nesting level.
    requested = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(requested) if requested.isdecimal() else 0) or get_core_count()


@cache
def _read_limits(root: Path, controller: str, *filenames: str) -> list[tuple[int, ...]]:
    """Return the numbers in `filenames`, for each cgroup that sets a limit."""
    limits = []
    for cgroup in _list_cgroups(root, controller):
        with suppress(OSError, ValueError):  # no limit is "max" in version 2, and -1 in version 1
            values = [int(v) for name in filenames for v in (cgroup / name).read_text().split()]
            if min(values) > 0:
                limits.append(tuple(values))
    return limits


def _list_cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield this process's cgroup and its ancestors, whose limits all apply."""
    with suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                cgroup = Path(name.lstrip("/"))
                mount = root / "sys/fs/cgroup" / controllers
                yield from (mount / path for path in (cgroup, *cgroup.parents))
