"""Asks again after a reply that is empty, cut off at the output limit, or unreadable."""

from collections.abc import Sequence
from typing import Annotated

from msgspec import Meta

from snaffle.core.events import CallFinished, CallStarted, Event, Replied
from snaffle.core.messages import Reply
from snaffle.core.observers import skips
from snaffle.core.settings import Section
from snaffle.core.tool import Invocation
from snaffle.harness.loop.standard import LoopMechanism
from snaffle.harness.mechanism import starts_attempt
from snaffle.harness.protocols import GO, Verdict, stuck

_ADVICE = {
    "empty": "Your reply was empty. Take the next step, or give your final answer.",
    "length": "Your reply hit the output limit. Carry on, in smaller pieces.",
    "malformed": "Your tool call could not be read. Send it again, with its arguments as one JSON object.",
}


def _fault(reply: Reply) -> str | None:
    if reply.calls:
        return None
    if reply.stop == "end":
        return None if reply.text.strip() else "empty"
    return reply.stop if reply.stop in _ADVICE else None


class UnfinishedReply(LoopMechanism):
    class Params(Section, frozen=True):
        tries: Annotated[int, Meta(ge=1, le=10)] = 3

    params: Params

    def reset(self) -> None:
        self._in_a_row = 0

    @skips(CallStarted, CallFinished)
    def observe(self, event: Event) -> None:
        if isinstance(event, Replied):
            self._in_a_row = self._in_a_row + 1 if _fault(event.reply) else 0
        elif starts_attempt(event):
            self.reset()

    async def review(self, reply: Reply, calls: Sequence[Invocation]) -> Verdict:
        fault = _fault(reply)
        if calls or fault is None:
            return GO
        if self._in_a_row > self.params.tries:
            return stuck(f"The model gave {self._in_a_row} unusable replies in a row ({fault}).")
        return Verdict("nudge", _ADVICE[fault])
