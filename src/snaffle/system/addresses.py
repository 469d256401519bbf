"""Which hosts the user has allowed, and which addresses are not on the open internet."""

from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from typing import Literal

_Address = IPv4Address | IPv6Address

# Cloud metadata services outside the link-local ranges. They hand out credentials just the same.
_METADATA = {ip_address("fd00:ec2::254"), ip_address("100.100.100.200"), ip_address("168.63.129.16")}
_IPV4_IN_LOW_BITS = (ip_network("64:ff9b::/96"), ip_network("::/96"), ip_network("::ffff:0:0:0/96"))


def host_allowed(host: str, port: int, patterns: Iterable[str]) -> bool:
    """Match `example.com`, `*.example.com` (subdomains only) or an address, each with an optional `:port`."""
    name = _canonical(host)
    for pattern in patterns:
        wanted, wanted_port = _split(pattern.strip())
        if not wanted or wanted_port not in (None, str(port)):
            continue
        if wanted.startswith("*."):
            if _parsed(name) is None and name.endswith("." + _canonical(wanted[2:])):
                return True
        elif name == _canonical(wanted):
            return True
    return False


def classify(ip: str | _Address) -> Literal["public", "private", "link-local"]:
    """Loopback and all else that is not routed globally is `private`. Raises `ValueError` for a name."""
    address = _unwrapped(ip_address(str(ip).partition("%")[0]))
    if address.is_link_local or address in _METADATA:
        return "link-local"
    site_local = isinstance(address, IPv6Address) and address.is_site_local
    if not address.is_global or address.is_multicast or address.is_reserved or site_local:
        return "private"
    return "public"


def _unwrapped(address: _Address) -> _Address:
    """The IPv4 address that an IPv6 address stands for, if any."""
    if isinstance(address, IPv4Address):
        return address
    if any(address in network for network in _IPV4_IN_LOW_BITS):
        return IPv4Address(int(address) & 0xFFFFFFFF)
    return address.ipv4_mapped or address.sixtofour or address


def _split(pattern: str) -> tuple[str, str | None]:
    if pattern.count(":") == 1 or "]:" in pattern:
        host, _, port = pattern.rpartition(":")
        return host, port
    return pattern, None


def _parsed(host: str) -> _Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _canonical(host: str) -> str:
    host = host.removeprefix("[").removesuffix("]").removesuffix(".").lower()
    if address := _parsed(host):
        return str(address)
    try:
        return host if host.isascii() else host.encode("idna").decode()
    except UnicodeError:
        return host
