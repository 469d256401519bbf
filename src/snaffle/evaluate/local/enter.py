"""Joins a sandbox's namespaces, and there runs a command or opens a port. Standard library only.

`nsenter` would need a program of the image to drop its rights, and the agent can replace those.

Each message on stdin, a socket, carries a job's line and its three standard streams. A fork reads the job
from the line, and answers with one byte at once and with the exit code at the end. The line's end stops the
job. The process that forks never reads a job, so no fork holds anything of another sandbox.
"""

import _signal  # type: ignore[import-not-found]  # `signal` and `socket` would double the start-up time
import _socket
import ctypes
import marshal
import os
import resource
import select
import sys

TYPE_CHECKING = False  # So would `typing`.
if TYPE_CHECKING:
    from typing import Any

_LIBC = ctypes.CDLL(None, use_errno=True)
_NEW_MOUNTS, _PRIVATE, _DETACH = 0x20000, 0x44000, 2
_READ_BOUND, _DROP_BOUND, _NO_NEW_PRIVILEGES = 23, 24, 38
# What root has in a container: chown, dac_override, fowner, fsetid, kill, setgid, setuid, low ports, setfcap.
_USUAL = {0, 1, 3, 4, 5, 6, 7, 10, 31}
# The kernel lets a process look into another only if it has all of its capabilities. This harmless one
# (lease) thus keeps what the agent left running out of the verifier's memory, files and mounts.
_SHIELD = 28
_GRACE_SECONDS = 3
_PIDFD_OPEN = 434  # Some builds of Python, such as conda's, have no function for it.
_NOT_STARTED = 125


def _call(name: str, *arguments: object) -> None:
    if getattr(_LIBC, name)(*arguments) != 0:
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")


def _join(pid: int) -> None:
    paths = {kind: f"/proc/{pid}/ns/{kind}" for kind in ("user", "ipc", "uts", "net", "pid", "mnt")}
    others = [p for kind, p in paths.items() if os.readlink(p) != os.readlink(f"/proc/self/ns/{kind}")]
    for descriptor in [os.open(path, os.O_RDONLY) for path in others]:
        _call("setns", descriptor, 0)
        os.close(descriptor)


def _listen() -> None:
    """Send a socket that listens on the sandbox's loopback to the controller, which is on stdin."""
    server, controller = _socket.socket(), _socket.socket(fileno=0)
    server.bind(("127.0.0.1", 0))
    server.listen(64)
    descriptor = server.fileno().to_bytes(4, sys.byteorder)
    controller.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, descriptor)])


def _uncover(folders: list[str]) -> None:
    """Take the covers off these folders, for this command alone."""
    _call("unshare", _NEW_MOUNTS)
    _call("mount", None, b"/", None, _PRIVATE, None)
    for folder in folders:
        _call("umount2", os.fsencode(folder), _DETACH)


def _become(job: "dict[str, Any]") -> None:
    os.setsid()
    os.umask(0o022)
    for number in (_signal.SIGPIPE, _signal.SIGXFSZ, _signal.SIGHUP, _signal.SIGINT, _signal.SIGQUIT):
        _signal.signal(number, _signal.SIG_DFL)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kept = _USUAL | ({_SHIELD} if job["uncover"] else set())
    for capability in range(64):
        if capability not in kept and _LIBC.prctl(_READ_BOUND, capability, 0, 0, 0) == 1:
            _call("prctl", _DROP_BOUND, capability, 0, 0, 0)
    bits = sum(1 << n for n in kept if n == _SHIELD or _LIBC.prctl(_READ_BOUND, n, 0, 0, 0) == 1)
    _call("capset", (ctypes.c_uint32 * 2)(0x20080522, 0), (ctypes.c_uint32 * 6)(bits, bits))
    _call("prctl", _NO_NEW_PRIVILEGES, 1, 0, 0, 0)
    os.chdir(job["cwd"])
    # A link or a script in the shell's place could name /proc/self/exe, which is still this machine's Python.
    shell = os.open("/bin/bash", os.O_RDONLY)
    if os.read(shell, 4) != b"\x7fELF" or os.path.samestat(os.fstat(shell), job["python"]):
        raise OSError("/bin/bash is not a program")
    os.execve(shell, ["bash", "-c", job["command"]], job["env"])


def _supervise(child: int, line: int) -> int:
    ended = _LIBC.syscall(_PIDFD_OPEN, child, 0)
    if ended < 0:
        _signal_all(child, _signal.SIGKILL)
        raise OSError(f"pidfd_open: {os.strerror(ctypes.get_errno())}")
    if ended not in select.select([ended, line], [], [])[0]:
        _signal_all(child, _signal.SIGTERM)
        select.select([ended], [], [], _GRACE_SECONDS)
        _signal_all(child, _signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return code if code >= 0 else 128 - code


def _signal_all(child: int, number: int) -> None:
    if _LIBC.kill(-child, number) != 0:  # It has no group of its own yet.
        _LIBC.kill(child, number)


def _work(line: int) -> int:
    with open(line, "rb", closefd=False) as file:
        job = marshal.load(file)
    job["python"] = os.stat("/proc/self/exe")
    try:
        with open("/proc/self/oom_score_adj", "wb", 0) as score:
            score.write(b"900")  # If the machine runs short, a trial goes before the controller does.
    except OSError:
        pass
    _join(job["pid"])
    if job["command"] is None:
        _listen()
        return 0
    if job["uncover"]:
        _uncover(job["uncover"])
    if child := os.fork():
        return _supervise(child, line)
    try:
        os.close(line)
        _become(job)
    except (OSError, ValueError) as error:
        _complain(error)
    finally:
        os._exit(_NOT_STARTED)


def _complain(error: Exception) -> None:
    os.write(2, f"cannot run in the sandbox: {error}\n".encode(errors="replace"))


def _attend(line: int, streams: list[int]) -> None:
    _signal.signal(_signal.SIGCHLD, _signal.SIG_DFL)
    for number, stream in enumerate(streams):
        os.dup2(stream, number)  # The first takes the place of the socket that jobs come from.
        os.close(stream)
    os.write(line, b".")
    try:
        code = _work(line)
    except (OSError, ValueError) as error:
        _complain(error)
        code = _NOT_STARTED
    os.write(line, bytes([code]))


def _reap(*_: object) -> None:
    """Ignoring the signal would reap too, but the forks' CPU time would then be counted for nobody."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        pass


def _serve() -> None:
    _signal.signal(_signal.SIGCHLD, _reap)
    jobs = _socket.socket(fileno=0)
    while extras := jobs.recvmsg(1, _socket.CMSG_SPACE(4 * 4))[1]:
        line, *streams = memoryview(extras[0][2]).cast("i")
        if os.fork() == 0:
            try:
                _attend(line, streams)
            finally:
                os._exit(0)
        for descriptor in (line, *streams):
            os.close(descriptor)


if __name__ == "__main__":
    _serve()
