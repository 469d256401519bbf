"""Where conversations are kept, and finding one again."""

import hashlib
import os
import re
from pathlib import Path

from snaffle.core.errors import UsageError
from snaffle.core.host import Host

LOG_NAME = "log.jsonl"


def new_id() -> str:
    """A random UUID, which is what scripts written for other agents expect."""
    digits = os.urandom(16).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def _folder(host: Host) -> Path:
    return host.state_dir / "conversations" / hashlib.sha256(os.fsencode(host.workspace)).hexdigest()[:16]


def log_path(host: Host, conversation: str) -> Path:
    return _folder(host) / _checked(conversation) / LOG_NAME


def list_logs(host: Host) -> list[Path]:
    """This workspace's conversations, newest first."""
    return sorted(_folder(host).glob(f"*/{LOG_NAME}"), key=lambda path: -path.stat().st_mtime_ns)


def find_log(host: Host, conversation: str | None) -> Path:
    """The conversation whose id starts with the given text, or else this workspace's latest."""
    if conversation is None:
        if logs := list_logs(host):
            # A start that came to nothing must not hide the real work from --continue, status and undo.
            return next(filter(_has_prompt, logs), logs[0])
        raise UsageError(f"There is no conversation in {host.workspace} yet. Start one with `snaffle -p`.")
    everywhere = _folder(host).parent
    start = _checked(conversation)
    if (here := log_path(host, start)).is_file():  # Scripts give the same id in many folders.
        return here
    for pattern in (f"*/{start}/{LOG_NAME}", f"*/{start}*/{LOG_NAME}", f"*/*/subagents/{start}*/{LOG_NAME}"):
        found = list(everywhere.glob(pattern))
        if len(found) == 1:
            return found[0]
        if found:
            raise UsageError(f"{len(found)} conversations start with {conversation!r}. Give more of the id.")
    raise UsageError(f"No conversation has the id {conversation!r}. `snaffle log --list` shows them.")


def _has_prompt(path: Path) -> bool:
    with path.open("rb") as file:
        return any(b'"Prompted"' in line[:30] for line in file)


def _checked(conversation: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w-]{0,63}", conversation, re.ASCII):
        raise UsageError(f"{conversation!r} is not a conversation id. `snaffle log --list` shows them.")
    return conversation
