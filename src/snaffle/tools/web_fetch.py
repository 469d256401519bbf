"""The WebFetch tool: a page as readable text, from an address that was checked first."""

import asyncio
import contextlib
import os
import re
import socket
import zlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urljoin

from snaffle.core.errors import ToolError, UsageError
from snaffle.core.messages import Json, ToolSpec
from snaffle.core.text import well_formed
from snaffle.core.tool import Action, Invocation, Output, Tool
from snaffle.system.addresses import classify, host_allowed
from snaffle.system.network import trusted
from snaffle.system.threads import in_thread
from snaffle.tools.web_text import readable
from snaffle.tools.workspace import Workspace

if TYPE_CHECKING:
    import ssl

    from httpx2 import URL, Response

_MAX_BYTES = 2_000_000
_MAX_SHOWN = 20_000
_MAX_REDIRECTS = 10
_CONNECT_SECONDS = 8
_HEADERS = {
    "User-Agent": "snaffle",
    "Accept": "text/markdown, text/html;q=0.9, text/*;q=0.8, */*;q=0.5",
    "Accept-Encoding": "gzip",
}


class _Page(NamedTuple):
    body: bytes = b""
    whole: bool = True
    status: int = 200
    content_type: str = ""
    location: str = ""  # of a redirect


class WebFetch(Tool):
    spec = ToolSpec(
        "WebFetch",
        "Fetch a web page as readable text.",
        {"type": "object", "properties": {"url": {"type": "string"}}, "required": ["url"]},
    )
    read_only = True

    def __init__(self, workspace: Workspace, seconds: float = 30) -> None:
        self._workspace = workspace
        self._seconds = seconds

    def actions(self, arguments: Json) -> list[Action]:
        # Rules judge the address as it will be read, not as it was spelled.
        return [Action("WebFetch", {**arguments, "url": str(_parse(arguments["url"]))})]

    async def run(self, call: Invocation) -> Output:
        import httpx2

        url = _parse(call.arguments["url"])
        try:
            async with asyncio.timeout(self._seconds):
                return await self._follow(url)
        except TimeoutError:
            raise ToolError(f"{url} took over {self._seconds:g} s. Try later, or another page.") from None
        except (httpx2.HTTPError, OSError, zlib.error, UnicodeError) as error:
            raise ToolError(f"Cannot fetch {url}: {str(error) or type(error).__name__}") from None

    async def _follow(self, url: "URL") -> Output:
        allowed, first_host = self._workspace.settings.allow_hosts, url.host
        for _ in range(_MAX_REDIRECTS + 1):
            host, port = url.raw_host.decode(), url.port or (443 if url.scheme == "https" else 80)
            addresses = await _resolve(host, port)
            check_addresses(host, port, addresses, allowed)
            if not may_follow(first_host, url.host, port, allowed):
                return Output(f"The page redirects to another site. To read it, fetch {url}")
            page = await self._get(url, addresses)
            if not page.location:
                return await self._show(page, str(url))
            url = _parse(page.location, base=str(url))
        raise ToolError(f"The page redirects over {_MAX_REDIRECTS} times. Try another address.")

    async def _get(self, url: "URL", addresses: Sequence[str]) -> _Page:
        """Connect by number, so that the name cannot resolve to something else in the meantime."""
        import httpx2

        headers = {"Host": url.netloc.decode(), **_HEADERS}
        extensions = {"sni_hostname": url.raw_host.decode(), "timeout": {"connect": _CONNECT_SECONDS}}
        trust = await in_thread(self._trust) if url.scheme == "https" else False
        async with httpx2.AsyncHTTPTransport(verify=trust, trust_env=False) as transport:

            async def fetch(address: str) -> _Page:
                numeric = url.copy_with(host=address)
                request = httpx2.Request("GET", numeric, headers=headers, extensions=extensions)
                async with contextlib.aclosing(await transport.handle_async_request(request)) as response:
                    return await _read(response)

            for address in addresses[:-1]:
                with contextlib.suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                    return await fetch(address)
            return await fetch(addresses[-1])

    def _trust(self) -> "ssl.SSLContext":
        try:
            return trusted(self._workspace.host.env)
        except UsageError as error:  # One page is not worth the turn.
            raise ToolError(str(error)) from None

    async def _show(self, page: _Page, url: str) -> Output:
        text = await in_thread(lambda: readable(page.body, page.content_type, url))
        text = well_formed(text).strip() or "[The page has no text.]"
        if page.status >= 300:
            raise ToolError(f"{url} answered with status {page.status}:\n{text[:1000]}")
        notes, artifact = [], ""
        if len(text) > _MAX_SHOWN:
            self._workspace.artifacts.mkdir(parents=True, exist_ok=True)
            path = self._workspace.artifacts / f"page-{os.urandom(4).hex()}.md"
            path.write_text(text, "utf-8")
            artifact = str(path)
            notes.append(f"[{len(text) - _MAX_SHOWN:,} more characters. Read or Grep {artifact}]")
        if not page.whole:
            notes.append(f"[Only the first {_MAX_BYTES:,} bytes were fetched.]")
        return Output("\n".join([text[:_MAX_SHOWN], *notes]), artifact=artifact)


