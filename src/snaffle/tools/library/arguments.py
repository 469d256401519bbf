"""Fills a skill's placeholders, in prose as they are and in commands so that they stay data."""

import re
import shlex
from collections.abc import Mapping, Sequence

from snaffle.core.errors import ToolError

_NUMBER = r"[0-9]{1,2}(?!\w|[.,][0-9])"  # but not a price


class Placeholders:
    def __init__(self, body: str, typed: str, names: Sequence[str], variables: Mapping[str, str]) -> None:
        self._typed, self._words, self._names, self._variables = typed, _split(typed), list(names), variables
        # Files for Claude Code count from 0, and others from 1.
        self._first = 0 if re.search(r"(?<!\\)\$(0(?!\w|[.,][0-9])|ARGUMENTS\[)", body) else 1
        named = "".join(rf"|{re.escape(name)}(?![\w\[])" for name in sorted(names, key=len, reverse=True))
        braced = "|".join(variables)
        self._pattern = re.compile(
            rf"(\\?)\$(ARGUMENTS\[[0-9]{{1,3}}\]|ARGUMENTS\b|\{{(?:{braced})\}}|{_NUMBER}{named})"
        )

    def _values(self, name: str) -> list[str] | None:
        """None for a position that was not given, which stays as it is: it may be awk's or a script's."""
        if name == "ARGUMENTS":
            return self._words
        if name[0] == "{" and name[1:-1] in self._variables:
            return [self._variables[name[1:-1]]]
        if position := re.fullmatch(r"(?:ARGUMENTS\[)?([0-9]+)\]?", name):
            return self._words[int(position[1]) - self._first :][:1] or None
        return self._words[self._names.index(name) :][:1]

    def in_prose(self, text: str) -> str:
        def fill(match: re.Match[str]) -> str:
            if match[1] or (values := self._values(match[2])) is None:
                return f"${match[2]}"
            return self._typed if match[2] == "ARGUMENTS" else "".join(values)

        return self._pattern.sub(fill, text)

    def in_command(self, command: str) -> str:
        def fill(match: re.Match[str]) -> str:
            if match[1] or (values := self._values(match[2])) is None:
                return f"${match[2]}"
            text = self._typed if match[2] == "ARGUMENTS" else "".join(values)
            context = _context(command[: match.start()])
            if context == '"':
                return re.sub(r'([$`"\\])', r"\\\1", text)
            if context == "'":
                return text.replace("'", "'\\''")
            if context == "(":
                return shlex.join(values)
            if re.search(r"""[^\w .,:/@%+=-]""", text):
                raise ToolError(f"{text!r} cannot be put safely into `{command}`. Use only plain words.")
            return text

        return self._pattern.sub(fill, command)


def _split(typed: str) -> list[str]:
    try:
        return shlex.split(typed)
    except ValueError:  # an apostrophe, as in "don't"
        return typed.split()


def _context(before: str) -> str:
    """The quote that is open after this shell text, `(` if none is, or `?` where quotes may not hold."""
    stack = ["("]
    tokens = re.compile(r"""\$\(\(?|\$['{\[]|<<|(?<![^\s;])#.*\n?|["'()`\\]""")
    at = 0
    while token := tokens.search(before, at):
        found, at, quoted = token[0], token.end(), stack[-1] == '"'
        if found == "\\":
            at += 1
        elif found == "$(" or (found == "(" and not quoted):
            stack.append("(")
        elif found == "${" and re.match(r"\w+\}", before[at:]):
            continue
        elif found in ("`", "$((", "${", "$["):
            return "?"
        elif quoted:
            at = token.start() + 1
            if found == '"':
                stack.pop()
        elif found == '"':
            stack.append(found)
        elif found == "'":
            if not (at := before.find("'", at) + 1):
                return found
        elif found == ")":
            stack = stack[:-1] or stack
        elif not found.endswith("\n"):  # a here-document, a $'string', or a comment that is still open
            return "?"
    return stack[-1]
