"""Numbers the task's requirements up front, so that answering them costs no extra turn."""

from snaffle.core.events import CallFinished, CallStarted, Event, Noted, Prompted, Replied
from snaffle.core.observers import skips
from snaffle.harness.context.standard import ContextMechanism
from snaffle.harness.requirements import listed, requirements


class ListRequirements(ContextMechanism):
    def reset(self) -> None:
        self._task: str | None = None

    @skips(Replied, CallStarted, CallFinished)
    def observe(self, event: Event) -> None:
        if isinstance(event, Prompted) and event.sets_task:
            self._task = event.message.text
        elif isinstance(event, Noted) and event.key == self.name:
            self._task = None

    async def prepare(self) -> None:
        task, self._task = self._task, None
        if task is None:
            return
        if found := requirements(task):
            self.note(f"Requirements:\n{listed(dict(enumerate(found, 1)))}", self.name)
        elif self.name in self.kernel.history.notes:
            self.kernel.emit(Noted("", self.name, self.name))
