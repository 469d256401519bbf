"""Terminal output for a reader: no escape codes, progress bars at their last state, repeats counted."""

import re
from itertools import groupby

_SHORTEST_RUN = 10
# Erasing a line or going to its first column is how many progress bars start over.
_RESTART = re.compile(r"\x1b\[(?:2K|[01]?G)")
_ESCAPE = re.compile(
    r"\x1b(?:\[[0-?]*[ -/]*[@-~]"  # colours and movement
    r"|[\]PX^_][^\x07\x1b\n]*(?:\x07|\x1b\\)"  # titles and links
    r"|[ -/]*[0-~])?"
)


def strip_escapes(text: str) -> str:
    return _ESCAPE.sub("", _RESTART.sub("\r", text)) if "\x1b" in text else text


def fold(text: str) -> str:
    text = strip_escapes(text)
    if "\r" in text or "\b" in text:
        text = "\n".join(map(_last_state, text.split("\n")))
    if text.count("\n") < _SHORTEST_RUN - 1:
        return text
    ending = "\n" if text.endswith("\n") else ""
    lines = []
    for line, equal in groupby(text.removesuffix("\n").split("\n")):
        run = list(equal)
        if len(run) >= _SHORTEST_RUN:
            note = f"[the line above repeats {len(run) - 1:,} more times]"
            if (len(line) + 1) * (len(run) - 1) > len(note):
                run = [line, note]
        lines += run
    return "\n".join(lines) + ending


def _last_state(line: str) -> str:
    if "\r" in line:
        states = line.split("\r")
        line = next((state for state in reversed(states) if state.strip()), states[0])
    if "\b" not in line:
        return line
    kept: list[str] = []
    for character in line:
        if character != "\b":
            kept.append(character)
        elif kept:
            kept.pop()
    return "".join(kept)
