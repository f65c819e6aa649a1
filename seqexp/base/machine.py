"""What this machine has: its memory, its cores and its CPU."""

from __future__ import annotations

import os
import platform
import re
from contextlib import suppress
from pathlib import Path

import psutil

CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
OWN_GROUPS = "/proc/self/cgroup"


def memory_limit() -> int:
    """The bytes that this process may use: the machine's memory, or its container's or job's limit if that is lower."""
    limit = psutil.virtual_memory().total
    for path in (Path(top).parent / group / Path(top).name for top in CONTAINER_LIMITS for group in _groups()):
        with suppress(OSError, ValueError):
            limit = min(limit, int(path.read_text()))
    return limit


def visible_cores() -> int:
    """The cores that this process may run on. TensorFlow starts a thread for each, whatever a container's quota."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def usable_cores() -> int:
    """The cores that can be kept busy at once: the visible ones, or a container's quota if that is lower."""
    from joblib import cpu_count

    return cpu_count()


def cpu_model() -> str:
    """The CPU's name. Runs repeat bit for bit only on one model."""
    fields = [_cpu_field(name) for name in ("model name", "cpu family", "model")]
    return "{} (family {}, model {})".format(*fields) if fields[0] else platform.processor() or platform.machine()


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for products in bfloat16."""
    return bool({"avx512_bf16", "amx_bf16"} & set(_cpu_field("flags").split()))


def _groups() -> set[Path]:
    """This process's control groups, and all above them. Slurm and systemd set their limits below the top."""
    with suppress(OSError):
        own = [
            Path(path) for path in re.findall(r"^\d+:(?:memory)?:/(.*)$", Path(OWN_GROUPS).read_text(), re.MULTILINE)
        ]
        return {Path(), *own, *(above for path in own for above in path.parents)}
    return {Path()}


def _cpu_field(name: str) -> str:
    with suppress(OSError):
        if found := re.search(rf"^{name}\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1]
    return ""
