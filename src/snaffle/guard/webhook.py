"""The request of an `http` hook."""

from collections.abc import Mapping

import httpx2

from snaffle.core.errors import SnaffleError
from snaffle.system.network import httpx_transport


async def post(url: str, headers: dict[str, str], payload: str, env: Mapping[str, str], limit: int) -> str:
    """The body of a successful reply. Redirects are not followed. The caller sets the time limit."""
    headers = {"content-type": "application/json", **{name.lower(): text for name, text in headers.items()}}
    try:
        client = httpx2.AsyncClient(trust_env=False, timeout=None, transport=httpx_transport(url, env))
        async with client, client.stream("POST", url, headers=headers, content=payload) as response:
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
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError) as error:
        raise SnaffleError(str(error) or type(error).__name__) from None
