"""The line format: each line is named by its number and a hash of its text, as in `12#KQ`."""

import re
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from snaffle.core.errors import ToolError
from snaffle.tools.editing.encoding import legible
from snaffle.tools.editing.lines import Splice, differences, lines_of, splice_file

_HASHED = 1000  # fewer characters than Read shows of a line
_SHOWN = 30
_ANCHOR = re.compile(r"\s*(\d{1,9})#([A-Za-z]{2})(?:\|.*|:.*|\s*)", re.DOTALL)
_PREFIX = re.compile(r"\d+#[A-Z]{2}\|")


class LineEdit(Struct, frozen=True):
    start: str
    op: Literal["replace", "delete", "insert_before", "insert_after"] = "replace"
    end: str | None = None
    text: str | None = None


def anchor(number: int, line: str) -> str:
    code = zlib.crc32(legible(line[:_HASHED]).rstrip().encode(errors="replace"))
    return f"{number}#{chr(65 + code // 26 % 26)}{chr(65 + code % 26)}"


def edit_lines(text: str, edits: Sequence[LineEdit], stale: bool) -> tuple[str, str]:
    """The edited text, and its new lines with their anchors. All anchors refer to the text as given."""
    lines = lines_of(text)
    _check_anchors(lines, [name for edit in edits for name in (edit.start, edit.end) if name])
    splices = sorted((_splice(lines, edit, stale) for edit in edits), key=lambda splice: splice[:2])
    for first, second in pairwise(splices):
        if second.start < first.stop:
            raise ToolError(f"Two edits overlap at line {second.start + 1}. Join them into one.")
    # A line that is sent back unchanged keeps its own bytes.
    least = [
        Splice(start + inner.start, start + inner.stop, inner.new)
        for start, stop, new in splices
        for inner in differences([legible(line) for line in lines[start:stop]], new)
    ]
    if not least:
        raise ToolError("The new lines are the same as the old, so there is nothing to change.")
    edited = splice_file(text, least)
    written: list[int] = []
    growth = 0
    for start, stop, new in splices:
        written += range(start + growth + 1, start + growth + len(new) + 2)
        growth += len(new) - (stop - start)
    return edited, _listing(lines_of(edited), written)


def _parse(name: str) -> tuple[int, str]:
    match = _ANCHOR.fullmatch(name)
    if not match:
        raise ToolError(f"{name[:40]!r} is not an anchor. Copy one from Read, such as 12#KQ.")
    return int(match[1]), f"{int(match[1])}#{match[2].upper()}"


def _check_anchors(lines: list[str], names: list[str]) -> None:
    wrong = {
        number: name
        for number, name in map(_parse, names)
        if not (0 < number <= len(lines) and anchor(number, lines[number - 1]) == name)
    }
    if wrong:
        around = [min(number, len(lines)) + offset for number in wrong for offset in range(-2, 3)]
        raise ToolError(
            f"The file has no line {', '.join(list(wrong.values())[:10])}. "
            f"It has {len(lines)} lines, and there it now reads:\n{_listing(lines, around)}"
        )


def _splice(lines: list[str], edit: LineEdit, stale: bool) -> Splice:
    first, last = _parse(edit.start)[0], _parse(edit.end or edit.start)[0]
    if last < first:
        raise ToolError(f"The end {edit.end} comes before the start {edit.start}. Swap them.")
    new = [] if edit.op == "delete" else _new_lines(edit)
    if edit.op == "insert_before":
        return Splice(first - 1, first - 1, new)
    if edit.op == "insert_after":
        return Splice(last, last, new)
    if stale and last - first > 1:
        raise ToolError("The file has changed since you read it, perhaps inside this range. Read it again.")
    if new and lines[first - 1].startswith("\t") and new[0].startswith("  "):
        raise ToolError(f"Line {first} is indented with a tab, and the new text with spaces. Use a tab.")
    return Splice(first - 1, last, new)


def _new_lines(edit: LineEdit) -> list[str]:
    if edit.text is None:
        raise ToolError(f"The {edit.op} at {edit.start} has no text. Give one, or use the op delete.")
    new = lines_of(edit.text) or [""]
    if all(_PREFIX.match(line) for line in new):
        raise ToolError("The new text starts its lines with anchors. Send the lines without them.")
    return new


def _listing(lines: list[str], numbers: Iterable[int]) -> str:
    wanted = sorted({number for number in numbers if 0 < number <= len(lines)})
    rows = [f"{anchor(n, lines[n - 1])}|{legible(lines[n - 1][:200])}" for n in wanted]
    if len(rows) > _SHOWN:
        rows[_SHOWN // 2 : -_SHOWN // 2] = ["..."]
    return "\n".join(rows)
