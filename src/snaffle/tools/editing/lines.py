"""Changes to whole lines that leave every other byte, line ends included, as it was."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Splice(NamedTuple):
    """Put `new` in place of the lines from `start` up to `stop`, counted from 0."""

    start: int
    stop: int
    new: Sequence[str]


def pieces(text: str) -> list[str]:
    """What lies between line ends. Only LF and CRLF end a line, as for compilers and diff."""
    return text.replace("\r\n", "\n").split("\n")


def lines_of(text: str) -> list[str]:
    found = pieces(text)
    return found if found[-1] else found[:-1]


def newline_near(text: str, position: int) -> str:
    """The end of the line that holds `position`, or else of the line before."""
    at = text.find("\n", position)
    if at < 0:
        at = text.rfind("\n")
    return "\r\n" if at > 0 and text[at - 1] == "\r" else "\n"


def splice_file(text: str, splices: Iterable[Splice]) -> str:
    """Change a file's lines. It ends with a newline if it did before, or was empty."""
    return _splice(lines_of(text), text, splices, newline_near(text, len(text)))


def splice_fragment(fragment: str, splices: Iterable[Splice], newline: str) -> str:
    """Change the `pieces` of part of a file."""
    return _splice(pieces(fragment), fragment, splices, newline)


def _splice(lines: list[str], text: str, splices: Iterable[Splice], newline: str) -> str:
    ends: list[str] = re.findall(r"\r?\n", text)
    open_ended = len(lines) > len(ends)
    ends.append(newline)
    parts: list[str] = []

    def keep(start: int, stop: int) -> None:
        for number in range(start, stop):
            parts.extend((lines[number], ends[number]))

    done = 0
    for start, stop, new in sorted(splices, key=lambda splice: splice[:2]):
        keep(done, start)
        for offset, line in enumerate(new):
            parts.extend((line, ends[max(0, min(start + offset, stop - 1))]))
        done = stop
    keep(done, len(lines))
    return "".join(parts[:-1] if open_ended else parts)


def differences(old: Sequence[str], new: Sequence[str]) -> list[Splice]:
    """The splices that turn `old` into `new`, sparing the lines that they share."""
    head = tail = 0
    shorter = min(len(old), len(new))
    while head < shorter and old[head] == new[head]:
        head += 1
    while tail < shorter - head and old[-1 - tail] == new[-1 - tail]:
        tail += 1
    old, new = old[head : len(old) - tail], new[head : len(new) - tail]
    # The matcher's time grows with the pairs of equal lines.
    counts = Counter(old)
    if not 0 < sum(counts[line] for line in new) < 2_000_000:
        return [Splice(head, head + len(old), new)] if old or new else []
    from difflib import SequenceMatcher

    return [
        Splice(head + start, head + stop, new[first:last])
        for kind, start, stop, first, last in SequenceMatcher(None, old, new).get_opcodes()
        if kind != "equal"
    ]
