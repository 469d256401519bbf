"""Tells Markdown's prose from its code, in which `@path` and comments mean nothing."""

import re
from collections.abc import Iterator

# Text in an address such as a@b.c is no mention.
_MENTION = r"(?<![^\s(])@((?:\\ |[^\s`])+)"


def _lines(text: str) -> Iterator[tuple[str, bool]]:
    """Each line with its end, and whether it is fenced."""
    fence = ""
    for line in text.splitlines(keepends=True):
        mark = re.match(r"\s*(`{3,}(?!.*`)|~{3,})", line)
        yield line, bool(fence or mark)
        if mark and not fence:
            fence = mark[1]
        elif mark and mark[1].startswith(fence) and line.strip() == mark[1]:
            fence = ""


def without_block_comments(text: str) -> str:
    kept: list[str] = []
    hidden: list[str] = []
    for line, fenced in _lines(text):
        if not hidden and (fenced or not re.match(" {0,3}<!--", line)):
            kept.append(line)
        elif "-->" in line:
            hidden = []
            if (rest := line.partition("-->")[2]).strip():
                kept.append(rest.lstrip())
        else:
            hidden.append(line)
    return "".join(kept + hidden)  # a comment that never ends must not swallow the rest


def mentions(text: str) -> list[str]:
    """What follows each `@` outside code."""
    prose = "".join(line for line, fenced in _lines(text) if not fenced) if "@" in text else ""
    prose = re.sub(r"(?<!`)(`{1,4})(?!`).+?(?<!`)\1(?!`)", "`", prose)
    return [found.replace("\\ ", " ") for found in re.findall(_MENTION, prose)]


def readings(mention: str) -> list[str]:
    """The paths that a mention may mean: it can end a sentence, or name a section."""
    mention = mention[:4096]
    return [mention, mention.rstrip(".,;:!?)]*\"'"), mention.partition("#")[0]]
