"""Reads the user's repository as plain files: no git process runs in it, so none of its programs can."""

import hashlib
import os
import re
import shutil
import struct
from array import array
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from snaffle.system.checkpoints.shadow import Shadow

# An index entry starts with ten 32-bit numbers from stat(2), then the object's id, flags and the path.
MODE, SIZE, OBJECT = 24, 36, 40
_EXTENDED = 0x40


class Repository(NamedTuple):
    root: Path
    private: Path  # holds the index
    common: Path  # holds the objects; another folder in a linked worktree

    @property
    def algorithm(self) -> str:
        found = re.search(rb"(?im)^\s*objectformat\s*=\s*sha256", read_if_there(self.common / "config"))
        return "sha256" if found else "sha1"


def read_if_there(path: Path) -> bytes:
    try:
        return path.read_bytes() if path.is_file() else b""
    except OSError:
        return b""


def repository_at(root: Path) -> Repository | None:
    private = root / ".git"
    if pointer := read_if_there(private):
        private = root / os.fsdecode(pointer.removeprefix(b"gitdir:").strip())
    if not os.path.isfile(private / "HEAD"):
        return None
    return Repository(root, private, private / os.fsdecode(read_if_there(private / "commondir").strip()))


def id_length(shadow: Shadow) -> int:
    return hashlib.new(shadow.state.algorithm).digest_size


class Index:
    """A git index of version 2 or 3, which counts as empty if it is damaged.

    Entries are cut out only as they are read, since a large repository's would take tens of megabytes.
    """

    def __init__(self, data: bytes, id_bytes: int) -> None:
        self._data, self._bounds = data, array("Q", [12])
        self.paths: list[bytes] = []
        at, flags = 12, OBJECT + id_bytes
        try:
            for _ in range(struct.unpack_from(">I", data, 8)[0]):
                name = at + flags + (4 if data[at + flags] & _EXTENDED else 2)
                end = data.index(b"\0", name)
                at += end - at + 8 & ~7
                self.paths.append(data[name:end])
                self._bounds.append(at)
        except (struct.error, IndexError, ValueError):
            self.paths = []

    def entries(self) -> Iterator[tuple[bytes, bytes]]:
        """Each path, in order, with its whole entry."""
        for path, (start, end) in zip(self.paths, pairwise(self._bounds), strict=False):
            yield path, self._data[start:end]


def tracked(shadow: Shadow, repository: Repository) -> Index:
    """The user's index."""
    if repository.algorithm != shadow.state.algorithm:
        return Index(b"", 0)
    index = read_if_there(repository.private / "index")
    halves = list(repository.private.glob("sharedindex.*"))
    if index and (halves or index[7:8] == b"\4"):  # git rewrites a copy of a split or compressed index
        copy = shadow.folder / "plain" / "index"
        copy.parent.mkdir(exist_ok=True)
        copy.write_bytes(index)
        for half in halves:
            shutil.copy(half, copy.parent)
        shadow.executor.run_blocking(
            ["git", "update-index", "--no-split-index", "--index-version", "3"],
            cwd=repository.root,
            env={**shadow.env(), "GIT_INDEX_FILE": str(copy)},
        )
        index = copy.read_bytes()
        shutil.rmtree(copy.parent)
    return Index(index if index[:8] in (b"DIRC\0\0\0\2", b"DIRC\0\0\0\3") else b"", id_length(shadow))
