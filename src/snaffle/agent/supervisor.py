"""A part of the kernel that oversees a whole turn, as a runbook does. No harness can switch one off."""

from snaffle.core.tool import Action, Tool
from snaffle.harness.protocols import GO, Verdict


class Supervisor:
    def tools(self) -> dict[str, Tool]:
        """Tools of its own, offered whatever the profile says."""
        return {}

    async def begin(self, task: str) -> None:
        """After a turn's prompt has been logged."""

    async def before_request(self) -> None:
        """Before each request, after any compaction. No call is open."""

    def objection(self, action: Action) -> str | None:
        """Why a call may not run now. It binds subagents too."""
        return None

    async def veto(self, answer: str) -> Verdict:
        """When the harness says done: `go` agrees, `refuse` sends it back, `stop` ends it otherwise."""
        return GO

    async def close(self) -> None:
        """When the agent closes."""
