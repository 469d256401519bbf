"""What all mechanisms have in common, and the modules that are made of them."""

from collections.abc import Sequence
from typing import Any, ClassVar, Generic, TypeVar

from msgspec.structs import replace

from snaffle.core.events import Compacted, Event, Fired, Noted, Prompted
from snaffle.core.observers import Observers
from snaffle.core.settings import Section
from snaffle.harness.protocols import Kernel, Verdict


class Mechanism:
    """One behaviour with a switch. A subclass declares its parameters in a nested `Params` class."""

    module: ClassVar[str]
    Params: ClassVar[type[Section]] = Section
    params: Any

    def __init__(self, name: str, params: Section, kernel: Kernel) -> None:
        self.name, self.params, self.kernel = name, params, kernel
        self.reset()

    def reset(self) -> None:
        """Set the state that a fresh conversation starts with."""

    def observe(self, event: Event) -> None:
        """Follow the log. Resuming replays it, so state that is kept here survives a restart."""

    async def close(self) -> None:
        """Stop whatever this started."""

    def fire(self, detail: str = "", **data: Any) -> None:
        """Record that this mechanism acted."""
        self.kernel.emit(Fired(self.module, self.name, detail, data))

    def note(self, text: str, key: str = "") -> None:
        """Tell the model something. The latest note under a key survives compaction."""
        self.fire()
        self.kernel.emit(Noted(text, self.name, key))

    def fired(self, event: Event) -> str | None:
        """The detail of an event that this mechanism fired."""
        mine = isinstance(event, Fired) and (event.module, event.mechanism) == (self.module, self.name)
        return event.detail if mine and isinstance(event, Fired) else None

    def signed(self, verdict: Verdict) -> Verdict:
        """Record a verdict as this mechanism's."""
        self.fire(verdict.kind)
        return replace(verdict, source=self.name)


def starts_attempt(event: Event) -> bool:
    """Whether the model starts afresh here, on new words from the user or after a roll-back."""
    return isinstance(event, Prompted) or (isinstance(event, Compacted) and event.kind == "restart")


M = TypeVar("M", bound=Mechanism)


class Variant(Generic[M]):
    """A module as an ordered list of mechanisms."""

    Params: ClassVar[type[Section]] = Section
    params: Any

    def __init__(self, params: Section, mechanisms: Sequence[M], kernel: Kernel) -> None:
        self.params, self.mechanisms, self.kernel = params, mechanisms, kernel
        self._observers = Observers(m.observe for m in mechanisms if type(m).observe is not Mechanism.observe)

    def observe(self, event: Event) -> None:
        for observe in self._observers[type(event)]:
            observe(event)

    async def close(self) -> None:
        for mechanism in self.mechanisms:
            await mechanism.close()
