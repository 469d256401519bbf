"""The record of every verdict in a folder of tasks, from which a stopped run goes on."""

import contextlib
import fcntl
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Literal

import msgspec
from msgspec import Struct

from snaffle.core.errors import UsageError
from snaffle.core.formats import refuse_newer
from snaffle.core.text import shorten, well_formed

FILE = "authoring.jsonl"
_VERSION = 1

Step = Literal["mine", "plant", "write", "check", "review", "difficulty", "split"]
# These say nothing of the task itself, so the next run tries again.
_PASSING_TROUBLE = ("setup-failed", "trial-error", "cannot-run", "unreadable-review", "incomplete-clone")


class Rejected(Exception):
    """A candidate is no good. `reason` is one of a few fixed words, so that reasons can be counted."""

    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(f"{reason}: {detail}")
        self.reason, self.detail = reason, well_formed(shorten(detail.strip(), 1200))


class Entry(Struct, frozen=True, kw_only=True):
    version: int = _VERSION
    step: Step
    name: str
    inputs: str = ""  # a hash of what the verdict depends on
    reason: str = ""  # empty if the task was accepted
    detail: str = ""
    seconds: float = 0.0
    passed: int = 0  # trials, in a measure of difficulty


class Ledger:
    def __init__(self, file: IO[bytes], entries: Iterable[Entry]) -> None:
        self._file = file
        self._latest = {(entry.step, entry.name): entry for entry in entries}

    def find(self, step: Step, name: str, inputs: str) -> Entry | None:
        """The verdict that still stands for these inputs, if there is one."""
        entry = self._latest.get((step, name))
        return entry if entry and entry.inputs == inputs and entry.reason not in _PASSING_TROUBLE else None

    def entries(self, step: Step) -> list[Entry]:
        return [entry for entry in self._latest.values() if entry.step == step]

    def add(self, entry: Entry) -> None:
        self._file.write(msgspec.json.encode(entry) + b"\n")
        self._file.flush()
        self._latest[entry.step, entry.name] = entry


def reasons(entries: Iterable[Entry]) -> list[tuple[str, int]]:
    return Counter(entry.reason for entry in entries if entry.reason).most_common()


@contextlib.contextmanager
def open_ledger(folder: Path) -> Iterator[Ledger]:
    """The folder's ledger, held against other writers."""
    path = folder / FILE
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = path.open("a+b")
    except OSError as error:
        raise UsageError(f"Cannot write in {folder}: {error.strerror}. Choose another folder.") from None
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UsageError(f"Another `snaffle tasks` is working in {folder}. Wait for it.") from None
        file.seek(0)
        whole, newline, _torn = file.read().rpartition(b"\n")
        entries = [_decode(line, path, n) for n, line in enumerate(whole.split(b"\n"), 1) if line.strip()]
        file.truncate(len(whole + newline))
        yield Ledger(file, entries)


def _decode(line: bytes, path: Path, number: int) -> Entry:
    refuse_newer(line, path, _VERSION)
    try:
        return msgspec.json.decode(line, type=Entry)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise UsageError(f"{path}, line {number} is damaged ({error}). Delete that line.") from None
