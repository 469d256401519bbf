"""With no check from the user, asks the model to check its own changes."""

import re

from snaffle.core.events import CallFinished, CallStarted, Event, Replied
from snaffle.core.messages import Reply
from snaffle.core.observers import skips
from snaffle.core.text import shorten
from snaffle.harness.checks import is_check, is_lookup
from snaffle.harness.completion.standard import CompletionMechanism
from snaffle.harness.mechanism import starts_attempt
from snaffle.harness.protocols import GO, Verdict

_PROSE = re.compile(
    r"\.(md|markdown|rst|adoc)$|(^|/)(README|CHANGELOG|CHANGES|NEWS|AUTHORS|LICENSE|NOTICE)(\.txt)?$",
    re.IGNORECASE,
)


class OwnCheck(CompletionMechanism):
    def reset(self) -> None:
        self._not_allowed = False

    @skips(Replied, CallStarted)
    def observe(self, event: Event) -> None:
        """A model that tried to run a check and was not allowed to gains nothing by being sent back."""
        if isinstance(event, CallFinished) and event.output.refused:
            self._not_allowed |= is_check(str(event.call.arguments.get("command", "")))
        elif starts_attempt(event):
            self.reset()

    async def judge(self, reply: Reply) -> Verdict:
        if self.kernel.settings.verify or self._not_allowed or not (changed := await self.kernel.changes()):
            return GO
        check = await self.kernel.own_check()
        # Prose has no test to pass, and a `grep` that no longer finds a typo is no failure.
        if all(map(_PROSE.search, changed)) and (check is None or is_lookup(check.command)):
            return GO
        if check is None:
            return Verdict(
                "refuse",
                "No check has passed since the last change.\nRun the tests, or another command that fails if "
                "the work is wrong (no pipe or `||` after it). Then give your whole answer again.",
            )
        if check.exit_code != 0:
            failed = f"The last check failed: `{shorten(check.command, 200)}`."
            return Verdict("refuse", f"{failed}\nFix the cause, and run a check that passes.")
        return GO
