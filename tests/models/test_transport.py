"""Connections, proxies and certificates, against servers of our own."""

import asyncio
import gzip
import json
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from models.support import with_env

from snaffle.core.errors import ModelError, UsageError
from snaffle.core.messages import Usage, UserMessage
from snaffle.core.model import Request
from snaffle.core.settings import Settings
from snaffle.models.choice import choose
from snaffle.models.client import HttpModel
from snaffle.models.prices import tariff
from snaffle.models.wire.transport import Transport

REPLY = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 1_000_000}}
BODY = b"\n\n" + json.dumps(REPLY).encode()


def framed(body, header=b""):
    return b"HTTP/1.1 200 OK\r\n%bcontent-length: %d\r\n\r\n%b" % (header, len(body), body)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    response, hangs_up = framed(BODY), False

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, self.client_address))
        self.wfile.write(self.response)
        self.close_connection = self.hangs_up

    def log_message(self, *_):
        pass


@contextmanager
def serving(context=None, **manner):
    with ThreadingHTTPServer(("127.0.0.1", 0), type("Manner", (Handler,), manner)) as server:
        server.seen = []
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server, f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ask(host, url, steps=1, pause=0, emit=print, text="go", **options):
    async def run():
        settings = Settings(model="vllm/any", base_url=url)
        model = HttpModel(choose(settings, host), settings, host, first_wait=0.005, **options)
        try:
            for _ in range(steps):
                reply = await model.complete(Request("", [UserMessage(text)]), emit)
                await asyncio.sleep(pause)
            return reply
        finally:
            await model.close()

    return asyncio.run(run())


def test_one_connection_serves_every_step_and_loopback_skips_the_proxy(host):
    with serving() as (server, address), serving() as (proxy, proxy_address):
        assert ask(with_env(host, HTTP_PROXY=proxy_address), f"http://{address}", steps=3).text == "Hi"
    assert (len(server.seen), len(set(server.seen)), proxy.seen) == (3, 1, [])


@pytest.mark.parametrize(
    ("response", "hangs_up", "connections"),
    [
        (framed(gzip.compress(b" " * 3_000_000 + BODY), b"Content-Encoding: gzip\r\n"), False, 1),
        (b"HTTP/1.1 103 Early Hints\r\n\r\n" + framed(BODY), False, 1),
        (b"HTTP/1.0 200 OK\r\n\r\n" + BODY, True, 2),
        (framed(BODY, b"connection: close\r\n"), True, 2),
        (framed(BODY), True, 2),
        (framed(BODY) + b"HTTP/1.1 408 Timeout\r\ncontent-length: 0\r\n\r\n", False, 2),
    ],
    ids=["gzip", "hints", "no length", "closing", "closing unsaid", "unasked answer"],
)
def test_no_way_to_frame_a_reply_costs_a_retry(response, hangs_up, connections, host):
    events = []
    with serving(response=response, hangs_up=hangs_up) as (server, address):
        assert ask(host, f"http://{address}", 2, 0.1, events.append, "go" * 3_000_000).text == "Hi"
    assert [type(event).__name__ for event in events] == ["Delta", "Delta"]
    assert (len(server.seen), len(set(server.seen))) == (2, connections)


@pytest.mark.parametrize(
    ("response", "said"),
    [
        (b"", "hung up without an answer"),
        (b"SSH-2.0\r\n\r\n", "illegal status line"),
        (framed(BODY)[:-9], "without sending complete message body"),
        (framed(BODY, b"content-encoding: gzip\r\n"), "cannot be decompressed"),
    ],
)
def test_a_broken_response_is_retried_and_explained(response, said, host):
    with (
        serving(response=response, hangs_up=True) as (server, address),
        pytest.raises(ModelError, match=said),
    ):
        ask(host, f"http://{address}")
    assert len(server.seen) == 5


def test_a_name_is_resolved_and_a_path_is_escaped(host):
    with serving() as (server, _):
        ask(host, f"http://localhost:{server.server_port}/modèle/a%2Fb?v=é&w=1")
    assert server.seen[0][0] == "/mod%C3%A8le/a%2Fb/chat/completions?v=%C3%A9&w=1"


