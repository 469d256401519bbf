"""Ends what a conversation started if snaffle dies without the chance to, as by SIGKILL."""

import contextlib
import itertools
import os
import subprocess
import sys
import threading

from snaffle.system import trees

# A shell that only waits on a pipe costs next to nothing. Python starts if the pipe closes without a word.
# The paths are in variables, so that `pkill -f snaffle` spares it.
_SCRIPT = 'read word || exec "$PYTHON" -I -S "$SWEEP" "$FAMILY"'


class Warden:
    """Hands out marks of one family, and starts to watch over them with the first."""

    def __init__(self) -> None:
        self._family = trees.new_family()
        self._serials = itertools.count()
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def new_mark(self) -> str:
        with self._lock:
            if self._process is None:
                with contextlib.suppress(OSError):  # Without one, the command must still run.
                    self._process = self._start()
            return trees.family_mark(self._family, next(self._serials))

    def dismiss(self) -> None:
        """What still runs now is meant to."""
        with self._lock:
            process, self._process, self._family = self._process, None, trees.new_family()
        if process:
            process.kill()
            process.communicate()

    def _start(self) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT],
            cwd="/",
            env={"PYTHON": os.path.realpath(sys.executable), "SWEEP": trees.__file__, "FAMILY": self._family},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
