"""Edits in the form that editors draw: an old and a new text for each changed place."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from acp.schema import FileEditToolCallContent

from snaffle.core.tool import Action

Diff = FileEditToolCallContent

_HUNK = re.compile(r"@@ -\d+,(\d+) \+\d+,(\d+) @@")
_NO_FILE = "/dev/null"


def from_preview(diff: str, folder: Path) -> list[Diff]:
    """One for each hunk of a unified diff whose names start at `folder`."""
    found: list[Diff] = []
    rows, at, source, target = diff.split("\n"), 0, "", ""
    while at < len(rows):
        row, at = rows[at], at + 1
        if row.startswith("--- "):
            source = row[4:]
        elif row.startswith("+++ "):
            target = row[4:]
        elif hunk := _HUNK.match(row):
            old: list[str] = []
            new: list[str] = []
            # By count, since a removed line may well look like a header.
            while at < len(rows) and (len(old) < int(hunk[1]) or len(new) < int(hunk[2])):
                row, at = rows[at], at + 1
                unended = at < len(rows) and rows[at].startswith("\\")
                line, at = row[1:] + ("" if unended else "\n"), at + unended
                old += [] if row.startswith("+") else [line]
                new += [] if row.startswith("-") else [line]
            path = os.path.join(folder, source if target == _NO_FILE else target)
            before = None if source == _NO_FILE else "".join(old)
            found.append(Diff(path=path, old_text=before, new_text="".join(new), type="diff"))
    return found


def from_actions(actions: Sequence[Action]) -> list[Diff]:
    """What the log alone says of an edit, for a replay, when the files have moved on."""
    found = []
    for action in actions:
        given = action.input
        if action.tool not in ("Write", "Edit", "MultiEdit"):
            continue
        for edit in given.get("edits", [given]):
            new = edit.get("new_string", edit.get("content"))
            if isinstance(new, str):
                old = edit.get("old_string") or None
                found.append(Diff(path=given["file_path"], old_text=old, new_text=new, type="diff"))
    return found
