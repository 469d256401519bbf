"""The search that stands in for ripgrep. It reads a `Query` on stdin and prints what ripgrep would."""

import contextlib
import io
import json
import os
import re
import sys
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pathspec import GitIgnoreSpec

from snaffle.tools.editing.encoding import SNIFFED, sniff
from snaffle.tools.editing.globs import glob_matcher
from snaffle.tools.files.finder import MAX_WIDTH, Query, repository_of

_IGNORE_FILES = (".git/info/exclude", ".gitignore", ".ignore", ".rgignore")  # the later wins
_CLASSES = {
    "[:alpha:]": "a-zA-Z",
    "[:alnum:]": "a-zA-Z0-9",
    "[:digit:]": "0-9",
    "[:xdigit:]": "0-9a-fA-F",
    "[:lower:]": "a-z",
    "[:upper:]": "A-Z",
    "[:space:]": r"\s",
    "[:blank:]": r" \t",
}
_Rules = list[tuple[str, GitIgnoreSpec]]  # each with its folder, which ends in a slash


def main() -> None:
    query = Query(*json.load(sys.stdin))
    regex = _compile(query)
    wanted = glob_matcher(query.glob or "*")
    out = sys.stdout.buffer
    for target in query.targets:
        for name in filter(wanted, _files()) if target == "." else [target.removeprefix("./")]:
            label = b"./%s\0" % os.fsencode(name)
            if query.kind == "files":
                out.write(label)
                continue
            with contextlib.suppress(OSError):
                rows = _judged_lines(name, regex, query.multiline)
                if query.kind == "lines":
                    for row in _with_context(rows, query):
                        out.write(label + row.encode(errors="surrogateescape") + b"\n")
                elif count := sum(matches for _, matches in rows):
                    out.write(b"%s%d\n" % (label, count))


def _compile(query: Query) -> re.Pattern[str]:
    pattern = query.pattern
    for name, members in _CLASSES.items():
        pattern = pattern.replace(name, members)
    flags = (re.IGNORECASE if query.ignore_case else 0) | (re.DOTALL | re.MULTILINE if query.multiline else 0)
    try:
        return re.compile(pattern, flags)
    except (re.error, RecursionError, OverflowError) as error:
        sys.exit(f"The pattern is not a regular expression: {error}. Put \\ before a literal ( [ {{ + or *.")


def _files() -> Iterator[str]:
    root = Path.cwd()
    top = repository_of(root) or Path(root.anchor)
    inherited = [
        rule
        for folder in reversed(root.parents)
        if folder.is_relative_to(top)
        for rule in _rules(os.path.join(folder, ""), searched=f"{root.relative_to(folder)}/")
    ]
    prefix = os.path.join(root, "")
    pending = [(prefix, inherited)]
    while pending:
        folder, rules = pending.pop()
        rules = rules + _rules(folder)
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if entry.name == ".git":
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if not _ignored(entry.path + "/", rules):
                        pending.append((entry.path + "/", rules))
                elif entry.is_file(follow_symlinks=False) and not _ignored(entry.path, rules):
                    yield entry.path.removeprefix(prefix)


def _rules(folder: str, searched: str = "") -> _Rules:
    """A folder's ignore rules, but for those that hide a folder in which the search was asked to start."""
    patterns: list[Any] = []  # their class differs between versions of pathspec
    for name in _IGNORE_FILES:
        with contextlib.suppress(OSError):
            if os.path.isfile(folder + name):
                for line in Path(folder + name).read_text("utf-8-sig", "surrogateescape").split("\n"):
                    with contextlib.suppress(ValueError, re.error):
                        rule = GitIgnoreSpec.from_lines([line])
                        if not (searched and rule.match_file(searched)):
                            patterns += rule.patterns
    return [(folder, GitIgnoreSpec(patterns))] if patterns else []


def _ignored(path: str, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        if (verdict := spec.check_file(path.removeprefix(folder)).include) is not None:
            return verdict
    return False


def _judged_lines(name: str, regex: re.Pattern[str], multiline: bool) -> Iterator[tuple[str, bool]]:
    """Each line of a text file, and whether a match touches it."""
    with open(name, "rb") as file:
        encoding = sniff(file.read(SNIFFED))
        if encoding is None:
            return
        file.seek(len(encoding.bom))
        errors = "surrogateescape" if encoding.codec == "utf-8" else "replace"
        stream = io.TextIOWrapper(file, encoding.codec, errors, newline="\n")
        lines = (line.removesuffix("\n").removesuffix("\r") for line in stream)
        if not multiline:
            yield from ((line, bool(regex.search(line))) for line in lines)
            return
        kept = list(lines)
    text = "\n".join(kept) + "\n"
    touched: set[int] = set()
    number = position = 0
    for match in regex.finditer(text):
        number += text.count("\n", position, match.start())
        position = match.start()
        touched.update(range(number, number + match[0][:-1].count("\n") + 1))
    yield from ((line, index in touched) for index, line in enumerate(kept))


def _with_context(rows: Iterator[tuple[str, bool]], query: Query) -> Iterator[str]:
    earlier: deque[str] = deque(maxlen=query.context)
    owed, left = 0, query.per_file
    for number, (line, matches) in enumerate(rows, 1):
        row = f"{number}{':' if matches else '-'}{line[: MAX_WIDTH + 1]}"
        if matches and left:
            yield from (*earlier, row)
            earlier.clear()
            owed, left = query.context, left - 1
        elif owed:
            yield row
            owed -= 1
        elif left:
            earlier.append(row)
        else:
            return
