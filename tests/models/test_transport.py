"""Connections, proxies and certificates, against servers of our own."""

import asyncio
import json
import ssl
import subprocess
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from models.support import with_env

from snaffle.core.errors import UsageError
from snaffle.core.messages import Usage, UserMessage
from snaffle.core.model import Request
from snaffle.core.settings import Settings
from snaffle.models.choice import choose
from snaffle.models.client import HttpModel
from snaffle.models.prices import tariff
from snaffle.models.wire.transport import Transport

REPLY = {"choices": [{"message": {"content": "Hi"}}], "usage": {"prompt_tokens": 1_000_000}}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, self.client_address))
        body = b"\n\n" + json.dumps(REPLY).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%b" % (len(body), body))

    def log_message(self, *_):
        pass


@contextmanager
def serving(context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen = []
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server, f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ask(host, url, steps=1):
    async def run():
        settings = Settings(model="vllm/any", base_url=url)
        model = HttpModel(choose(settings, host), settings, host, first_wait=0.005)
        try:
            return [await model.complete(Request("", [UserMessage("go")]), print) for _ in range(steps)][-1]
        finally:
            await model.close()

    return asyncio.run(run())


def test_one_connection_serves_every_step_and_loopback_skips_the_proxy(host):
    with serving() as (server, address), serving() as (proxy, proxy_address):
        assert ask(with_env(host, HTTP_PROXY=proxy_address), f"http://{address}", steps=3).text == "Hi"
    assert (len(server.seen), len(set(server.seen)), proxy.seen) == (3, 1, [])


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
