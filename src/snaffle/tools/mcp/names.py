"""Names that every provider accepts, that differ, and that are the same in every run."""

import hashlib
import re
from collections import Counter
from collections.abc import Collection

_LONGEST, _LONGEST_SERVER = 64, 32


def _legal(name: str) -> str:
    return re.sub("[^A-Za-z0-9_-]", "_", name)


def _hashed(start: str, name: str, length: int) -> str:
    return f"{start[: length - 9]}_{hashlib.sha256(ascii(name).encode()).hexdigest()[:8]}"


def canonical(server: str, name: str) -> str:
    """What rules and hooks see. It may be long, and two tools may share it."""
    return f"mcp__{_legal(server)}__{_legal(name)}"


def prefixes(servers: Collection[str]) -> dict[str, str]:
    """How each server's names start. None is the start of another, so a name tells its server."""
    uses, found = Counter(map(_legal, servers)), {}
    for server in servers:
        label = _legal(server)
        clashes = label != server and uses[label] > 1
        if clashes or len(label) > _LONGEST_SERVER or "__" in f"{label}_":
            label = _hashed(
                re.sub("_+", "_", label)[: _LONGEST_SERVER - 9].rstrip("_"), server, _LONGEST_SERVER
            )
        found[server] = f"mcp__{label}__"
    return found


def offered(prefix: str, names: Collection[str]) -> dict[str, str]:
    """The name that the model gets for each of one server's own."""
    uses, found = Counter(map(_legal, names)), {}
    for name in names:
        whole = prefix + _legal(name)
        clashes = _legal(name) != name and uses[_legal(name)] > 1
        found[name] = _hashed(whole, name, _LONGEST) if clashes or len(whole) > _LONGEST else whole
    return found
