"""Run as a script inside the Linux sandbox, with the standard library alone.

`hold PORT...` is the sandbox's first process: when it ends, the kernel ends all the others.
`cover HOW PATH ...` adds mounts to a sandbox that is already running.
"""

import contextlib
import os
import signal
import socket
import sys
import time

_RDONLY, _REMOUNT, _BIND, _REC, _NODEV = 1, 32, 4096, 16384, 4
_KEPT_FLAGS = 2 | _NODEV | 8  # nosuid, nodev and noexec, which a remount may not drop


def _hold(ports: list[str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # without a handler, no signal from inside reaches us
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # the kernel reaps the orphans
    line, forwarded = socket.socket(fileno=0), []
    for port in ports:
        with contextlib.suppress(OSError):
            forwarded.append(socket.create_server(("127.0.0.1", int(port))))
    listeners = [socket.create_server(("127.0.0.1", 0)), *forwarded]
    # They listen on the sandbox's loopback, and are served from outside.
    socket.send_fds(line, [b"+"], [listener.fileno() for listener in listeners])
    for listener in listeners:
        listener.close()
    if line.recv(1) and _inhabited():  # no byte comes if snaffle was killed
        line.send(b"+")
        while _inhabited():
            time.sleep(2)


def _inhabited() -> bool:
    for name in os.listdir("/proc"):
        if name.isdigit() and name != "1":
            with contextlib.suppress(OSError), open(f"/proc/{name}/stat", "rb") as stat:
                if not stat.read().rpartition(b") ")[2].startswith(b"Z"):
                    return True
    return False


def _cover(words: list[str]) -> None:
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)

    def mount(source: str, path: str, kind: bytes | None, flags: int) -> None:
        if libc.mount(os.fsencode(source), os.fsencode(path), kind, ctypes.c_ulong(flags), None):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), path)

    for how, path in zip(words[::2], words[1::2], strict=True):
        with contextlib.suppress(FileNotFoundError):  # gone since it was listed
            if how == "hidden" and os.path.isdir(path):
                mount("tmpfs", path, b"tmpfs", _RDONLY)
                continue
            mount(os.devnull if how == "hidden" else path, path, None, _BIND | _REC)
            if how != "write":
                kept = os.statvfs(path).f_flag & _KEPT_FLAGS
                mount("", path, None, _REMOUNT | _BIND | _RDONLY | _NODEV | kept)


if __name__ == "__main__":
    {"hold": _hold, "cover": _cover}[sys.argv[1]](sys.argv[2:])
