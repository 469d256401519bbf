"""What the engine raises. `str(error)` is complete text for a person or a model; `details` is for scripts."""

from typing import Any

from snaffle.core.errors import SnaffleError

# Runbooks and runs are plain JSON values, since importing msgspec would double the time of `goto`.
Json = dict[str, Any]


class RunbookError(SnaffleError):
    """A bad runbook, an unknown run, state or edge, or a refused request."""

    kind = "error"

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details: Json = details


class Blocked(RunbookError):
    """A check or hook failed, and the run has not moved."""

    exit_code = 2
    kind = "blocked"


class EntryFailed(RunbookError):
    """The run has moved, but the new state's `in_hook` failed."""

    exit_code = 2
    kind = "moved_hook_failed"
