"""The older part of the history, which a summary or a digest replaces."""

from snaffle.core.history import Entry, History, tokens
from snaffle.core.messages import Reply
from snaffle.core.text import shorten
from snaffle.harness.context.standard import recent_start

_LABELS = {"prompt": "USER", "steer": "USER", "note": "NOTE", "reply": "AGENT", "result": "RESULT"}


def split_off(history: History, target: int) -> tuple[list[Entry], int]:
    """The entries to replace, if any would go, and the first event to keep (0 for none)."""
    lasting = history.lasting()
    fixed = history.prefix_tokens + sum(tokens(e.message) for e in history.entries if e.event in lasting)
    start = recent_start(history, (target - fixed) // 2)
    older = history.entries[:start]
    if not any(entry.kind == "reply" for entry in older):
        return [], 0
    return older, history.entries[start].event if start < len(history.entries) else 0


def as_text(entries: list[Entry], each: int | None = None) -> str:
    """A plain record, with results and arguments cut to `each` characters."""
    parts = []
    for entry in entries:
        message = entry.message
        text = shorten(message.text, each) if each and entry.kind == "result" else message.text
        for call in message.calls if isinstance(message, Reply) else ():
            text += f"\n{call.name} {shorten(call.arguments, each) if each else call.arguments}"
        parts.append(f"{_LABELS[entry.kind]}: {text.strip()}")
    return "\n\n".join(parts)
