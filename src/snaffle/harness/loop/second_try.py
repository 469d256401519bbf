"""With no check to guide it, asks afresh when the work has plainly gone wrong.

A small model that sees its own mistake repeats it, so a new sample does better than a correction.
"""

import os
import re
import stat
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from msgspec import Meta

from snaffle.core.events import CallFinished, CallStarted, Compacted, Event, Prompted
from snaffle.core.settings import Section
from snaffle.harness.checks import has_failed, is_check
from snaffle.harness.loop.standard import LoopMechanism
from snaffle.harness.protocols import GO, Verdict

_ASKS_FOR_CHANGE = re.compile(
    r"(?i)(?:^|[.,] )(add|change|convert|create|delete|edit|fix|merge|move|remove|rename|replace|update"
    r"|give|make|write) "
)
_PRODUCT = re.compile(r"(?i)\b(?:to|into|write|create|script|archive|module|file) `([\w./-]{0,200}\w\.\w+)`")
_WRITES = re.compile(r"\bsed\b[^|;&]* -\w*i|\bcat ?>| -delete\b")
# A roll-back cannot undo what these do, so work that used them is never thrown away.
_BEYOND_FILES = re.compile(
    r"\b(git|curl|wget|ssh|scp|rsync|docker|kubectl|pip3?|npm|apt|apt-get|sudo|kill)\b"
)
_WORD = re.compile(r"~?[\w./-]*\w")
_LARGEST_FILE = 100_000


class SecondTry(LoopMechanism):
    class Params(Section, frozen=True):
        tries: Annotated[int, Meta(ge=1, le=10)] = 2  # after the first
        steps: Annotated[int, Meta(ge=1, le=20)] = 2  # past which an attempt holds too much to throw away

    params: Params

    def reset(self) -> None:
        self._task, self._prompts, self._tries = "", 0, 0
        self._commands: list[str] = []
        self._before: dict[Path, object] = {}  # each path that a command named, as it was

    def observe(self, event: Event) -> None:
        if isinstance(event, Prompted):
            self._task, self._prompts = event.message.text[:20_000], self._prompts + 1
        elif isinstance(event, CallStarted) and len(self._commands) < self.params.steps:
            for word in _WORD.findall(str(event.call.arguments.get("command", ""))[:20_000]):
                path = self.kernel.workspace.resolve(word)
                self._before.setdefault(path, _look(path))
        elif isinstance(event, CallFinished):
            self._commands.append(str(event.call.arguments.get("command", "")))
        elif isinstance(event, Compacted) and event.kind == "restart":
            self._tries, self._commands, self._before = self._tries + 1, [], {}

    async def reflect(self, results: Sequence[CallFinished]) -> Verdict:
        if len(self._commands) != 1 or _is_finding(results[-1]):
            return GO
        command = self._commands[0]
        idle = _WRITES.search(command) and not await self.kernel.changes()
        slipped = has_failed(results[-1].output) or idle or any(name in command for name in self._missing())
        return await self._again() if slipped else GO

    async def conclude(self, stop: Verdict) -> Verdict:
        if stop.status != "done" and stop.cause != "stuck":
            return GO
        return await self._again() if self._missing() or not await self.kernel.changes() else GO

    def _missing(self) -> list[str]:
        """The files that the task wants written, and that are absent or empty."""
        paths = {name: self.kernel.workspace.resolve(name) for name in _PRODUCT.findall(self._task)}
        least = 0 if "empty file" in self._task else 1
        return [n for n, path in paths.items() if not os.path.exists(path) or os.path.getsize(path) < least]

    async def _again(self) -> Verdict:
        kernel, typed = self.kernel, "\n".join(self._commands)
        # A restart clears the context, which in a later turn holds more than this attempt.
        fresh = (
            self._prompts == 1
            and self._tries < self.params.tries
            and len(self._commands) <= self.params.steps
        )
        if not fresh or kernel.settings.verify or not _ASKS_FOR_CHANGE.search(self._task):
            return GO
        changes = await kernel.changes()
        # A file that the model did not name may be the user's work, which a roll-back would take with it.
        own = all(os.path.basename(path) in typed for path in changes)
        undoable = kernel.can_restart and not _BEYOND_FILES.search(typed) and not self._uncovered(changes)
        return Verdict("restart") if own and undoable else GO

    def _uncovered(self, changes: Sequence[str]) -> bool:
        """Whether a command changed what no checkpoint holds: an empty folder, an ignored or outside file."""
        covered = [self.kernel.workspace.root / name for name in changes]
        return any(
            _look(path) != before and not any(file.is_relative_to(path) for file in covered)
            for path, before in self._before.items()
        )


def _look(path: Path) -> object:
    """What differs if the path has changed. Not its time, which an edit that matches nothing also sets."""
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode):
            return found.st_mode
        small = found.st_size <= _LARGEST_FILE
        return found.st_mode, hash(path.read_bytes()) if small and found.st_size else found.st_mtime_ns
    except (OSError, ValueError):
        return None


def _is_finding(result: CallFinished) -> bool:
    """A failing test tells the model something. A check that could not even start does not."""
    command = str(result.call.arguments.get("command", ""))
    return is_check(command) and "<<" not in command and ">" not in command and result.output.exit_code == 1