def check_addresses(host: str, port: int, addresses: Sequence[str], allowed: Sequence[str]) -> None:
    """Raise `ToolError` unless every address of a host may be contacted."""
    kinds = {classify(address) for address in addresses}
    if "link-local" in kinds:
        raise ToolError(f"{host} is a link-local or cloud metadata address, which is never fetched.")
    if "private" in kinds and not host_allowed(host, port, allowed):
        entry = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        raise ToolError(f'{host} is a private address. The user can add "{entry}" to allow_hosts.')


def may_follow(first_host: str, host: str, port: int, allowed: Sequence[str]) -> bool:
    """Another site needs a call of its own, so that permission rules judge it too."""
    return host.removeprefix("www.") == first_host.removeprefix("www.") or host_allowed(host, port, allowed)


def _parse(text: str, base: str = "") -> "URL":
    import httpx2

    text = text.strip()
    try:
        if base:
            text = urljoin(base, text)
        url = httpx2.URL(text if base or "://" in text else f"https://{text}")
        named = re.fullmatch(rb"[\w.:-]+", url.raw_host)
        usable = url.scheme in ("http", "https") and named and (url.port is None or 0 < url.port < 65536)
    except (httpx2.InvalidURL, ValueError):
        usable = False
    if not usable:
        raise ToolError(
            f"{text[:200]!r} is not an http or https URL. Give one like https://example.com/page."
        )
    if url.userinfo:
        raise ToolError("A URL with a name or password in it is not fetched. Leave them out.")
    return url


async def _resolve(host: str, port: int) -> list[str]:
    found = await in_thread(lambda: socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def _read(response: "Response") -> _Page:
    if response.has_redirect_location and response.headers["location"]:
        return _Page(location=response.headers["location"])
    coding = response.headers.get("content-encoding", "").strip().lower()
    if coding not in ("", "identity", "gzip", "x-gzip", "deflate"):
        raise ToolError(f"The server sent {coding[:40]!r} compression unasked. Try curl --compressed.")
    # Inflated here and not by the client, which would put no limit on what one chunk becomes.
    inflater = None if coding in ("", "identity") else zlib.decompressobj(zlib.MAX_WBITS | 32)
    body = bytearray()
    async for chunk in response.aiter_raw():
        body += inflater.decompress(chunk, _MAX_BYTES + 1 - len(body)) if inflater else chunk
        if len(body) > _MAX_BYTES or (inflater and inflater.eof):
            break
    content_type = response.headers.get("content-type", "").lower()
    return _Page(bytes(body[:_MAX_BYTES]), len(body) <= _MAX_BYTES, response.status_code, content_type)
