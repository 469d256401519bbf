"""What the model is sent, derived from the log's events and from nothing else."""

from typing import NamedTuple

from msgspec.structs import replace

from snaffle.core.events import (
    CARRY_ON,
    CallFinished,
    CallStarted,
    Compacted,
    Configured,
    Event,
    Noted,
    Prompted,
    Replied,
)
from snaffle.core.messages import Message, Reply, ToolResult, UserMessage
from snaffle.core.tool import Invocation, Output

CHARS_PER_TOKEN = 3.5
_IMAGE_TOKENS = 1_500
_OLD_PROMPT_CHARS = 12_000  # of earlier turns' prompts that survive a compaction, besides the first


class Entry(NamedTuple):
    event: int
    message: Message
    kind: str  # prompt, steer, note, reply or result
    key: str = ""


def tokens(message: Message) -> int:
    """A cautious guess, for text that the provider has not counted yet."""
    if isinstance(message, Reply):
        chars = len(message.text) + len(message.reasoning)
        for call in message.calls:
            chars += len(call.arguments) + 20
        return 4 + int(chars / CHARS_PER_TOKEN)
    # Other scripts take about a token for each character, which their length in bytes reflects.
    size = len(message.text) if message.text.isascii() else len(message.text.encode(errors="replace"))
    return 4 + int(size / CHARS_PER_TOKEN) + _IMAGE_TOKENS * len(message.images)


class History:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.messages: list[Message] = []
        self.configured: Configured | None = None
        self.open_calls: dict[str, Invocation] = {}  # each still needs its result
        self.started_calls: set[str] = set()
        self.notes: dict[str, Noted] = {}  # the latest under each key
        self.rewritten = 0  # how many messages were written under another prefix
        self.tokens = 0  # the size of the next request, as far as it is known
        self.retrying = False  # an attempt at the present prompt has been rolled back
        self.task = ""  # the last prompt that did more than resume
        self._guessed = 0
        self._held: list[Entry] = []
        self._prefixes: dict[str, object] = {}

    def apply(self, event: Event) -> None:
        match event:
            case Replied(reply=reply):
                if self.open_calls:
                    self._give_up_open_calls(event.id)
                self._add(Entry(event.id, reply, "reply"))
                self.open_calls = {call.id: Invocation(call.id, call.name) for call in reply.calls}
                # Some servers drop the start of a long prompt in silence, and count only what is left.
                if reply.usage.input > self._guessed / 3:
                    self.tokens = reply.usage.input + reply.usage.output
            case CallStarted(call=call):
                if call.id in self.open_calls or not call.native:
                    self.open_calls[call.id] = call
                    self.started_calls.add(call.id)
            case CallFinished():
                self._finish(event)
            case Prompted():
                self.retrying &= event.steer
                self.task = event.message.text if event.sets_task else self.task
                self._say(Entry(event.id, event.message, "steer" if event.steer else "prompt"))
            case Noted():
                if event.key:
                    self.notes[event.key] = event
                if event.text:
                    self._say(Entry(event.id, UserMessage(event.text), "note", event.key))
            case Configured():
                prefix = (event.system, event.tools, event.example)
                if self._prefixes.get(event.profile, prefix) != prefix:
                    self.rewritten = len(self.messages)
                self._prefixes[event.profile], self.configured = prefix, event
                self._recount()
            case Compacted():
                self._give_up_open_calls(event.id)
                self.retrying |= event.kind == "restart"
                self.entries = self._trimmed(event) if event.kind == "trim" else self._cut(event)
                self.messages = [entry.message for entry in self.entries]
                self.rewritten = len(self.messages)
                self._recount()

    @property
    def prefix_tokens(self) -> int:
        if self.configured is None:
            return 0
        chars = len(self.configured.system) + sum(len(str(tool)) for tool in self.configured.tools)
        return int(chars / CHARS_PER_TOKEN) + sum(map(tokens, self.configured.example))

    def _give_up_open_calls(self, event: int) -> None:
        """Only a log from which a damaged line was removed goes on past a call with no result."""
        for call in list(self.open_calls.values()):
            self._finish(CallFinished(call, Output("Its result was lost.", is_error=True), id=event - 1))

    def _finish(self, event: CallFinished) -> None:
        call, output = event.call, event.output
        asked = self.open_calls.pop(call.id, None)
        self.started_calls.discard(call.id)
        if asked and asked.native:  # A provider rejects a result without its call.
            result = ToolResult(call.id, output.text, output.images, output.is_error, output.revealed)
            self._add(Entry(event.id, result, "result"))
        else:
            self._held.append(Entry(event.id, UserMessage(output.text, output.images), "result"))
        if self._held and not self.open_calls:
            for entry in self._held:
                self._add(entry)
            self._held.clear()

    def _say(self, entry: Entry) -> None:
        """Nothing may come between a call and its result."""
        if self.open_calls:
            self._held.append(entry)
        else:
            self._add(entry)

    def _add(self, entry: Entry) -> None:
        self.entries.append(entry)
        self.messages.append(entry.message)
        size = tokens(entry.message)
        self.tokens += size
        self._guessed += size

    def _recount(self) -> None:
        self.tokens = self._guessed = self.prefix_tokens + sum(map(tokens, self.messages))

    def _trimmed(self, event: Compacted) -> list[Entry]:
        return [
            entry._replace(message=replace(entry.message, text=event.replaced[entry.event], images=()))
            if entry.event in event.replaced and not isinstance(entry.message, Reply)
            else entry
            for entry in self.entries
        ]

    def _cut(self, event: Compacted) -> list[Entry]:
        # The cut moves back to the start of its step, so that no result loses its call.
        starts = [n for n, e in enumerate(self.entries) if e.kind == "reply" and e.event <= event.keep_from]
        at = (starts[-1] if starts else 0) if event.keep_from else len(self.entries)
        note = [Entry(event.id, UserMessage(event.note), "note")] if event.note else []
        lasting = self.lasting()
        return [*(entry for entry in self.entries[:at] if entry.event in lasting), *note, *self.entries[at:]]

    def lasting(self) -> set[int]:
        """The events whose messages no compaction removes: the task, and the latest keyed notes."""
        kept = {note.id for note in self.notes.values()}
        said = [entry for entry in self.entries if entry.kind in ("prompt", "steer")]
        room, current = _OLD_PROMPT_CHARS, True
        for entry in reversed(said):
            room -= 0 if current else len(entry.message.text)
            if room >= 0 or entry is said[0]:
                kept.add(entry.event)
            current = current and (entry.kind != "prompt" or entry.message.text == CARRY_ON)
        return kept
