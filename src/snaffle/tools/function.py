"""A plain Python function as a tool."""

import inspect
import typing
from collections.abc import Callable
from typing import Any

import msgspec

from snaffle.core.errors import ToolError
from snaffle.core.messages import ToolSpec
from snaffle.core.tool import Invocation, Output, Tool
from snaffle.system.threads import in_thread


class FunctionTool(Tool):
    """The signature gives the schema, and the docstring the description. It runs outside the sandbox."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function
        hints = typing.get_type_hints(function, include_extras=True)
        fields: list[Any] = [
            (p.name, hints.get(p.name, str))
            if p.default is p.empty
            else (p.name, hints.get(p.name, Any), p.default)
            for p in inspect.signature(function).parameters.values()
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ]
        self._arguments = msgspec.defstruct("Arguments", fields, kw_only=True)
        _, schemas = msgspec.json.schema_components([self._arguments])
        schema = schemas.pop("Arguments") | ({"$defs": schemas} if schemas else {})
        del schema["title"]
        self.spec = ToolSpec(function.__name__, inspect.getdoc(function) or function.__name__, schema)

    async def run(self, call: Invocation) -> Output:
        try:
            arguments = msgspec.structs.asdict(msgspec.convert(call.arguments, self._arguments))
        except msgspec.ValidationError as error:
            raise ToolError(f"Wrong arguments: {error}") from None
        if inspect.iscoroutinefunction(self._function):
            value = await self._function(**arguments)
        else:
            value = await in_thread(lambda: self._function(**arguments))
        return Output(value if isinstance(value, str) else msgspec.json.encode(value, enc_hook=str).decode())


def as_tool(tool: Tool | Callable[..., Any]) -> Tool:
    return tool if isinstance(tool, Tool) else FunctionTool(tool)
