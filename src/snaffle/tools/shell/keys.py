"""Named keys as the bytes that a Linux console sends."""

import re

from snaffle.core.errors import ToolError, suggest

_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D"}
_NAMED = {
    "enter": "\r",
    "return": "\r",
    "tab": "\t",
    "space": " ",
    "escape": "\x1b",
    "esc": "\x1b",
    "backspace": "\x7f",
    "home": "\x1b[1~",
    "insert": "\x1b[2~",
    "delete": "\x1b[3~",
    "end": "\x1b[4~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"f{number}": f"\x1b[[{letter}" for number, letter in enumerate("ABCDE", 1)},
    **{f"f{number}": f"\x1b[{code}~" for number, code in enumerate((17, 18, 19, 20, 21, 23, 24), 6)},
}


def encode_key(key: str, application_keys: bool) -> str:
    """`Enter`, `Up`, `F5`, `Ctrl-C` (or `C-c`, `^C`), `Alt-x`, or one character."""
    if len(key) == 1:
        return key
    name = re.sub("[<>_ -]", "", key.lower()).removeprefix("arrow")
    if name in _NAMED:
        return _NAMED[name]
    if name in _ARROWS:
        return ("\x1bO" if application_keys else "\x1b[") + _ARROWS[name]
    if match := re.fullmatch(r"(?ai)<?(?:(?:ctrl|control|c)[-+]|\^)([@-_a-z])>?", key):
        return chr(ord(match[1]) & 0x1F)
    if match := re.fullmatch(r"(?ai)<?(?:alt|meta|m)[-+]([!-~])>?", key):
        return f"\x1b{match[1]}"
    advice = suggest(key.lower(), [*_NAMED, *_ARROWS, "ctrl-c", "alt-x"])
    raise ToolError(f"There is no key {key[:40]!r}; ordinary typing goes in `text`. {advice}")
