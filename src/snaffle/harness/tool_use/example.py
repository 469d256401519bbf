"""A worked example, which teaches a small model the format better than a description does.

It has the shape of the real prompt, which shows a failing check if the user named one.
"""

from snaffle.core.messages import Message, Reply, UserMessage
from snaffle.harness.observation.command_feedback import WORKED
from snaffle.harness.protocols import Offer
from snaffle.harness.tool_use.standard import ToolUseMechanism


def _exchange(task: str, command: str, result: str) -> tuple[Message, ...]:
    return (
        UserMessage(task),
        Reply(f"```bash\n{command}\n```"),
        UserMessage(f"{result}\n{WORKED}"),
        Reply("Done."),
    )


_WITH_CHECK = _exchange(
    "Files: age.py, test_age.py\n\n"
    "The check fails:\nself.assertTrue(is_adult(18))\nAssertionError: False is not true\n\n"
    "$ cat age.py\ndef is_adult(age):\n    return age > 18\n\nMake the check pass.",
    "sed -i 's|return age > 18|return age >= 18|' age.py",
    "age.py changed:\n-return age > 18\n+return age >= 18",
)
# Without a way to write a file, the model types Python straight into the shell.
_WITHOUT = _exchange(
    "Files: greet.py\n\n$ cat greet.py\ndef greet(name):\n    return 'Hi ' + name\n\n"
    "Change `greet` in `greet.py` so that it shouts the name.",
    "cat > greet.py <<'EOF'\ndef greet(name):\n    return 'Hi ' + name.upper()\nEOF",
    "greet.py changed:\n-    return 'Hi ' + name\n+    return 'Hi ' + name.upper()",
) + _exchange(
    "Files: pets.txt\n\n$ cat pets.txt\nRex dog\nTom cat\n\n"
    "Write the first column of `pets.txt` to `names.txt`.",
    "awk '{print $1}' pets.txt > names.txt",
    "names.txt was created:\nRex\nTom",
)


class Example(ToolUseMechanism):
    def offer(self, offer: Offer) -> None:
        if not offer.native:
            offer.example = _WITH_CHECK if self.kernel.settings.verify else _WITHOUT
