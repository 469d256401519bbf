"""The words of mined and planted tasks."""

import re
from collections.abc import Mapping

from snaffle.core.text import printable
from snaffle.evaluate.authoring.ledger import Rejected

# Comparisons of instructions stop here, since what follows is the same in a whole set.
FOOTER = "\nThe repository is in /app."
_LONGEST_MESSAGE = 4000
_FEWEST_WORDS = 3
_MOST_SYMPTOMS = 3
_TRAILER = re.compile(r"^([\w-]+-by|change-id|git-svn-id|cc):.*|^\(cherry picked from .*", re.I | re.M)
_EMPTY_WORDS = re.compile(
    r"\b(a|an|the|and|for|to|of|in|some|more|minor|small|wip|fix(e[sd])?|bugs?|issues?|tests?|updated?|"
    r"add(ed|s)?|changes?|stuff|clean ?up|typo|review|comments?|feedback|address(ed)?|close[sd]|pr)\b",
    re.I,
)


def from_commit(message: str, interface: list[str], test_command: str) -> str:
    text = printable(_TRAILER.sub("", message)).strip()
    if len(text) > _LONGEST_MESSAGE:
        text = text[:_LONGEST_MESSAGE].rpartition("\n")[0] or text[:_LONGEST_MESSAGE]
    telling = _EMPTY_WORDS.sub("", re.sub(r"https?://\S+", "", text))
    # Chinese and Japanese have no spaces, so two of their characters count as a word.
    words = re.findall(r"[\u3040-\u9fff]{2}|[^\W\d_]{2,}", telling)
    if len(words) + len(interface) < _FEWEST_WORDS:
        raise Rejected("vague-message", f"The message does not say what to do: {text[:100]!r}")
    parts = ["Make this change to the project:", text]
    if interface:
        parts += [
            "The tests will use these, so keep to them exactly:",
            "\n".join(f"- {i}" for i in interface),
        ]
    return "\n\n".join(parts) + "\n" + _footer(test_command)


def from_symptoms(failures: Mapping[str, str], test_command: str) -> str:
    """A report of failing tests. It gives what they printed, and no traceback that would show the line."""
    parts = ["A bug has crept into this project's source. Find it and fix it. This is how it shows:"]
    for test, message in list(failures.items())[:_MOST_SYMPTOMS]:
        lines = [line[:200] for line in message.strip().splitlines()[:6]]
        quoted = "".join(f"\n    {line}" for line in lines)
        parts.append(f"The test `{test}` fails" + (f":\n{quoted}" if quoted else "."))
    if (more := len(failures) - _MOST_SYMPTOMS) > 0:
        parts.append(f"{more} more {'test fails' if more == 1 else 'tests fail'} too.")
    return printable("\n\n".join(parts)) + "\n" + _footer(test_command)


def _footer(test_command: str) -> str:
    return (
        f"{FOOTER} Tests that pass now must still pass, and changes to test files are discarded. "
        f"There is no network. Run tests like this:\n\n    {test_command}\n"
    )
