"""Telling a file that a newer snaffle wrote from a damaged one, which the user would be told to delete."""

import msgspec

from snaffle.core.errors import UsageError


class _Header(msgspec.Struct):
    version: int


def refuse_newer(record: object, source: object, known: int = 1) -> None:
    """`record` is JSON, as bytes or parsed. Call this first: the rest of a newer one may have any shape."""
    try:
        if isinstance(record, bytes | str):
            version = msgspec.json.decode(record, type=_Header).version
        else:
            version = msgspec.convert(record, _Header).version
    except (ValueError, RecursionError):
        return  # The caller's own reading says what is wrong with it.
    if version > known:
        raise UsageError(f"{source} has format version {version}. Upgrade snaffle to open it.")
