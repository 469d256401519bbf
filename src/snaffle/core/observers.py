"""Hands each event to those that follow the log.

Nearly all of a long log is steps, and a resume replays it. So an observer can say which kinds it never needs.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from snaffle.core.events import Event

Observer = Callable[[Event], None]
F = TypeVar("F", bound=Callable[..., None])


def skips(*kinds: type[Event]) -> Callable[[F], F]:
    """Marks the function and not its class, so that an override is given every event again."""

    def mark(observe: Any) -> Any:
        observe.skipped = kinds
        return observe

    return mark


class Observers(dict[type[Event], list[Observer]]):
    """Those that want each kind of event, in their order."""

    def __init__(self, observers: Iterable[Observer] = ()) -> None:
        self._all = list(observers)

    def __missing__(self, kind: type[Event]) -> list[Observer]:
        self[kind] = [observe for observe in self._all if kind not in getattr(observe, "skipped", ())]
        return self[kind]
