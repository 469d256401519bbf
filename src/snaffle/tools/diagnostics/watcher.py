"""Finds the source files that changed between two checks, as by a shell command."""

import contextlib
import os
from collections.abc import Sequence

from snaffle.core.errors import ToolError
from snaffle.core.messages import Json
from snaffle.system.threads import in_thread
from snaffle.tools.editing.globs import glob_matcher
from snaffle.tools.files.finder import Query, search
from snaffle.tools.workspace import Workspace

_CREATED, _CHANGED, _DELETED = 1, 2, 3


class Watcher:
    """Language servers leave watching to their client, and would otherwise judge by stale files."""

    def __init__(self, workspace: Workspace, globs: Sequence[str]) -> None:
        self._workspace = workspace
        self._glob = globs[0] if len(globs) == 1 else "{" + ",".join(globs) + "}"
        self._stamps: dict[str, tuple[int, int]] = {}

    async def events(self) -> list[Json]:
        """The protocol's file events since the last call."""
        root = self._workspace.root
        try:
            listed = await search(self._workspace, root, Query("files", glob=self._glob))
        except ToolError:
            return []
        old, new = self._stamps, await in_thread(lambda: self._stamp(listed))
        self._stamps = new
        kinds = dict.fromkeys(old.keys() - new.keys(), _DELETED)
        kinds |= {name: _CHANGED if name in old else _CREATED for name in new if new[name] != old.get(name)}
        return [{"uri": (root / name).as_uri(), "type": kind} for name, kind in kinds.items()]

    def _stamp(self, listed: bytes) -> dict[str, tuple[int, int]]:
        stamps = {}
        names = os.fsdecode(listed).split("\0")[:-1]
        for name in filter(glob_matcher(self._glob), (name.removeprefix("./") for name in names)):
            with contextlib.suppress(OSError):
                status = os.stat(f"{self._workspace.root}/{name}")
                stamps[name] = (status.st_mtime_ns, status.st_size)
        return stamps
