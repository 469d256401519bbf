"""A file's bytes as text, in a way that gives the same bytes back."""

import codecs
import re
from typing import NamedTuple

from snaffle.core.errors import ToolError

SNIFFED = 8192

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)

# A byte that is not UTF-8 decodes to a lone surrogate. The model sees it as Windows-1252, the likeliest.
STRAY_BYTES = {0xDC00 + n: bytes([n]).decode("cp1252", "ignore") or chr(n) for n in range(128, 256)}
_TO_STRAY = {ord(character): chr(code) for code, character in STRAY_BYTES.items()}


class Encoding(NamedTuple):
    codec: str = "utf-8"
    bom: bytes = b""
    legacy: bool = False  # one byte to a character, and not UTF-8

    def encode(self, text: str) -> bytes:
        try:
            if self.legacy:
                return text.translate(_TO_STRAY).encode("ascii", "surrogateescape")
            errors = "surrogateescape" if self.codec == "utf-8" else "strict"
            return self.bom + text.encode(self.codec, errors)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file's encoding ({'8-bit, not UTF-8' if self.legacy else self.codec}) cannot hold "
                f"{error.object[error.start]!r}. Use an escape for it, or convert the file with iconv first."
            ) from None


def sniff(head: bytes) -> Encoding | None:
    """The encoding that a file's first bytes announce, or None if it is binary."""
    for bom, codec in _BOMS:
        if head.startswith(bom):
            return Encoding(codec, bom)
    return None if b"\0" in head[:SNIFFED] else Encoding()


def decode(data: bytes) -> tuple[str, Encoding] | None:
    """A whole file's text, line ends untouched, or None if it is binary."""
    encoding = sniff(data)
    if encoding is None:
        return None
    body = data[len(encoding.bom) :]
    try:
        return body.decode(encoding.codec), encoding
    except UnicodeDecodeError:
        if encoding.codec != "utf-8":
            return None
    text = body.decode("utf-8", "surrogateescape")
    if encoding.bom or re.search("[^\0-\x7f\udc80-\udcff]", text):
        return text, encoding
    return legible(text), Encoding(legacy=True)


def legible(text: str) -> str:
    return text if text.isascii() else text.translate(STRAY_BYTES)
