"""Which names a few typed letters stand for."""

import heapq
import re
from collections.abc import Iterable, Sequence

_MOST_RANKED = 3_000


def best(word: str, names: Sequence[str], most: int = 50) -> list[str]:
    """Names that hold the word come before those that only hold its letters in order."""
    word = word.lower()
    found = [name for name in names if word in name.lower()]
    if len(found) < most:
        # Possessive, so that a near miss costs one pass over the name.
        letters = re.compile("".join(f"[^{re.escape(c)}]*+{re.escape(c)}" for c in word), re.IGNORECASE)
        found += [name for name in names if letters.match(name) and word not in name.lower()]
    elif len(found) > _MOST_RANKED:
        found = sorted(found, key=len)[:_MOST_RANKED]

    def rank(name: str) -> tuple[bool, bool, bool, int, str]:
        lower = name.lower()
        last = lower.rstrip("/").rpartition("/")[2]
        starts = last.startswith(word) or lower.startswith(word)
        return word not in lower, not starts, word not in last, len(name), name

    return heapq.nsmallest(most, found[: 2 * _MOST_RANKED], key=rank)


def with_folders(paths: Iterable[str]) -> list[str]:
    found: dict[str, None] = {}
    for path in paths:
        found[path] = None
        while (path := path.rpartition("/")[0]) and f"{path}/" not in found:
            found[f"{path}/"] = None
    return list(found)
