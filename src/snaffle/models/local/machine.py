"""What this machine can hold."""

import contextlib
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

from snaffle.core.errors import UsageError


class Machine(NamedTuple):
    memory: int  # bytes
    cores: int
    gpu: bool


def this_machine() -> Machine:
    """Within a container's limits. Only Apple's GPUs count, as the ordinary wheel drives no others."""
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    groups = Path("/sys/fs/cgroup")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int((groups / name).read_text()))
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, (groups / "cpu.max").read_text().split())
        cores = min(cores, max(1, quota // period))
    return Machine(memory, cores, sys.platform == "darwin" and os.uname().machine == "arm64")


def model_memory() -> int:
    """Main memory, and that of any separate GPU that llama.cpp can drive. For child processes only."""
    import xllamacpp

    machine, kind = this_machine(), xllamacpp.ggml_backend_dev_type.GGML_BACKEND_DEVICE_TYPE_GPU
    devices = [] if machine.gpu else xllamacpp.get_device_info()
    return machine.memory + sum(int(device["memory_total"]) for device in devices if device["type"] == kind)


def require_memory(name: str, needed: int, present: int) -> None:
    if needed > present:
        raise UsageError(
            f"{name} needs {amount(needed)} of memory, and this machine has {amount(present)}. "
            "Choose a smaller model or quantization."
        )


def require_disk(name: str, needed: int, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise UsageError(
            f"{name} needs {amount(needed)} of disk space in {folder}, and {amount(free)} is free. "
            "Free some, or move the cache with XDG_CACHE_HOME."
        )


def amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
