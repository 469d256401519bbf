"""Tells code from comments and strings, in any language that Pygments knows."""

import re
from functools import lru_cache
from typing import NamedTuple

FILLER = "\x01"
_LONGEST = 500_000
_NAME = re.compile(r"[^\W\d]\w*")


class Lexed(NamedTuple):
    code: str  # as long as the text, with spaces for comments and `FILLER` for strings
    strings: frozenset[str]

    @property
    def names(self) -> set[str]:
        return set(_NAME.findall(self.code))


@lru_cache(maxsize=256)
def lex(path: str, text: str) -> Lexed:
    """An unknown language, or a file too long to be written by hand, counts as having no code."""
    from pygments.lexers import find_lexer_class_for_filename  # type: ignore[import-untyped]
    from pygments.token import Comment, String  # type: ignore[import-untyped]

    lexer = find_lexer_class_for_filename(path)
    if lexer is None or len(text) > _LONGEST:
        return Lexed(re.sub(r"[^\n]", " ", text), frozenset())
    parts, strings = [], set()
    for _, kind, value in lexer().get_tokens_unprocessed(text + "\n"):
        if kind in Comment or kind in String.Doc:
            value = re.sub(r"[^\n]", " ", value)
        elif kind in String:
            strings.add(value.strip("\"'`"))
            value = re.sub(r"[^\n]", FILLER, value)
        parts.append(value)
    return Lexed("".join(parts)[: len(text)], frozenset(strings))
