"""Shows the plan again when it has drifted far back, and after a compaction."""

from typing import Annotated

from msgspec import Meta

from snaffle.core.events import CallFinished, CallStarted, Compacted, Event, Replied
from snaffle.core.observers import skips
from snaffle.core.settings import Section
from snaffle.harness.context.standard import ContextMechanism
from snaffle.tools.plan import plan_steps


class PlanReminder(ContextMechanism):
    class Params(Section, frozen=True):
        steps: Annotated[int, Meta(ge=1, le=200)] = 15

    params: Params

    def reset(self) -> None:
        self._plan: list[tuple[bool, str]] = []
        self._age = 0
        self._lost = False

    @skips(CallStarted)
    def observe(self, event: Event) -> None:
        if isinstance(event, Replied):
            self._age += 1
        elif isinstance(event, CallFinished) and event.call.name == "Plan" and not event.output.is_error:
            self._plan, self._age, self._lost = plan_steps(event.call), 0, False
        elif isinstance(event, Compacted) and event.kind == "restart":
            self.reset()
        elif isinstance(event, Compacted) and event.kind != "trim":
            self._lost = True
        elif self.fired(event) is not None:
            self._age, self._lost = 0, False

    async def prepare(self) -> None:
        drifted = self._age >= self.params.steps and not all(done for done, _ in self._plan)
        if self._plan and (drifted or self._lost):
            self.note(
                "Your plan:\n" + "\n".join(f"[{'x' if done else ' '}] {text}" for done, text in self._plan)
            )
