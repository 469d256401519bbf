"""What a matrix may cost, before it runs."""

from collections.abc import Sequence

from snaffle.core.messages import Usage
from snaffle.evaluate.relay.routes import Route
from snaffle.evaluate.task import Task

# Guesses, as (steps, prompt tokens a step, output tokens a step), at a quick and at a slow trial.
_SHORT = ((3, 3_000, 100), (15, 8_000, 400))
_LONG = ((8, 6_000, 200), (60, 40_000, 800))
_SHORT_SECONDS = 600
_CACHED = 0.8


def cost_range(route: Route | None, tasks: Sequence[Task]) -> tuple[float, float] | None:
    """Dollars for one trial of each task, low and high. None if the price is unknown."""
    if route is None:
        return 0.0, 0.0
    if route.tariff is None:
        return None
    totals = [0.0, 0.0]
    for task in tasks:
        short = task.agent_seconds is not None and task.agent_seconds <= _SHORT_SECONDS
        for end, (steps, prompt, output) in enumerate(_SHORT if short else _LONG):
            totals[end] += steps * route.tariff.cost(Usage(prompt, output, int(prompt * _CACHED)))
    return totals[0], totals[1]
