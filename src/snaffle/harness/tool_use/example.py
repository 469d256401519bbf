"""One worked exchange, which teaches a small model the format better than a description does.

It has the shape of the real prompt, which shows a failing check if the user named one.
"""

from snaffle.core.messages import Message, Reply, UserMessage
from snaffle.harness.observation.command_feedback import WORKED
from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism

_WITH_CHECK = (
    "Files: age.py, test_age.py\n\n"
    "The check fails:\nself.assertTrue(is_adult(18))\nAssertionError: False is not true\n\n"
    "$ cat age.py\ndef is_adult(age):\n    return age > 18\n\nMake the check pass."
)
_WITHOUT = "Files: app.ini\n\n$ cat app.ini\n[server]\nport = 80\n\nMake the server listen on port 90."


def _exchange(task: str, file: str, old: str, new: str) -> tuple[Message, ...]:
    return (
        UserMessage(task),
        Reply(f"```bash\nsed -i 's|{old}|{new}|' {file}\n```"),
        UserMessage(f"{file} changed:\n-{old}\n+{new}\n{WORKED}"),
        Reply("Done."),
    )


class Example(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if offer.native:
            return
        if self.kernel.settings.verify:
            offer.example = _exchange(_WITH_CHECK, "age.py", "return age > 18", "return age >= 18")
        else:
            offer.example = _exchange(_WITHOUT, "app.ini", "port = 80", "port = 90")
