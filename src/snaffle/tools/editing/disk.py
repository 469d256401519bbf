"""Reading the user's files without hanging, and changing several of them whole or not at all."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from snaffle.core.errors import ToolError
from snaffle.system.files import write_atomically

MAX_EDITED = 20_000_000


class Put(NamedTuple):
    path: Path  # not a link
    data: bytes


class Remove(NamedTuple):
    path: Path


class Move(NamedTuple):
    path: Path
    to: Path


Step = Put | Remove | Move
_Undo = list[tuple[Path, Callable[[], object]]]


def real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def open_regular(path: Path) -> BinaryIO:
    """Raises `OSError`, or `ToolError` for what is no file, which is never opened: that alone can block."""
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolError(f"{path} is a folder. Use Glob to list it.")
    if not stat.S_ISREG(mode):
        raise ToolError(f"{path} is a pipe, socket or device. Only regular files can be read or changed.")
    return open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb")


def fingerprint(path: Path) -> str:
    """Changes when the content does. A file too large to edit is judged by its size and time."""
    with open_regular(path) as file:
        status = os.fstat(file.fileno())
        if status.st_size > MAX_EDITED:
            return f"{status.st_size}-{status.st_mtime_ns}"
        digest = hashlib.sha256()
        while chunk := file.read(1 << 16):
            digest.update(chunk)
        return digest.hexdigest()[:16]


def commit(steps: Sequence[Step]) -> None:
    """Carry out all steps, or take back those already made and raise `ToolError`."""
    undo: _Undo = []
    set_aside: list[Path] = []
    for step in steps:
        try:
            if isinstance(step, Put):
                _put(step.path, step.data, undo)
            elif isinstance(step, Move):
                _move(step.path, step.to, undo)
            else:
                # Renamed until all is done, so that it can return with its mode and links.
                set_aside.append(step.path.with_name(f".snaffle-{os.urandom(6).hex()}.tmp"))
                _move(step.path, set_aside[-1], undo)
        except BaseException as error:
            damaged = _take_back(undo)
            if not isinstance(error, OSError):
                raise
            outcome = f"Could not restore {', '.join(damaged)}." if damaged else "Nothing was changed."
            raise ToolError(f"Cannot change {step.path}: {error.strerror or error}. {outcome}") from None
    for path in set_aside:
        with contextlib.suppress(OSError):
            path.unlink()


def _take_back(undo: _Undo) -> list[str]:
    damaged = []
    for path, action in reversed(undo):
        try:
            action()
        except OSError:
            damaged.append(str(path))
    return damaged


def _put(path: Path, data: bytes, undo: _Undo) -> None:
    if not path.exists():
        _make_folder(path.parent, undo)
        write_atomically(path, data, 0o666)
        undo.append((path, path.unlink))
        return
    old = path.read_bytes()
    if _replaceable(path):
        write_atomically(path, data)
        undo.append((path, lambda: write_atomically(path, old)))
    else:
        with path.open("r+b"):  # a file that cannot be opened needs no restoring
            undo.append((path, lambda: _write_in_place(path, old)))
        _write_in_place(path, data)


def _replaceable(path: Path) -> bool:
    """Whether a new file under this name would be the same in all but content."""
    status = path.stat()
    attributes: list[str] = []
    if list_attributes := getattr(os, "listxattr", None):
        with contextlib.suppress(OSError):
            attributes = [name for name in list_attributes(path) if name != "security.selinux"]
    return (
        status.st_nlink == 1
        and (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        and status.st_dev == path.parent.stat().st_dev  # a file mounted alone cannot be renamed over
        and not attributes
        and os.access(path, os.W_OK)
        and os.access(path.parent, os.W_OK)
    )


def _write_in_place(path: Path, data: bytes) -> None:
    # Cut afterwards, so that a full disk still has room for the old content.
    with path.open("r+b") as file:
        file.write(data)
        file.truncate()


def _move(path: Path, to: Path, undo: _Undo) -> None:
    import shutil

    _make_folder(to.parent, undo)
    shutil.move(path, to)
    undo.append((path, lambda: shutil.move(to, path)))


def _make_folder(folder: Path, undo: _Undo) -> None:
    for missing in reversed([path for path in (folder, *folder.parents) if not path.is_dir()]):
        missing.mkdir()
        undo.append((missing, missing.rmdir))
