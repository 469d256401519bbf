"""What an agent shares with all of its subagents."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from snaffle.agent.approvals import Approvals
from snaffle.core.budget import Budget
from snaffle.core.errors import UsageError
from snaffle.core.events import Emit
from snaffle.core.host import Host
from snaffle.core.model import Model
from snaffle.core.settings import Settings
from snaffle.core.tool import Action, Tool
from snaffle.harness.definition import Harness
from snaffle.models import prices
from snaffle.models.choice import Choice, choose
from snaffle.models.client import connect, connected_choice
from snaffle.system.threads import in_thread

if TYPE_CHECKING:
    from snaffle.tools.mcp.servers import Servers


@dataclass
class Team:
    host: Host
    settings: Settings
    harness: Harness
    budget: Budget
    approvals: Approvals
    transcript: Path
    bundle: frozenset[str] = frozenset()  # the harness's optional mechanisms that were chosen for the task
    tools: list[Tool] = field(default_factory=list)  # the user's own, and those of installed packages
    # Each says why an allowed call may not run after all, if so.
    guards: list[Callable[[Action], Awaitable[str | None]]] = field(default_factory=list)
    servers: "Servers | None" = None
    server_names: list[str] = field(default_factory=list)
    _connected: dict[tuple[str, object], tuple[Choice, Model]] = field(default_factory=dict)

    async def model(self, name: str | None, user: object, emit: Emit) -> tuple[Choice, Model]:
        """A connection to the named model, or to the settings' own.

        Each `user` has its own, since a connection keeps the encoding of one history. An embedded model is
        too large to load twice, and is shared.
        """
        choice = choose(self.settings, self.host, name)
        key = (choice.name, None if choice.service.embedded else user)
        if key not in self._connected:
            if self.settings.max_budget_usd and not await in_thread(
                lambda: prices.price_known(choice, self.host)
            ):
                raise UsageError(
                    f"--max-budget-usd cannot hold: the price of {choice.name} is unknown. "
                    "Give its prices in a profile, or use --max-turns or --max-time."
                )
            model = await connect(choice, self.settings, self.host, emit)
            self._connected[key] = connected_choice(model, choice), model
        return self._connected[key]

    async def release(self, user: object) -> None:
        for key in [key for key in self._connected if key[1] is user]:
            await self._connected.pop(key)[1].close()

    async def close(self) -> None:
        if self.servers:
            await self.servers.close()
        while self._connected:
            await self._connected.popitem()[1][1].close()
