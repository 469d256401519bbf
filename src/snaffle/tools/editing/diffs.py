"""Unified diffs."""

from snaffle.tools.editing.encoding import decode
from snaffle.tools.editing.lines import Splice, differences


def unified(name: str, old: bytes | None, new: bytes | None, context: int) -> str:
    """The diff of one file. None stands for a file that does not exist."""
    source, target = ("/dev/null" if data is None else name for data in (old, new))
    rows = [f"--- {source}\n", f"+++ {target}\n"]
    before, after = _lines(old), _lines(new)
    if before is None or after is None:
        return "".join(rows) + "Binary files differ\n"
    growth = 0
    for group in _groups(differences(before, after), context):
        first, last = max(0, group[0].start - context), min(len(before), group[-1].stop + context)
        body, done = [], first
        for start, stop, added in group:
            body += [" " + line for line in before[done:start]]
            body += ["-" + line for line in before[start:stop]] + ["+" + line for line in added]
            done = stop
        body += [" " + line for line in before[done:last]]
        gained = sum(len(added) - (stop - start) for start, stop, added in group)
        rows.append(
            f"@@ -{_range(first, last - first)} +{_range(first + growth, last - first + gained)} @@\n"
        )
        rows += body
        growth += gained
    return "".join(rows)


def _lines(data: bytes | None) -> list[str] | None:
    decoded = decode(data or b"")
    if decoded is None:
        return None
    *whole, rest = decoded[0].split("\n")
    return [line + "\n" for line in whole] + ([rest + "\n\\ No newline at end of file\n"] if rest else [])


def _groups(splices: list[Splice], context: int) -> list[list[Splice]]:
    groups: list[list[Splice]] = []
    for splice in splices:
        if not groups or splice.start - groups[-1][-1].stop > 2 * context:
            groups.append([])
        groups[-1].append(splice)
    return groups


def _range(start: int, count: int) -> str:
    return f"{start + 1 if count else start},{count}"
