"""The memory and CPU limits that Linux sets through `ulimit` and cgroups (versions 1 and 2).

Containers, systemd and batch schedulers use these limits. The machine's totals do not show them.
"""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

PROC_DIRECTORY = Path("/proc/self")

# The limit file, the usage file and the key prefix in memory.stat. The first two are version 2.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.high", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def get_available_memory(process_count: int = 1) -> float:
    """Return the bytes that `process_count` processes like this one can allocate in total.

    The processes share the machine's memory and the cgroups. Each has a separate `ulimit`.
    """
    available_bytes: list[float] = [psutil.virtual_memory().available]
    available_bytes += _iterate_cgroup_headroom()
    available_bytes.append(process_count * _get_rlimit_headroom())
    return max(0, min(available_bytes))


def apply_cpu_quota(core_count: int) -> int:
    """Return `core_count`, or the smallest CPU quota of this process's cgroups if that is lower."""
    for directory in _iterate_cgroup_directories("cpu"):
        # Version 2 keeps the quota and the period in one file, and version 1 in two.
        filenames = ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        fields = " ".join(_read_text(directory / filename) for filename in filenames).split()
        if len(fields) == 2 and fields[0].isdigit():  # "max" and "-1" mean no quota
            quota, period = map(int, fields)
            core_count = min(core_count, math.ceil(quota / period))
    return core_count


def _get_rlimit_headroom() -> float:
    """Return the bytes left under `ulimit -v` (RLIMIT_AS) and `ulimit -d` (RLIMIT_DATA)."""
    if not psutil.LINUX:
        return math.inf
    process = psutil.Process()
    usage = process.memory_info()
    headroom = math.inf
    for resource, used_bytes in ((psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data)):
        soft_limit, _ = process.rlimit(resource)
        if soft_limit != psutil.RLIM_INFINITY:
            headroom = min(headroom, soft_limit - used_bytes)
    return headroom


def _iterate_cgroup_headroom() -> Iterator[int]:
    """Yield the bytes left under each cgroup memory limit. The page cache counts as free."""
    for directory in _iterate_cgroup_directories("memory"):
        for limit_filename, usage_filename, key_prefix in _MEMORY_FILES:
            limit = _read_text(directory / limit_filename)
            if not limit.isdigit():  # the file is absent, or holds "max"
                continue
            used_bytes = int(_read_text(directory / usage_filename) or 0)
            stat_lines = _read_text(directory / "memory.stat").splitlines()
            counters = dict(line.split() for line in stat_lines)
            for key in ("active_file", "inactive_file"):
                used_bytes -= int(counters.get(key_prefix + key, 0))
            yield int(limit) - used_bytes


def _iterate_cgroup_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroups for `controller`, and of their ancestors."""
    cgroup_paths = {}
    for line in _read_text(PROC_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            cgroup_paths["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            cgroup_paths["cgroup"] = PurePosixPath(path)
    for line in _read_text(PROC_DIRECTORY / "mountinfo").splitlines():
        mount_fields, _, filesystem_fields = line.partition(" - ")
        mount_root, mount_point = mount_fields.split()[3:5]
        filesystem_type, *_, options = filesystem_fields.split()
        if filesystem_type == "cgroup" and controller not in options.split(","):
            continue
        cgroup_path = cgroup_paths.get(filesystem_type)
        # In a container, `mount_root` is the container's cgroup, and its ancestors are not visible.
        if cgroup_path is not None and cgroup_path.is_relative_to(mount_root):
            relative_path = cgroup_path.relative_to(mount_root)
            for ancestor in (relative_path, *relative_path.parents):
                yield Path(mount_point, ancestor)


def _read_text(path: Path) -> str:
    """Return the stripped content of `path`, or "" if it is absent or unreadable."""
    try:
        return path.read_text(encoding="utf-8", errors="surrogateescape").strip()
    except OSError:
        return ""
