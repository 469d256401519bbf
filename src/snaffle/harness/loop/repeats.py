"""Breaks a cycle of calls that keep giving the same results: nudge, then block, then stop."""

import re
from collections import deque
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from snaffle.core.events import CallFinished, CallStarted, Event, Replied
from snaffle.core.messages import Reply
from snaffle.core.observers import skips
from snaffle.core.settings import Section
from snaffle.core.tool import Invocation
from snaffle.harness.loop.standard import LoopMechanism
from snaffle.harness.mechanism import starts_attempt
from snaffle.harness.protocols import GO, Verdict, stuck

_LONGEST_CYCLE = 4
# "1 failed in 0.03s" is no progress on "in 0.02s". Only a number's first digit starts a match, or a long
# number would be read again from each of its digits.
_DURATION_END = re.compile(r"\.\d+ ?m?s\b")
_DURATION = re.compile(r"\d(?<!\d\d)\d*+\.\d++ ?m?s\b")


def _without_durations(text: str) -> str:
    # A search that starts at a point is many times quicker than one that starts at any digit.
    return _DURATION.sub("", text) if _DURATION_END.search(text) else text


def _signature(call: Invocation) -> int:
    return hash((call.name, msgspec.json.encode(call.arguments, order="sorted")))


class Repeats(LoopMechanism):
    class Params(Section, frozen=True):
        nudge_after: Annotated[int, Meta(ge=2, le=20)] = 3
        blocks: Annotated[int, Meta(ge=0, le=20)] = 2
        polls: Annotated[int, Meta(ge=2, le=200)] = 30  # replaces `nudge_after` while something is awaited

    params: Params

    def reset(self) -> None:
        self._steps: deque[list[tuple[int, int]]] = deque(maxlen=_LONGEST_CYCLE * (self.params.polls + 22))
        self._blocked = 0
        self._blocking = self._waiting = self._new_step = False

    @skips(CallStarted)
    def observe(self, event: Event) -> None:
        if isinstance(event, Replied):
            self._new_step, self._blocking = True, False
        elif isinstance(event, CallFinished) and not self._blocking:
            if self._new_step or not self._steps:
                self._steps.append([])
            self._new_step, self._blocked = False, 0
            output = event.output
            self._waiting = output.running or "sleep " in str(event.call.arguments.get("command", ""))
            # Waiting a while for a job that is still running is work, however often it is done.
            result = (
                event.id if output.running and event.seconds >= 1 else _without_durations(output.text[-4000:])
            )
            self._steps[-1].append((_signature(event.call), hash((result, len(output.text) // 50))))
        elif self.fired(event) == "refuse":
            self._blocked += 1
            self._blocking = True
        elif starts_attempt(event):
            self.reset()

    def _cycle(self) -> tuple[int, int]:
        """The length of the cycle that the last steps have gone round too often, and the rounds past that."""
        waiting = self._waiting or self.kernel.jobs_running
        allowed = self.params.polls if waiting else self.params.nudge_after
        steps = self._steps
        for length in range(1, _LONGEST_CYCLE + 1):
            same = 0
            while same + length < len(steps) and steps[-1 - same] == steps[-1 - same - length]:
                same += 1
            if same + length >= allowed * length:
                return length, same + length - allowed * length
        return 0, 0

    async def review(self, reply: Reply, calls: Sequence[Invocation]) -> Verdict:
        length, _ = self._cycle()
        if not length or [_signature(call) for call in calls] != [call for call, _ in self._steps[-length]]:
            return GO
        if self._blocked >= self.params.blocks:
            return stuck(f"The model kept repeating the same {calls[0].name} call with the same result.")
        return Verdict("refuse", "This has given the same result every time. Do something different.")

    async def reflect(self, results: Sequence[CallFinished]) -> Verdict:
        length, beyond = self._cycle()
        if not length or beyond:
            return GO
        what = "call" if length == 1 else f"{length} steps"
        return Verdict("nudge", f"You keep repeating the same {what} with the same result. Try another way.")
