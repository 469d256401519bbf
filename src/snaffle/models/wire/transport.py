"""One HTTP exchange: proxies, trusted CAs, the idle limit, and feeding a decoder."""

import asyncio
import ipaddress
import ssl
from collections.abc import Callable, Mapping
from typing import cast

import httpx2

from snaffle.core.errors import UsageError
from snaffle.core.version import VERSION
from snaffle.models.choice import Choice
from snaffle.models.wire.adapter import Decoder
from snaffle.models.wire.codec import EventStream, load
from snaffle.models.wire.failures import Failure, from_response

_CONNECT_SECONDS = 10
_LINGER_SECONDS = 5  # for the usage and the end of the body, once the reply is whole
_LARGEST_REPLY = 256_000_000
_LARGEST_ERROR = 200_000
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream, application/json",
    "accept-encoding": "gzip",
    "user-agent": f"snaffle/{VERSION}",
}


class Transport:
    """Keeps its connections open from one step to the next."""

    def __init__(self, choice: Choice, env: Mapping[str, str], idle: float, uds: str | None = None) -> None:
        self._idle = idle
        try:
            url = httpx2.URL(choice.base_url)
        except (httpx2.InvalidURL, ValueError) as error:
            raise UsageError(f"{choice.base_url} is not a web address ({error}). Correct it.") from None
        # Loading CAs takes tens of milliseconds, which plain HTTP need not pay.
        context = _trusted(env) if url.scheme == "https" else cast(ssl.SSLContext, None)
        self.proxy_variable = "" if uds or choice.on_loopback else _proxy_variable(url, env)
        try:
            self._pool = httpx2.AsyncHTTPTransport(
                verify=context,
                proxy=_proxy(env[self.proxy_variable].strip(), env) if self.proxy_variable else None,
                uds=uds,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=50),
            )
        except (httpx2.InvalidURL, ValueError):
            raise UsageError(f"{self.proxy_variable} is not a proxy's URL. Write http://HOST:PORT.") from None
        except ImportError:
            raise UsageError(f"{self.proxy_variable} names a SOCKS proxy. Install socksio for it.") from None

    async def close(self) -> None:
        await self._pool.aclose()

    async def exchange(
        self,
        url: str,
        headers: dict[str, str],
        body: bytes,
        decoder: Decoder,
        answered: Callable[[int], None],
    ) -> None:
        """Send a request and decode until the reply is whole, or raise `Failure`."""
        limits = {"timeout": {"connect": _CONNECT_SECONDS}}
        request = httpx2.Request("POST", url, headers=_HEADERS | headers, content=body, extensions=limits)
        try:
            async with asyncio.timeout(self._idle) as idle:
                response = await self._pool.handle_async_request(request)
                try:
                    answered(response.status_code)
                    if response.status_code != 200:
                        text = await _beginning(response)
                        raise from_response(response.status_code, response.headers, text, len(body))
                    await self._read(response, Body(decoder), idle)
                finally:
                    await response.aclose()
        except TimeoutError:
            problem = f"the model sent nothing for {self._idle:g} s (the setting `idle_timeout`)"
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            raise Failure("unreachable", _cause(error)) from None
        except (httpx2.RequestError, OSError) as error:
            problem = f"the connection broke ({_cause(error)})"
        else:
            problem = "the stream ended before the reply did"
        if not decoder.finished:
            raise Failure("passing", problem)

    async def _read(self, response: httpx2.Response, body: "Body", idle: asyncio.Timeout) -> None:
        clock = asyncio.get_running_loop().time
        async for chunk in response.aiter_bytes():
            if body.feed(chunk):
                wait = min(_LINGER_SECONDS, self._idle) if body.decoder.finished else self._idle
                idle.reschedule(clock() + wait)
        body.close()


