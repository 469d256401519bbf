"""Keeps what a campaign wrote from running outside a sandbox before the user has read and accepted it."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from snaffle.core.errors import UsageError

MAIN = "harness.toml"
EVIDENCE = "evidence.json"
JOURNAL = "journal.jsonl"
_LITTER = {"__pycache__", ".git", ".DS_Store"}


def require_consent(path: Path, accepted: Sequence[Path]) -> None:
    """Raise `UsageError` for an evolved harness with code, unless a folder in `accepted` holds its twin.

    Practices and runbooks can hold commands, so every file but the settings counts as code.
    """
    if path.name != MAIN or not _is_evolved(folder := path.parent.resolve()):
        return
    if all(name == MAIN for name in _names(folder)):
        return
    if any(_same(folder, own.parent) for shelf in accepted for own in shelf.glob(f"*/{MAIN}")):
        return
    raise UsageError(
        f"{folder} holds evolved code that you have not accepted, and it would run as you. To read it and "
        f"accept it: snaffle harness import {shlex.quote(str(folder))} --as NAME"
    )


def _is_evolved(folder: Path) -> bool:
    """A candidate has no evidence, and is known by its place in a campaign."""
    is_candidate = folder.parent.name == "candidates" and (folder.parent.parent / JOURNAL).exists()
    return is_candidate or (folder / EVIDENCE).exists()


def _names(folder: Path) -> Iterator[str]:
    for path in folder.rglob("*"):
        name = path.relative_to(folder)
        if (path.is_symlink() or path.is_file()) and str(name) != EVIDENCE and _LITTER.isdisjoint(name.parts):
            yield str(name)


def _same(one: Path, other: Path) -> bool:
    if one == other.resolve():
        return True
    names = set(_names(one))
    try:
        return names == set(_names(other)) and all(
            (one / name).read_bytes() == (other / name).read_bytes() for name in names
        )
    except OSError:
        return False
