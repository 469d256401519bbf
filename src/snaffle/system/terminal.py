"""Programs on a pseudo-terminal of their own."""

import os
import sys
import termios
from collections.abc import Mapping, Sequence
from pathlib import Path

from snaffle.system.executor import Child, Executor, python_argv, tree_of
from snaffle.system.trees import read_proc

# This runs inside the sandbox, if there is one, so that Ctrl-C reaches the program and not its carrier.
_TAKE_TERMINAL = """
import os, signal, sys
os.login_tty(0)
for name in "SIGPIPE", "SIGXFSZ", "SIGINT", "SIGQUIT", "SIGHUP":
    signal.signal(getattr(signal, name), signal.SIG_DFL)
os.execvp(sys.argv[1], sys.argv[1:])
"""
_READ_CALLS = {"x86_64": (b"0", b"19"), "aarch64": (b"63", b"65")}  # read and readv


def start_in_terminal(
    executor: Executor, argv: Sequence[str], cwd: Path, env: Mapping[str, str], columns: int, rows: int
) -> tuple[Child, int, str]:
    """The process, our end of its terminal, and the terminal's name."""
    ours, theirs = os.openpty()
    try:
        termios.tcsetwinsize(theirs, (rows, columns))
        name = os.ttyname(theirs)
        launch = [*python_argv(), "-c", _TAKE_TERMINAL, *argv]
        return (
            executor.start(launch, cwd=cwd, env=env, stdin=theirs, stdout=theirs, stderr=theirs),
            ours,
            name,
        )
    except BaseException:
        os.close(ours)
        raise
    finally:
        os.close(theirs)


def awaits_input(child: Child, terminal: int, name: str) -> bool:
    """Whether the program sits at a prompt, rather than computing or waiting for something else."""
    members = tree_of(child).members()
    if any(member.state in "RDU" for member in members):
        return False
    if not termios.tcgetattr(terminal)[3] & termios.ICANON:
        return True  # line editors and full-screen programs take keys one by one, and only while they listen
    reads = _READ_CALLS.get(os.uname().machine) if sys.platform == "linux" else None
    calls = {member.pid: read_proc(member.pid, "syscall").split() for member in members}
    if not reads or not any(calls.values()):
        return True  # the system does not say what they wait for
    return any(
        _file(pid, call[1]) in (name, "/dev/tty") for pid, call in calls.items() if call and call[0] in reads
    )


def _file(pid: int, descriptor: bytes) -> str:
    try:
        return os.readlink(f"/proc/{pid}/fd/{int(descriptor, 16)}")
    except OSError:
        return ""