class Body:
    """Feeds a decoder from an event stream or from plain JSON, whichever the bytes turn out to be."""

    def __init__(self, decoder: Decoder) -> None:
        self.decoder = decoder
        self._stream: EventStream | None = None
        self._held: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> bool:
        """Whether the chunk brought more than a keep-alive."""
        self._size += len(chunk)
        if self._size > _LARGEST_REPLY:
            raise Failure("final", f"the reply is larger than the limit of {_LARGEST_REPLY:,} bytes")
        if self._stream is None:
            if not self._held:
                chunk = chunk.lstrip(b" \t\r\n\xef\xbb\xbf")
            if self._held or chunk.startswith((b"{", b"[")):
                self._held.append(chunk)
                return not chunk.isspace()
            if chunk.startswith(b"<"):
                raise Failure("address", "the answer is a web page, not a model's reply")
            if not chunk:
                return False
            self._stream = EventStream()
        return any([self._take(data) for data in self._stream.feed(chunk)])  # noqa: C419

    def close(self) -> None:
        for data in self._stream.close() if self._stream else ():
            self._take(data)
        if self._held:
            self._take(b"".join(self._held))

    def _take(self, data: bytes) -> bool:
        if data == b"[DONE]":
            self.decoder.done()
            return True
        if not data.startswith((b"{", b"[")):  # such as `data: ping`
            return False
        try:
            value = load(data)
        except ValueError:
            raise Failure("passing", "the reply's JSON is cut short or broken") from None
        moved = False
        try:
            for event in value if isinstance(value, list) else (value,):
                moved |= self.decoder.feed(event)
        except (AttributeError, LookupError, TypeError) as error:
            raise Failure("passing", f"the reply does not follow the protocol ({error!r})") from None
        return moved


async def _beginning(response: httpx2.Response) -> bytes:
    """An error's body, or as much as arrives: its status counts even if the rest is lost."""
    body = b""
    try:
        async with asyncio.timeout(_LINGER_SECONDS):
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > _LARGEST_ERROR:
                    break
    except (httpx2.RequestError, OSError):
        pass
    return body[:_LARGEST_ERROR]


def _cause(error: BaseException) -> str:
    """The innermost error, which is the one that says `Connection refused`."""
    text = str(error) or type(error).__name__
    while inner := error.__cause__ or error.__context__:
        error = inner.exceptions[0] if isinstance(inner, BaseExceptionGroup) else inner
        if isinstance(error, ConnectionRefusedError):
            return "connection refused"
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"{error.verify_message}; to trust a private CA, set SSL_CERT_FILE or NODE_EXTRA_CA_CERTS"
    return text


def _trusted(env: Mapping[str, str]) -> ssl.SSLContext:
    file, folder, extra = (env.get(name) for name in ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"))
    variable = "SSL_CERT_FILE" if file else "SSL_CERT_DIR"
    try:
        if file or folder:
            context = ssl.create_default_context(cafile=file or None, capath=folder or None)
        else:
            import truststore

            context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if extra:
            variable = "NODE_EXTRA_CA_CERTS"
            context.load_verify_locations(extra)
    except OSError as error:
        raise UsageError(f"Cannot read certificates from {variable}: {error}. Correct or unset it.") from None
    return context


def _proxy(address: str, env: Mapping[str, str]) -> httpx2.Proxy:
    url = httpx2.URL(address if "://" in address else f"http://{address}")
    if not url.host:
        raise ValueError("no host")
    return httpx2.Proxy(url, ssl_context=_trusted(env) if url.scheme == "https" else None)


def _proxy_variable(url: httpx2.URL, env: Mapping[str, str]) -> str:
    exempt = env.get("no_proxy") or env.get("NO_PROXY") or ""
    port = url.port or (443 if url.scheme == "https" else 80)
    if any(_exempts(entry, url.host, port) for entry in exempt.lower().replace(",", " ").split()):
        return ""
    names = (f"{url.scheme}_proxy", f"{url.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next((name for name in names if env.get(name, "").strip()), "")


def _exempts(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        return host == name or host.endswith(f".{name}")
