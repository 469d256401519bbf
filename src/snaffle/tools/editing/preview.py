"""What a call would change, for a person who is asked to approve it."""

from snaffle.core.errors import ToolError
from snaffle.core.messages import Json
from snaffle.core.text import well_formed
from snaffle.core.tool import Tool
from snaffle.tools.editing.tool import EditingTool


def preview(tool: Tool, arguments: Json) -> str:
    """A unified diff. It is empty for a call that edits no file, or that would be refused."""
    if not isinstance(tool, EditingTool):
        return ""
    try:
        return well_formed(tool.draft(arguments).diff())
    except ToolError:
        return ""
