"""What a trial that runs on another machine can ask for."""

from snaffle.core.errors import UsageError
from snaffle.evaluate.relay.routes import Route


def require_served(route: Route) -> Route:
    if route.choice.service.embedded:
        raise UsageError(
            f"{route.choice.name} runs inside snaffle, where these trials cannot reach it. "
            "Use --engine local, or serve the model and name that server."
        )
    return route
