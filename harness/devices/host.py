"""Facts about the host, from /proc and /sys."""

import contextlib
import os
import platform
import re
from importlib import metadata
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")
_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_ASSUMED_CACHE_BYTES = 32 << 20


def processor() -> str:
    named = re.search(r"^model name\s*: (.*)$", read("/proc/cpuinfo"), re.MULTILINE)
    return named[1].strip() if named else platform.machine()


def cores() -> int:
    return len(os.sched_getaffinity(0))


def available_memory() -> int:
    limits = [int(text) for text in map(read, _CGROUP_LIMITS) if text.isdigit()]
    return min([kilobyte_field("/proc/meminfo", "MemAvailable") or 2**63, *limits])


def kilobyte_field(path: str, name: str) -> int:
    """In bytes; 0 if it is missing."""
    found = re.search(rf"^{name}:\s*(\d+) kB", read(path), re.MULTILINE)
    return int(found[1]) * 1024 if found else 0


def cache_bytes() -> int:
    """The size of all caches that this process may run on, each shared cache counted once."""
    caches = {
        (index.name, read(index / "shared_cpu_list")): read(index / "size")
        for core in os.sched_getaffinity(0)
        for index in (_CPUS / f"cpu{core}" / "cache").glob("index*")
    }
    return sum(int(size[:-1]) << 10 for size in caches.values() if size.endswith("K")) or _ASSUMED_CACHE_BYTES


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in ("moe-arena", "torch", "triton", "triton-rocm", "pytorch-triton-rocm"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def read(path: str | Path) -> str:
    try:
        return Path(path).read_text(errors="replace").strip()
    except OSError:
        return ""
