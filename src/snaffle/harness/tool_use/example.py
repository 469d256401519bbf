"""One worked exchange, which teaches a small model the format better than a description does."""

from snaffle.core.messages import Reply, UserMessage
from snaffle.harness.observation.command_feedback import WORKED
from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism

_SHOWN = "Files: greet.py\n\n$ cat greet.py\ndef greet(name):\n    return 'Helo, ' + name"
_EXAMPLE = (
    UserMessage(f"{_SHOWN}\n\nfix the greeting"),
    Reply("```bash\nsed -i 's|Helo|Hello|' greet.py\n```"),
    UserMessage(f"greet.py changed:\n-    return 'Helo, ' + name\n+    return 'Hello, ' + name\n{WORKED}"),
    Reply("Done."),
)


class Example(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if not offer.native:
            offer.example = _EXAMPLE
