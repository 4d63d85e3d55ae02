"""What this process may use of the machine."""

import contextlib
import math
import os
import platform
import re
from functools import cache
from pathlib import Path

from shape_infer import DecompError

#: Smaller amounts are not worth the time that it takes to ask.
_CHECKED_FROM_BYTES = 64 * 2**20
_CONTROL_GROUPS = Path("/sys/fs/cgroup")


def _read(path: str | Path) -> str:
    with contextlib.suppress(OSError):
        return Path(path).read_text()
    return ""


@cache
def processor_identity() -> str:
    """Differs between processors that may not run each other's code."""
    first_core = _read("/proc/cpuinfo").partition("\n\n")[0]
    described = re.findall(r"^(?:model name|flags|Features|CPU part)\s*:.*", first_core, re.MULTILINE)
    return "\n".join([platform.system(), platform.machine(), *(described or [platform.node()])])


@cache
def _control_groups(controller: str) -> list[Path]:
    """The folders of the Linux control groups that limit this process, in both versions' layouts."""
    folders = []
    for controllers, path in re.findall(r"^\d+:([^:]*):/(.*)$", _read("/proc/self/cgroup"), re.MULTILINE):
        if not controllers or controller in controllers.split(","):
            folders += [_CONTROL_GROUPS / controllers / part for part in (Path(path), *Path(path).parents)]
    return [folder for folder in folders if os.path.isdir(folder)]


def usable_cores() -> int:
    """The cores that the process may run on, or fewer where a container has a smaller quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        setting = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if quota := re.fullmatch(r"(\d+)\s(\d+)\s*", setting):
            cores = min(cores, math.ceil(int(quota[1]) / int(quota[2])))
    return cores


def available_bytes() -> float:
    """The memory that can still be filled. The system grants more than that, and then kills the process."""
    kibibytes = re.findall(r"^(?:MemAvailable|SwapFree):\s*(\d+)", _read("/proc/meminfo"), re.MULTILINE)
    free = 1024 * sum(map(int, kibibytes)) if kibibytes else math.inf
    for group in _control_groups("memory"):
        limit = (_read(group / "memory.max") or _read(group / "memory.limit_in_bytes")).strip()
        held = re.search(r"^(?:anon|total_rss) (\d+)", _read(group / "memory.stat"), re.MULTILINE)
        if limit.isdigit() and held:
            free = min(free, int(limit) - int(held[1]))
    return free


def expect_memory(needed: int) -> None:
    if needed >= _CHECKED_FROM_BYTES and needed > (available := available_bytes()):
        amounts = f"{needed / 2**30:.1f} GiB is needed, and {available / 2**30:.1f} GiB is free"
        raise DecompError(f"There is not enough memory for this run: {amounts}.")
