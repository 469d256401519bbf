import contextlib
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaffle.system.sandbox.proxy import Proxy, address_allowed, loopback_ports, parse_request


def ask(patterns, request, env=None):
    """The reply to one request, and the hosts that were refused."""
    proxy = Proxy(patterns, env or {}, socket.create_server(("127.0.0.1", 0)))
    with contextlib.closing(proxy), socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(request.encode())
        with client.makefile("rb") as reply:
            return reply.read().decode(), proxy.take_refusals()


def test_an_allowed_request_goes_to_the_host_that_was_judged(server):
    authority = f"127.0.0.1:{server.port}"
    request = f"GET http://{authority}/a?b=c HTTP/1.1\r\nHost: other\r\nProxy-Connection: keep-alive\r\n\r\n"
    reply, refused = ask([authority], request)
    assert reply.endswith("served ") and not refused
    (seen,) = server.requests
    assert (seen.path, dict(seen.headers)) == ("/a?b=c", {"Host": authority, "Connection": "close"})


def test_a_tunnel_carries_bytes_sent_before_its_answer(server):
    reply, _ = ask(["localhost"], f"CONNECT localhost:{server.port} HTTP/1.1\r\n\r\nGET / HTTP/1.0\r\n\r\n")
    assert reply.startswith("HTTP/1.1 200 Connection established") and reply.endswith("served ")


def test_another_port_of_an_allowed_host_is_refused(server):
    reply, refused = ask(
        [f"127.0.0.1:{server.port + 1}"], f"CONNECT 127.0.0.1:{server.port} HTTP/1.1\r\n\r\n"
    )
    assert (
        reply.startswith("HTTP/1.1 403") and refused == [f"127.0.0.1:{server.port}"] and not server.requests
    )


def test_the_users_own_proxy_is_used_with_its_login(server):
    env = {"HTTP_PROXY": f"http://me:p%40ss@127.0.0.1:{server.port}"}
    reply, _ = ask(["index.invalid"], "GET http://index.invalid/a HTTP/1.1\r\n\r\n", env)
    (seen,) = server.requests
    assert reply.endswith("served ") and seen.path == "http://index.invalid:80/a"
    assert seen.headers["Proxy-Authorization"] == "Basic bWU6cEBzcw=="


@pytest.mark.parametrize(
    "line", ["GET / HTTP/1.1", "nonsense", "CONNECT a:99999 HTTP/1.1", "GET ftp://a/ HTTP/1.1"]
)
def test_a_bad_request_is_told_so(line):
    assert ask([], f"{line}\r\n\r\n")[0].startswith("HTTP/1.1 400")


def test_what_a_name_resolves_to_is_judged_too():
    assert address_allowed("93.184.216.34", "a.example.com", 443, ["*.example.com"])
    assert not address_allowed("10.0.0.1", "a.example.com", 443, ["*.example.com"])
    assert address_allowed("10.0.0.1", "a.example.com", 443, ["a.example.com"])
    assert not address_allowed("169.254.1.1", "a.example.com", 443, ["a.example.com"])


def test_only_numbered_loopback_ports_are_forwarded():
    assert loopback_ports(["localhost", "localhost:5432", "127.0.0.1:80", "a.test:1", "localhost:0"]) == [
        80,
        5432,
    ]


@given(st.sampled_from(["CONNECT ", "GET http://"]), st.text("a.:@[]/%?#\\ 1é\n"))
def test_a_request_names_a_plain_host_or_is_rejected(start, target):
    with contextlib.suppress(ValueError):
        request = parse_request(f"{start}{target} HTTP/1.1".encode())
        assert set(request.host) <= set("a.:1") and 0 < request.port < 65536
