"""Holds a sandbox to its memory and processes by watching it, since a plain user has no control groups."""

import contextlib
import ctypes
import os
import re
import signal

_PAGE = os.sysconf("SC_PAGE_SIZE")
_PIDFD_SEND_SIGNAL = 424  # Some builds of Python, such as conda's, have no function for it.
MEMORY, PROCESSES = "memory limit reached", "process limit reached"


def enforce(proc: int, memory_mb: int, processes: int) -> str | None:
    """Look once at `proc`, the sandbox's own /proc, and name the limit that was passed, if any.

    Over its memory, the largest process is killed, as in a container. Too many processes cannot be killed
    one by one, so the whole sandbox ends.
    """
    pids = [name for name in os.listdir(proc) if name.isdigit()]
    if len(pids) > processes:
        _kill(proc, "1")
        return PROCESSES
    limit = memory_mb << 20
    if sum(_resident(proc, pid) for pid in pids) <= limit:
        return None
    shares = {pid: _share(proc, pid) for pid in pids}
    if sum(shares.values()) <= limit:
        return None
    _kill(proc, max(shares, key=shares.__getitem__))
    return MEMORY


def _resident(proc: int, pid: str) -> int:
    fields = _read(proc, f"{pid}/statm").split()
    return int(fields[1]) * _PAGE if fields else 0


def _share(proc: int, pid: str) -> int:
    """Slower to read, but counts once the pages that forked processes share, and leaves out mapped files."""
    sizes = re.findall(rb"^Pss_(?:Anon|Shmem): +(\d+)", _read(proc, f"{pid}/smaps_rollup"), re.MULTILINE)
    return sum(map(int, sizes)) * 1024 if sizes else _resident(proc, pid)


def _read(proc: int, name: str) -> bytes:
    try:
        with open(os.open(name, os.O_RDONLY, dir_fd=proc), "rb", 0) as file:
            return file.read(4096)
    except OSError:
        return b""


def _kill(proc: int, pid: str) -> None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        process = os.open(pid, os.O_RDONLY | os.O_DIRECTORY, dir_fd=proc)
        stack.callback(os.close, process)
        ctypes.CDLL(None).syscall(_PIDFD_SEND_SIGNAL, process, signal.SIGKILL, None, 0)
