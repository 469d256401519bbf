"""Repairs arguments that are nearly JSON, unless they look cut off."""

import json
import re

from snaffle.core.text import well_formed
from snaffle.harness.tool_use.standard import Draft, ToolUseMechanism, decode
from snaffle.tools.toolbox import Toolbox

_LONGEST = 200_000
_STRINGS = re.compile(r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'""", re.DOTALL)


def _whole(text: str) -> bool:
    """Whether all that was opened is closed. A repair would close it, and run half a command."""
    outside = _STRINGS.sub("", text)
    balanced = all(outside.count(opening) <= outside.count(closing) for opening, closing in ("{}", "[]"))
    return balanced and '"' not in outside and outside.rstrip().endswith(("}", "]"))


def repaired(text: str) -> object:
    """The value that a text was meant to hold, or else the text."""
    bare = re.sub(r"\A```\w*\s*|\s*```\Z", "", text.strip())
    if len(bare) > _LONGEST or not _whole(bare):
        return text
    try:
        try:
            value = json.loads(bare, strict=False)  # Raw newlines and tabs in strings need no guesswork.
        except ValueError:
            import json_repair

            value = json_repair.loads(bare)
        value = decode(well_formed(json.dumps(value, ensure_ascii=False)))
    except (ValueError, RecursionError):
        return text
    return value if value and isinstance(value, dict | list) else text


class RepairJson(ToolUseMechanism):
    async def mend(self, draft: Draft, toolbox: Toolbox) -> None:
        if isinstance(draft.arguments, str):
            value = decode(draft.arguments)  # Some models encode the object twice.
            value = repaired(value) if isinstance(value, str) else value
            if isinstance(value, dict):
                draft.arguments = value
                self.fire(draft.name)
