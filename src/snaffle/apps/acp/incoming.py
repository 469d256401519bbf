"""What an editor sends, in snaffle's terms."""

import base64
import tempfile
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from acp import schema

from snaffle.core.commands import Prompt
from snaffle.core.errors import ToolError, UsageError
from snaffle.core.host import Host
from snaffle.core.messages import Image
from snaffle.core.text import shorten, well_formed
from snaffle.tools.mcp.config import ServerConfig, parse_entry

_LONGEST_RESOURCE = 200_000


def prompt(blocks: Sequence[Any]) -> Prompt:
    """A mention stays where it was in the sentence, and its content follows the whole text."""
    words: list[str] = []
    attached: list[str] = []
    images: list[Image] = []
    for block in blocks:
        match block:
            case schema.TextContentBlock():
                words.append(block.text)
            case schema.ImageContentBlock():
                images.append(_image(block.data))
            case schema.ResourceContentBlock():
                words.append(_place(block.uri))
            case schema.EmbeddedResourceContentBlock(resource=resource):
                words.append(place := _place(resource.uri))
                if isinstance(resource, schema.TextResourceContents):
                    text = shorten(resource.text, _LONGEST_RESOURCE)
                    attached.append(f'<context source="{place}">\n{text}\n</context>')
                elif (resource.mime_type or "").startswith("image/"):
                    images.append(_image(resource.blob))
            case _:
                raise UsageError(f"snaffle cannot take {block.type} content. Send text, images or files.")
    sentence = ""
    for word in words:
        sentence += word if not sentence[-1:].strip() or word[:1] in " \n,.;:?!" else f" {word}"
    return Prompt(well_formed("\n\n".join([sentence, *attached])), tuple(images))


def _place(uri: str) -> str:
    return unquote(uri.removeprefix("file://")) if uri.startswith("file:///") else uri


def _image(data: str) -> Image:
    """Checked and scaled like a file, since a provider would reject a bad one in every later request."""
    from snaffle.tools.files.images import read_image

    try:
        with tempfile.TemporaryFile() as file:
            file.write(base64.b64decode(data))
            return read_image(file, "The attachment").images[0]
    except ValueError:
        raise UsageError("The attached image is not valid base64. Attach it again.") from None
    except ToolError as error:
        raise UsageError(str(error)) from None


def servers(host: Host, offered: Sequence[Any]) -> tuple[dict[str, ServerConfig], list[str]]:
    """The editor's MCP servers, and a warning for each that cannot be used."""
    found: dict[str, ServerConfig] = {}
    warnings: list[str] = []
    for server in offered:
        entry: dict[str, Any] = {"type": getattr(server, "type", "stdio")}
        if isinstance(server, schema.McpServerStdio):
            entry |= {"command": server.command, "args": server.args}
            entry["env"] = {variable.name: variable.value for variable in server.env}
        elif isinstance(server, schema.HttpMcpServer | schema.SseMcpServer):
            entry |= {"url": server.url, "headers": {header.name: header.value for header in server.headers}}
        try:
            # As in codex's files, `${NAME}` is plain text here.
            if config := parse_entry(host, server.name, entry, "The editor", warnings, codex=True):
                found[server.name] = config
        except UsageError as error:
            warnings.append(str(error))
    return found, warnings
