"""How two checkpoints differ."""

import os
import stat
from typing import NamedTuple

from snaffle.system.checkpoints.shadow import Extras, Shadow


class File(NamedTuple):
    mode: int  # as in stat(2)
    content: str  # a blob's id, or the size and time of a file that is not stored
    stored: bool = True


Difference = dict[bytes, tuple[File | None, File | None]]


def compare(shadow: Shadow, a: str, b: str) -> Difference:
    """Each path that differs, in order, with what it was in `a` and in `b`."""
    old, new = shadow.extras(a), shadow.extras(b)
    if a == b:
        return {}
    fields = shadow.git("diff-tree", "-r", "-z", "--raw", "--no-renames", a, b).split(b"\0")
    rows = {path: row[1:].decode().split() for row, path in zip(fields[::2], fields[1::2], strict=False)}
    others = {path for path, _ in (old.modes.items() ^ new.modes.items())} - rows.keys()
    if others - old.unstored.keys() - new.unstored.keys():  # files with a new mode and the same content
        for line in shadow.git("ls-tree", "-r", "-z", a).split(b"\0"):
            row, _, path = line.partition(b"\t")
            if path in others:
                mode, _, blob = row.decode().split()
                rows[path] = [mode, mode, blob, blob]
    for path, _ in old.unstored.items() ^ new.unstored.items():
        rows.setdefault(path, ["0", "0", "", ""])

    def file(extras: Extras, path: bytes, mode: int, blob: str) -> File | None:
        if path in extras.unstored:
            return File(stat.S_IFREG, extras.unstored[path], stored=False)
        if stat.S_ISREG(mode):
            mode = stat.S_IFREG | extras.modes.get(path, shadow.state.usual_mode(bool(mode & 0o100)))
        return File(mode, blob) if mode else None

    return {
        path: (file(old, path, int(row[0], 8), row[2]), file(new, path, int(row[1], 8), row[3]))
        for path, row in sorted(rows.items())
    }


def shown(shadow: Shadow, path: bytes) -> str:
    """A path as the user knows it: from the workspace."""
    return os.fsdecode(path.removeprefix(shadow.state.prefix))
