"""What Linux says about this machine and its processes."""

import os
import platform
import re
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# Places in /proc/PID/stat, counted from the field after the command's name.
_PARENT = 1
_OWN_AND_REAPED_TICKS = slice(11, 15)
_RESIDENT_PAGES = 21


@dataclass(frozen=True)
class Usage:
    cpu_seconds: float
    rss_mib: float


def tree_usage(root: int) -> Usage:
    """The sum over a process and all its descendants."""
    stats: dict[int, list[str]] = {}
    children = defaultdict(list)
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has just ended
            pid = int(path.name)
            stats[pid] = (path / "stat").read_text(errors="replace").rpartition(")")[2].split()
            children[int(stats[pid][_PARENT])].append(pid)
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    ticks = sum(int(field) for pid in tree for field in stats[pid][_OWN_AND_REAPED_TICKS])
    pages = sum(int(stats[pid][_RESIDENT_PAGES]) for pid in tree)
    return Usage(ticks / os.sysconf("SC_CLK_TCK"), pages * os.sysconf("SC_PAGE_SIZE") / 2**20)


def describe_hardware() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{model[1] if model else platform.machine()}, {len(os.sched_getaffinity(0))} cores, "
        f"{memory:.0f} GiB, Linux {platform.release()}, Python {platform.python_version()}"
    )
