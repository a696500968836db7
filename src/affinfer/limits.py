"""Refuse at once a job that cannot fit in the memory that this process may use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from affinfer.errors import InputError

_ALWAYS_FITS = 2**26  # Bytes. A smaller job is not checked, since looking up the limits takes time.
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# For versions 2 and 1 of Linux's control groups: the folder, the limit, the use, and the prefix of its statistics.
_GROUP_FILES = {
    "": ("", "memory.max", "memory.current", ""),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def require_memory(n_bytes: float, job: str, way_out: str) -> None:
    """Refuse `job` (a noun phrase) if it needs more than the free memory; `way_out` is a sentence."""
    if n_bytes < _ALWAYS_FITS:
        return
    free, limit = min(*_process_limits(), *_group_limits())
    if n_bytes > free:
        raise InputError(f"{job} needs about {_size(n_bytes)} of memory, and {_size(free)} is free{limit}. {way_out}")


def _size(n_bytes: float) -> str:
    return f"{n_bytes / 2**30:,.1f} GiB" if n_bytes >= 2**30 else f"{max(n_bytes, 0) / 2**20:,.0f} MiB"


def _process_limits() -> Iterator[tuple[float, str]]:
    """Yield the bytes that each limit leaves, with words that name it."""
    import psutil

    yield psutil.virtual_memory().available, ""
    process = psutil.Process()
    used = process.memory_info()
    if hasattr(process, "rlimit"):
        for kind, taken, flag in ((psutil.RLIMIT_AS, used.vms, "-v"), (psutil.RLIMIT_DATA, used.data, "-d")):
            if (limit := process.rlimit(kind)[0]) != psutil.RLIM_INFINITY:
                yield limit - taken, f" under `ulimit {flag}`"
    # Without control groups, Slurm watches a job and kills it. Mapped files do not count here, as they can be dropped.
    megabytes = _number("SLURM_MEM_PER_NODE") or _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    if megabytes:
        yield megabytes * 2**20 - used.rss + getattr(used, "shared", 0), " in this Slurm job"


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _group_limits() -> Iterator[tuple[float, str]]:
    """Yield the bytes left in this process's control group and in each one above it, as containers and Slurm set."""
    try:
        memberships = [line.split(":", 2) for line in _OWN_GROUPS.read_text().splitlines()]
    except OSError:
        return
    for _, controller, group in memberships:
        if controller not in _GROUP_FILES:
            continue
        mount, limit_file, use_file, prefix = _GROUP_FILES[controller]
        own = Path(group.lstrip("/"))
        for folder in (_GROUPS / mount / level for level in (own, *own.parents)):
            with suppress(OSError, ValueError):  # A level may be hidden, or have the limit "max".
                limit, use = (int((folder / name).read_text()) for name in (limit_file, use_file))
                statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
                cached = sum(int(statistics.get(f"{prefix}{kind}_file", 0)) for kind in ("active", "inactive"))
                yield limit - use + cached, " in this container or job"
