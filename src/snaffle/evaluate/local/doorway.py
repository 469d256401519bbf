"""The controller's side of `enter.py`: one helper process, which forks for each command in any sandbox.

Starting a Python for each command took two thirds of a short trial.
"""

import asyncio
import atexit
import contextlib
import marshal
import socket
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path

from snaffle.system.executor import Child, Executor, python_argv

_ENTER = str(Path(__file__).with_name("enter.py"))
_KILLED = 137


async def enter(job: Mapping[str, object], streams: Sequence[int], timeout: float | None) -> int | None:
    """Run a job with these three standard streams. Gives its exit code, or None if its time ran out.

    Raises `OSError` if the helper never took it up.
    """
    loop = asyncio.get_running_loop()
    line, theirs = socket.socketpair()
    with line:
        with theirs:
            _HELPER.send([theirs.fileno(), *streams])
        line.setblocking(False)
        try:
            async with asyncio.timeout(timeout):
                await loop.sock_sendall(line, marshal.dumps(dict(job)))
                said = await _rest(line)
        except TimeoutError:
            return None
        finally:
            with contextlib.suppress(OSError):
                line.shutdown(socket.SHUT_WR)  # It stops the command, if that still runs.
                await _rest(line)
    if not said:
        raise OSError("The helper that enters sandboxes ended.")
    return said[1] if said[1:] else _KILLED


async def _rest(line: socket.socket) -> bytes:
    said = b""
    while more := await asyncio.get_running_loop().sock_recv(line, 16):
        said += more
    return said


class _Helper:
    """It starts with the first command, and ends when its socket closes, as it does if we are killed."""

    def __init__(self) -> None:
        self._running: tuple[Child, socket.socket] | None = None
        self._lock = threading.Lock()
        atexit.register(self._stop)

    def send(self, descriptors: Sequence[int]) -> None:
        with self._lock:
            if self._running is None or self._running[0].poll() is not None:
                self._stop()
                self._running = _start()
            socket.send_fds(self._running[1], [b"."], descriptors)

    def _stop(self) -> None:
        if self._running:
            (process, ours), self._running = self._running, None
            ours.close()
            process.kill()
            process.wait()


def _start() -> tuple[Child, socket.socket]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv, nowhere = [*python_argv(), _ENTER], subprocess.DEVNULL
        return Executor({}).start(
            argv, cwd=Path("/"), stdin=theirs.fileno(), stdout=nowhere, stderr=nowhere
        ), ours


_HELPER = _Helper()
