"""The Glob and Grep tools."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from snaffle.core.errors import ToolError
from snaffle.core.messages import Json, ToolSpec
from snaffle.core.tool import Action, Invocation, Output, Tool
from snaffle.system.threads import in_thread
from snaffle.tools.editing.encoding import legible
from snaffle.tools.editing.globs import glob_matcher
from snaffle.tools.editing.paths import locate, not_found, shown
from snaffle.tools.files.finder import MAX_WIDTH, Query, search
from snaffle.tools.files.schema import BOOLEAN, INTEGER, STRING, fields
from snaffle.tools.workspace import Workspace

_MAX_ROWS = 200
_MAX_CHARACTERS = 20_000
_MAX_CONTEXT = 20
_MODES = ["files_with_matches", "content", "count"]


class _Search(Tool):
    read_only = True

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace

    def actions(self, arguments: Json) -> list[Action]:
        return [Action(self.spec.name, self._canonical(arguments))]

    def _canonical(self, arguments: Json) -> Json:
        return {**arguments, "path": str(locate(self.workspace, arguments.get("path") or "."))}

    async def _visible(self, folder: Path, names: Iterable[bytes], glob: str) -> list[bytes]:
        """The first names, in order, that fit a glob and may be read: one more than can be shown."""
        wanted = glob_matcher(glob or "*")

        def choose() -> list[bytes]:
            chosen = []
            for name in sorted(names):
                path = os.fsdecode(name).removeprefix("./")
                if path and wanted(path) and self.workspace.readable(folder / path):
                    chosen.append(name)
                    if len(chosen) > _MAX_ROWS:
                        break
            return chosen

        return await in_thread(choose)

    def _name(self, folder: Path, name: bytes) -> str:
        return shown(self.workspace, folder / os.fsdecode(name))


class Glob(_Search):
    spec = ToolSpec(
        "Glob",
        "List files by a pattern like src/**/*.py. Skips what git ignores.",
        fields({"pattern": STRING}, {"path": STRING}),
    )

    def _canonical(self, arguments: Json) -> Json:
        """A pattern that leads out of `path` gives its fixed start to `path`, where rules can judge it."""
        canonical = super()._canonical(arguments)
        pattern = arguments["pattern"]
        if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
            start = re.split(r"[*?\[{]", pattern)[0].rpartition("/")[0] + "/"
            base = start if pattern.startswith(("/", "~/")) else f"{canonical['path']}/{start}"
            canonical |= {"path": str(locate(self.workspace, base)), "pattern": "./" + pattern[len(start) :]}
        return canonical

    async def run(self, call: Invocation) -> Output:
        arguments = self._canonical(call.arguments)
        folder, glob = Path(arguments["path"]), arguments["pattern"]
        if not os.path.exists(folder):
            raise not_found(self.workspace, folder)
        if not os.path.isdir(folder):
            raise ToolError(f"{folder} is not a folder. Give a folder as path.")
        listed = await search(self.workspace, folder, Query("files", glob=glob))
        names = await self._visible(folder, listed.split(b"\0"), glob)
        return _bounded([self._name(folder, name) for name in names], "No files match.")


class Grep(_Search):
    spec = ToolSpec(
        "Grep",
        "Search files for a regular expression. Skips what git ignores.",
        fields(
            {"pattern": STRING},
            {
                "path": STRING,
                "glob": STRING,
                "output_mode": STRING | {"enum": _MODES},
                "-i": BOOLEAN,
                "-C": INTEGER,
                "multiline": BOOLEAN,
            },
        ),
    )

    async def run(self, call: Invocation) -> Output:
        arguments = self._canonical(call.arguments)
        mode = arguments.get("output_mode") or _MODES[0]
        if mode not in _MODES:
            raise ToolError(f"output_mode must be one of {', '.join(_MODES)}.")
        folder, target = self._place(Path(arguments["path"]))
        query = Query(
            "count",
            [target],
            arguments["pattern"],
            ignore_case=bool(arguments.get("-i")),
            multiline=bool(arguments.get("multiline")),
            context=max(0, min(int(arguments.get("-C") or 0), _MAX_CONTEXT)),
            glob=(arguments.get("glob") or "") if target == "." else "",
        )
        # Counting first gives a stable order, and no line is fetched from a file that must stay hidden.
        counts = dict(_records(await search(self.workspace, folder, query)))
        names = await self._visible(folder, counts, query.glob)
        if mode == "content" and names:
            rows = await self._content(folder, query, {name: int(counts[name]) for name in names})
        elif mode == "count":
            rows = [f"{self._name(folder, name)}:{int(counts[name])}" for name in names]
        else:
            rows = [self._name(folder, name) for name in names]
        return _bounded(rows, "No matches.")

    def _place(self, path: Path) -> tuple[Path, str]:
        if os.path.isdir(path):
            return path, "."
        if os.path.isfile(path):
            return path.parent, "./" + path.name
        if os.path.exists(path):
            raise ToolError(f"{path} is a pipe, socket or device. Search a file or a folder.")
        raise not_found(self.workspace, path)

    async def _content(self, folder: Path, query: Query, counts: dict[bytes, int]) -> list[str]:
        targets, total = [], 0
        for name, count in counts.items():
            if total <= _MAX_ROWS:
                targets.append(os.fsdecode(name))
            total += count
        query = query._replace(kind="lines", targets=targets, per_file=_MAX_ROWS + 1)
        found = _records(await search(self.workspace, folder, query))
        rows = []
        for name, record in sorted(found, key=lambda pair: pair[0])[: _MAX_ROWS + 1]:
            text = legible(record.decode(errors="surrogateescape")).removesuffix("\r")
            if match := re.fullmatch(r"(\d+)([:-])(.*)", text):
                number, mark, line = match.groups()
                cut = "[cut]" if len(line) > MAX_WIDTH else ""
                rows.append(f"{self._name(folder, name)}{mark}{number}{mark}{line[:MAX_WIDTH]}{cut}")
        return rows


def _records(output: bytes) -> list[tuple[bytes, bytes]]:
    return re.findall(rb"(\./[^\0]*)\0([^\n]*)\n", output)


def _bounded(rows: list[str], if_empty: str) -> Output:
    kept, room = [], _MAX_CHARACTERS
    for row in rows[:_MAX_ROWS]:
        room -= len(row) + 1
        if room >= 0:
            kept.append(row)
    if len(kept) < len(rows):
        kept.append(f"[There are more than these {len(kept)}. Narrow the pattern or the path.]")
    return Output("\n".join(kept) or if_empty)
