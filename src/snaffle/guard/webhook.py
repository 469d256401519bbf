"""The request of an `http` hook."""

import ssl
from collections.abc import Mapping

import httpx2

from snaffle.core.errors import SnaffleError

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def post(url: str, headers: dict[str, str], payload: str, env: Mapping[str, str], limit: int) -> str:
    """The body of a successful reply. Redirects are not followed. The caller sets the time limit."""
    headers = {"content-type": "application/json", **{name.lower(): text for name, text in headers.items()}}
    try:
        address = httpx2.URL(url)
        client = httpx2.AsyncClient(
            trust_env=False, timeout=None, proxy=_proxy(address, env), verify=_cas(env)
        )
        async with client, client.stream("POST", address, headers=headers, content=payload) as response:
            if not response.is_success:
                raise SnaffleError(f"the server answered {response.status_code}")
            body = bytearray()
            async for chunk in response.aiter_bytes():
                body += chunk
                if len(body) > limit:
                    raise SnaffleError(f"the reply is larger than {limit:,} bytes")
            return body.decode(errors="replace")
    except httpx2.LocalProtocolError:  # its text would quote the header, which may hold a token
        raise SnaffleError("one of its headers is not valid in HTTP") from None
    except (httpx2.HTTPError, httpx2.InvalidURL, ImportError) as error:
        raise SnaffleError(str(error) or type(error).__name__) from None


def _proxy(address: httpx2.URL, env: Mapping[str, str]) -> str | None:
    def setting(name: str) -> str:
        return env.get(name) or env.get(name.upper()) or ""

    exempt = (name.lstrip("*.") for name in setting("no_proxy").lower().replace(",", " ").split())
    if address.host in _LOOPBACK or any(
        not name or f".{address.host}".endswith(f".{name}") for name in exempt
    ):
        return None
    return setting(f"{address.scheme}_proxy") or None


def _cas(env: Mapping[str, str]) -> ssl.SSLContext | bool:
    file, folder = env.get("SSL_CERT_FILE") or None, env.get("SSL_CERT_DIR") or None
    return ssl.create_default_context(cafile=file, capath=folder) if file or folder else True
