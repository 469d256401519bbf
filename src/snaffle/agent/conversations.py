"""A folder's conversations, as a picker lists them."""

import shutil
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from snaffle.agent.conversation import Conversation
from snaffle.core import store
from snaffle.core.events import Configured, Notice, Prompted, Recorded, Started
from snaffle.core.host import Host
from snaffle.core.log import is_open, read_events

_MOST_LISTED = 200
_HEAD_LINES = 200


class Listed(NamedTuple):
    id: str
    title: str  # its first prompt
    changed: float
    open: bool  # in another process


def recent(host: Host) -> list[Listed]:
    """Newest first. Only the start of each log is read."""
    found = ((path, _first_prompt(path)) for path in store.list_logs(host)[:_MOST_LISTED])
    return [Listed(p.parent.name, title, p.stat().st_mtime, is_open(p)) for p, title in found if title]


def _first_prompt(path: Path) -> str:
    try:
        with path.open("rb") as file:
            line = next(x for x in islice(file, _HEAD_LINES) if x.startswith(b'{"type":"Prompted"'))
        return msgspec.json.decode(line, type=Prompted).message.text[:500] or "(a picture)"
    except (OSError, StopIteration, ValueError):
        return ""


def discard_if_empty(conversation: Conversation) -> bool:
    """Remove a closed conversation in which nothing happened, which `--continue` would otherwise pick."""
    if conversation.history.messages:
        return False
    events = read_events(conversation.path)
    if not all(isinstance(event, Started | Configured | Recorded | Notice) for event in events):
        return False
    if isinstance(events[0], Started) and events[0].project:  # It is the way back to its worktree.
        return False
    shutil.rmtree(conversation.path.parent, ignore_errors=True)
    return True
