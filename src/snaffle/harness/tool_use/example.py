"""One worked exchange, which teaches a small model the format better than a description does."""

from snaffle.core.messages import Reply, UserMessage
from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism


class Example(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if not offer.native:
            offer.example = (
                UserMessage("Task: make the server in app.ini listen on port 9000."),
                Reply("```bash\ncat app.ini\n```"),
                UserMessage("[server]\nport = 8000"),
                Reply("```bash\nsed -i 's/port = 8000/port = 9000/' app.ini\n```"),
                UserMessage("app.ini changed:\n-port = 8000\n+port = 9000"),
                Reply("Done. The port is now 9000."),
            )
