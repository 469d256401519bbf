"""How the draft is drawn: pastes and pictures stand out, and lines break between words."""

import bisect
import re
from collections.abc import Callable

from prompt_toolkit.document import Document
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.layout.processors import Processor, Transformation, TransformationInput
from prompt_toolkit.layout.utils import explode_text_fragments
from prompt_toolkit.lexers import Lexer
from prompt_toolkit.utils import get_cwidth

from snaffle.apps.tui.editor import MARKER

MARGIN = 2  # cells before each row


class Markers(Lexer):
    def lex_document(self, document: Document) -> Callable[[int], StyleAndTextTuples]:
        def line(number: int) -> StyleAndTextTuples:
            text = document.lines[number]
            plain, marks = MARKER.split(text), [*MARKER.findall(text), ""]
            return [part for p, m in zip(plain, marks, strict=True) for part in (("", p), ("class:mark", m))]

        return line


def breaks(text: str, width: int) -> dict[int, int]:
    """How many spaces before which positions push each word that would be cut onto the next row."""
    padding, column = {}, 0
    for word in re.finditer(r"\S+|\s", text):
        cells = get_cwidth(word[0])
        if 0 < column < width < column + cells and cells <= width:
            padding[word.start()], column = width - column, 0
        column = (column + cells) % width
    return padding


class WordWrap(Processor):
    """prompt_toolkit itself breaks a row wherever it is full."""

    def apply_transformation(self, transformation_input: TransformationInput) -> Transformation:
        given = transformation_input
        padding = breaks("".join(part[1] for part in given.fragments), max(1, given.width - MARGIN))
        if not padding:
            return Transformation(given.fragments)
        fragments: StyleAndTextTuples = []
        places, added = [], 0
        for position, fragment in enumerate([*explode_text_fragments(given.fragments), ("", "")]):
            if spaces := padding.get(position):
                fragments.append(("", " " * spaces))
                added += spaces
            fragments.append(fragment)
            places.append(position + added)
        return Transformation(
            fragments,
            source_to_display=lambda position: places[min(position, len(places) - 1)],
            display_to_source=lambda place: bisect.bisect_left(places, place),
        )