@pytest.mark.parametrize("proxied", [False, True])
def test_a_port_where_nothing_listens(proxied, host):
    with socket.socket() as unused, pytest.raises(UsageError, match=r"Cannot reach .*: connection refused"):
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        ask(with_env(host, http_proxy=address), "http://model.invalid" if proxied else f"http://{address}")


def test_a_unix_socket_is_never_proxied(host, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # A socket's path must be short.
    with socketserver.UnixStreamServer("socket", Handler) as server, serving() as (proxy, address):
        server.seen = []
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert ask(with_env(host, http_proxy=address), "http://model.invalid", 2, uds="socket").text == "Hi"
    assert (len(server.seen), proxy.seen) == (2, [])


def test_a_proxy_carries_the_request_and_an_unlisted_price_is_unknown(host):
    with serving() as (proxy, address):
        reply = ask(with_env(host, http_proxy=address, HTTP_PROXY="::"), "http://model.invalid/v1")
    assert (reply.text, reply.cost) == ("Hi", None)
    assert proxy.seen[0][0] == "http://model.invalid/v1/chat/completions"


def test_a_listed_price_reaches_the_reply(host):
    choice = choose(Settings(model="openai-chat/gpt-4.1"), with_env(host, SNAFFLE_API_KEY="k"))
    listed = tariff(choice, host).cost(Usage(1_000_000))
    with serving() as (proxy, address):
        # The proxy answers for an address whose stored rates are those just looked up.
        (stored,) = (host.cache_dir / "prices").iterdir()
        rates = stored.read_bytes()
        stored.unlink()
        host = with_env(host, http_proxy=address)
        assert ask(host, "http://model.invalid/v1").cost is None
        next((host.cache_dir / "prices").iterdir()).write_bytes(rates)
        assert ask(host, "http://model.invalid/v1").cost == listed > 0
    assert len(proxy.seen) == 2


@pytest.mark.parametrize(
    ("url", "exempt", "direct"),
    [
        ("http://a.model.invalid", "*", True),
        ("http://a.model.invalid", "other, .MODEL.invalid", True),
        ("http://a.model.invalid:81", "other model.invalid:81", True),
        ("http://a.model.invalid", "model.invalid:81", False),
        ("http://amodel.invalid", "model.invalid", False),
        ("http://192.0.2.7", "192.0.2.0/24", True),
    ],
)
def test_no_proxy(url, exempt, direct, host):
    choice = choose(Settings(model="vllm", base_url=url), host)
    transport = Transport(choice, {"HTTP_PROXY": "http://proxy.invalid:1", "NO_PROXY": exempt}, 1)
    assert transport.proxy_variable == ("" if direct else "HTTP_PROXY")


@pytest.mark.parametrize(
    ("env", "said"),
    [
        ({"HTTPS_PROXY": "ftp://me:secret@proxy.invalid"}, "HTTPS_PROXY is not a proxy's URL"),
        ({"SSL_CERT_FILE": "/no/such/file"}, "certificates from SSL_CERT_FILE"),
        ({"NODE_EXTRA_CA_CERTS": __file__}, "certificates from NODE_EXTRA_CA_CERTS"),
    ],
)
def test_a_wrong_variable_is_named(env, said, host):
    with pytest.raises(UsageError, match=said) as caught:
        Transport(choose(Settings(model="vllm", base_url="https://model.invalid"), host), env, 1)
    assert "secret" not in str(caught.value)


@pytest.mark.needs("openssl")
def test_a_private_certificate_is_trusted_only_when_named(host, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "cert.pem"
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with serving(context) as (server, address):
        with pytest.raises(UsageError, match="to trust a private CA, set SSL_CERT_FILE"):
            ask(host, f"https://{address}")
        assert server.seen == []
        for variable in ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"):
            assert ask(with_env(host, **{variable: str(certificate)}), f"https://{address}").text == "Hi"
    host = with_env(host, SSL_CERT_FILE=str(certificate))
    for hangs_up, connections in ((False, 1), (True, 3)):
        with serving(context, hangs_up=hangs_up) as (server, address):
            events = []
            ask(host, f"https://{address}", 3, 0.1, events.append, "go" * 500_000)
        assert (len(events), len(set(server.seen))) == (3, connections)
