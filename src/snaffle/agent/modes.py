"""Changing the permission mode in mid-conversation, so that the model knows of it."""

from snaffle.agent.kernel import Kernel
from snaffle.core.events import Noted
from snaffle.core.settings import Mode

_KEY = "mode"
_CYCLE: tuple[Mode, ...] = ("default", "acceptEdits", "plan")
_PLANNING = "Plan mode is on: only read, and change nothing. End with a plan for the user to approve."
_WORKING = "Plan mode is off: you may make changes again."


def following(kernel: Kernel) -> Mode:
    """The next mode in turn. The one that the run started in is among them."""
    first = kernel.settings.permissions.mode
    cycle = [*_CYCLE, *([first] if first and first not in (*_CYCLE, "manual") else [])]
    mode = kernel.permissions.mode
    return cycle[(cycle.index(mode) + 1) % len(cycle)] if mode in cycle else cycle[0]


def switch(kernel: Kernel, mode: Mode) -> None:
    """The model hears only of a change since its last request, however often the mode was turned."""
    kernel.permissions.mode = mode
    kernel.inbox[:] = [each for each in kernel.inbox if not (isinstance(each, Noted) and each.key == _KEY)]
    told = kernel.history.notes.get(_KEY)
    if (mode == "plan") != (told is not None and told.text == _PLANNING):
        kernel.inbox.append(Noted(_PLANNING if mode == "plan" else _WORKING, "user", _KEY))
