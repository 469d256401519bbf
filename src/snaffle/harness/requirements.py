"""The separate things that a task asks for, found without a model."""

import re

_MOST = 20
_LONGEST_TASK = 8_000  # past this, a prompt is mostly pasted material
_ITEM = re.compile(r"^\s*(?:[-*•]|\d+[.)])\s+(?:\[ \]\s*)?(\S.*)", re.MULTILINE)
_DEMAND = re.compile(
    r"\b(must|should|needs? to|make sure)\b|^(?:(?:also|then|and|please|finally),? )*(add|build|change"
    r"|convert|create|delete|do not|don't|document|ensure|fix|implement|install|keep|leave|make|move|never"
    r"|print|remove|rename|replace|return|save|set|sort|start|support|update|use|write)\b",
    re.IGNORECASE,
)


def requirements(task: str) -> list[str]:
    """The list items and the demanding sentences, if there are at least two."""
    prose = re.sub(r"```.*?(```|\Z)|<stdin>.*", "", task[:_LONGEST_TASK], flags=re.DOTALL)
    found: list[str] = []
    for line in prose.splitlines():
        if item := _ITEM.match(line):
            found.append(item[1].strip())
        else:
            sentences = re.split(r"(?<=[.!?])\s+", line.strip())
            found += [s for s in sentences if _DEMAND.search(s) and not s.endswith(("?", ":"))]
    return [text[:160] for text in dict.fromkeys(found)][:_MOST] if len(found) > 1 else []


def listed(numbered: dict[int, str]) -> str:
    lines = "\n".join(f"R{number}. {text}" for number, text in numbered.items())
    form = "`R1: met or not, and how you know`"
    return f"{lines}\nIf you change anything, end your answer with a line for each: {form}."
