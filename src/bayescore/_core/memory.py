"""Refuse a job that cannot fit, before it allocates."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

_CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


@cache
def memory_limit() -> float:
    """Bytes that this process may use: the machine's memory, or its container's if less."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits)


def require_memory(n_floats: float, job: str, remedy: str) -> None:
    """Raise MemoryError if ``n_floats`` float64 values exceed the limit."""
    if 8 * n_floats > memory_limit():
        raise MemoryError(
            f"{job} needs {8 * n_floats / 1e9:,.1f} GB, and this machine has "
            f"{memory_limit() / 1e9:,.1f} GB. {remedy}"
        )
