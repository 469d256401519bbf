"""One worked exchange, which teaches a small model the format better than a description does."""

from snaffle.core.messages import Reply, UserMessage
from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism

# It has the shape of a real prompt, and shows both ways to change a file.
_EXAMPLE = (
    UserMessage(
        "Files: app.ini, greet.py\n\n$ cat app.ini\nport = 8000\n$ cat greet.py\ndef greet(name):\n"
        "    return 'Helo, ' + name\n\nSet the port in app.ini to 9000, and fix the spelling in greet.py."
    ),
    Reply("```bash\nsed -i 's|port = 8000|port = 9000|' app.ini\n```"),
    UserMessage("app.ini changed:\n-port = 8000\n+port = 9000"),
    Reply("```bash\ncat > greet.py <<'EOF'\ndef greet(name):\n    return 'Hello, ' + name\nEOF\n```"),
    UserMessage("greet.py changed:\n-    return 'Helo, ' + name\n+    return 'Hello, ' + name"),
    Reply("Done."),
)


class Example(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if not offer.native:
            offer.example = _EXAMPLE
