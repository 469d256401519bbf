"""Files that hold what was taken out of the context."""

import contextlib
import os

from snaffle.tools.workspace import Workspace


def keep(workspace: Workspace, name: str, text: str) -> str:
    """Save a text, and return its path. A full disk gives an empty string: the work matters more."""
    path = workspace.artifacts / f"{name}-{os.urandom(2).hex()}.txt"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8", errors="replace")
    except OSError:
        with contextlib.suppress(OSError):
            path.unlink()
        return ""
    return str(path)
