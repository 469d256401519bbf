"""What the environment says about outgoing HTTP: which proxy to go through, and which CAs to trust."""

import ipaddress
from collections.abc import Mapping
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from snaffle.core.errors import UsageError

if TYPE_CHECKING:
    import ssl

    import httpx2


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def trusted(env: Mapping[str, str]) -> "ssl.SSLContext":
    """Loading CAs takes tens of milliseconds, which plain HTTP should not pay."""
    import ssl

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


def proxy_variable(url: str, env: Mapping[str, str]) -> str:
    """The variable that names the proxy for `url`. Empty if it is reached directly."""
    parts = urlsplit(url)
    host, port = parts.hostname or "", parts.port or (443 if parts.scheme == "https" else 80)
    exempt = (env.get("no_proxy") or env.get("NO_PROXY") or "").lower().replace(",", " ").split()
    if is_loopback(host) or any(_exempts(entry, host, port) for entry in exempt):
        return ""
    names = (f"{parts.scheme}_proxy", f"{parts.scheme.upper()}_PROXY", "all_proxy", "ALL_PROXY")
    return next((name for name in names if env.get(name, "").strip()), "")


def httpx_transport(url: str, env: Mapping[str, str]) -> "httpx2.AsyncHTTPTransport":
    """The way to `url`, through its proxy if it has one. Errors do not quote a proxy's password."""
    import httpx2

    variable = proxy_variable(url, env)
    verify = trusted(env) if urlsplit(url).scheme == "https" else False
    try:
        return httpx2.AsyncHTTPTransport(
            verify=verify,
            proxy=_proxy(env[variable].strip(), env) if variable else None,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=50),
        )
    except (httpx2.InvalidURL, ValueError):
        raise UsageError(f"{variable} is not a proxy's URL. Write http://HOST:PORT.") from None
    except ImportError:
        raise UsageError(f"{variable} names a SOCKS proxy. Install socksio for it.") from None


def _proxy(address: str, env: Mapping[str, str]) -> "httpx2.Proxy":
    import httpx2

    url = httpx2.URL(address if "://" in address else f"http://{address}")
    if not url.host:
        raise ValueError("no host")
    return httpx2.Proxy(url, ssl_context=trusted(env) if url.scheme == "https" else None)


def _exempts(entry: str, host: str, port: int) -> bool:
    if entry == "*":
        return True
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        name = entry.removesuffix(f":{port}").lstrip("*.").strip("[]")
        return host == name or host.endswith(f".{name}")
