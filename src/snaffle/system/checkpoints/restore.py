"""Puts a checkpoint's files back. Nothing is written through a link, or over a file that we have not seen."""

import contextlib
import os
import stat
import subprocess
from typing import IO

from msgspec import Struct

from snaffle.system.checkpoints.compare import Difference, File, shown
from snaffle.system.checkpoints.scan import MAX_FILE_MB
from snaffle.system.checkpoints.shadow import Shadow


class Restored(Struct):
    restored: list[str] = []
    skipped: list[tuple[str, str]] = []  # path and reason


class _Skip(Exception):
    pass


def put_back(shadow: Shadow, target: str, difference: Difference) -> Restored:
    """Make each path, which is now the first of its pair, into the second."""
    result, uncovered = Restored(), shadow.uncovered(target)
    ignored, deleted = [], []
    argv = ["git", "cat-file", "--batch"]
    with shadow.executor.start(
        argv, cwd=shadow.folder, env=shadow.env(), stdin=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as git:
        # Deletions go first, since a file may have to give way to a folder.
        for path, (now, wanted) in sorted(difference.items(), key=lambda item: item[1][1] is not None):
            try:
                if wanted:
                    _write(shadow, git, path, wanted, replace=now is not None)
                elif not uncovered.isdisjoint([path, *_folders(path)]):
                    ignored.append(path)
                    raise _Skip("it was ignored at the checkpoint, so it may have existed then")
                else:
                    os.unlink(_destination(shadow, path))
                    deleted.append(path)
                result.restored.append(shown(shadow, path))
            except _Skip as reason:
                result.skipped.append((shown(shadow, path), str(reason)))
            except OSError as error:
                result.skipped.append((shown(shadow, path), f"it cannot be changed: {error.strerror}"))
    for path in deleted:
        _remove_emptied_folders(shadow, path, uncovered, result)
    shadow.unstage(ignored)  # so that the ignore rules apply to them again
    return result


def _folders(path: bytes) -> list[bytes]:
    """The folders above a path, nearest first, each ending in a slash."""
    parts = path.split(b"/")
    return [b"/".join(parts[:depth]) + b"/" for depth in range(len(parts) - 1, 0, -1)]


def _destination(shadow: Shadow, path: bytes) -> bytes:
    full = shadow.path(path)
    if os.path.realpath(os.path.dirname(full)) != os.path.dirname(full):
        raise _Skip("a folder above it has become a link")
    return full


def _remove_emptied_folders(shadow: Shadow, path: bytes, uncovered: set[bytes], result: Restored) -> None:
    with contextlib.suppress(OSError, _Skip):
        _destination(shadow, path)
        for folder in _folders(path):
            if folder == shadow.state.prefix or folder + b"/" in uncovered:
                break
            if not os.path.lexists(shadow.path(folder)):
                continue
            if os.listdir(shadow.path(folder)) == [b".git"]:
                result.skipped.append(
                    (shown(shadow, folder + b".git"), "git's own folders are never changed")
                )
            os.rmdir(shadow.path(folder))


def _write(shadow: Shadow, git: "subprocess.Popen[bytes]", path: bytes, file: File, replace: bool) -> None:
    if not file.stored:
        raise _Skip(f"it was over {MAX_FILE_MB} MB or unreadable, so the checkpoint has no copy")
    full = _destination(shadow, path)
    if os.path.isdir(full) and not os.path.islink(full):
        if any(files for _, _, files in os.walk(full)):
            raise _Skip("a folder with other files is in its place")
        for folder, _, _ in os.walk(full, topdown=False):
            os.rmdir(folder)
    elif not replace and os.path.lexists(full):
        raise _Skip("a file that no checkpoint covers is in its place")
    os.makedirs(os.path.dirname(full), exist_ok=True)
    temporary = os.path.join(os.path.dirname(full), b".snaffle-%s.tmp" % os.urandom(6).hex().encode())
    assert git.stdin and git.stdout
    git.stdin.write(f"{file.content}\n".encode())
    git.stdin.flush()
    content = _answer(git.stdout)
    try:
        if stat.S_ISLNK(file.mode):
            os.symlink(content, temporary)
        else:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as output:
                output.write(content)
                os.fchmod(output.fileno(), stat.S_IMODE(file.mode))
        os.replace(temporary, full)
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def _answer(stream: IO[bytes]) -> bytes:
    header = stream.readline().split()
    if len(header) == 3:
        content = stream.read(int(header[2]))
        if stream.read(1) == b"\n":
            return content
    raise _Skip("its copy is missing from the checkpoint")
