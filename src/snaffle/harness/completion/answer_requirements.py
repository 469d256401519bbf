"""After a change, wants a word on each of the task's requirements."""

import re

from snaffle.core.events import CallFinished, CallStarted, Event, Prompted, Replied
from snaffle.core.messages import Reply
from snaffle.core.observers import skips
from snaffle.harness.completion.standard import CompletionMechanism
from snaffle.harness.mechanism import starts_attempt
from snaffle.harness.protocols import GO, Verdict
from snaffle.harness.requirements import listed, requirements


class AnswerRequirements(CompletionMechanism):
    def reset(self) -> None:
        self._task = ""
        self._answered: set[int] = set()

    @skips(CallStarted, CallFinished)
    def observe(self, event: Event) -> None:
        if isinstance(event, Replied) and not event.reply.calls:
            self._answered.update(map(int, re.findall(r"\bR(\d\d?)\b\W+\w", event.reply.text)))
        elif isinstance(event, Prompted):
            if event.sets_task:
                self._task, self._answered = event.message.text, set()
        elif starts_attempt(event):
            self._answered = set()

    async def judge(self, reply: Reply) -> Verdict:
        unanswered = {
            n: text for n, text in enumerate(requirements(self._task), 1) if n not in self._answered
        }
        if not unanswered or not await self.kernel.changes():
            return GO
        numbers = ", ".join(f"R{number}" for number in unanswered)
        return Verdict("refuse", f"These requirements are unanswered: {numbers}.\n{listed(unanswered)}")
