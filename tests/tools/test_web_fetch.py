"""Only servers on loopback are ever contacted. Other addresses meet the pure checks alone."""

import asyncio
import contextlib
import gzip
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from snaffle.core.errors import ToolError
from snaffle.core.settings import Settings
from snaffle.core.tool import Invocation
from snaffle.system.addresses import classify, host_allowed
from snaffle.tools.web_fetch import WebFetch, check_addresses, may_follow


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.hosts.append(self.headers["Host"])
        status, headers, body = self.server.pages[self.path]
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        with contextlib.suppress(OSError):
            if body is None:
                self.rfile.read(1)  # stalls until the client leaves
            else:
                self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def serve(workspace):
    with contextlib.ExitStack() as stack:

        def start(pages, allowed=True, host="127.0.0.1", tls=None):
            server = stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
            if tls:
                server.socket = tls.wrap_socket(server.socket, server_side=True)
            server.pages, server.hosts, server.name = pages, [], f"{host}:{server.server_port}"
            server.url = f"http{'s' if tls else ''}://{server.name}"
            threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
            stack.callback(server.shutdown)
            if allowed:
                workspace.settings = Settings(allow_hosts=(*workspace.settings.allow_hosts, server.name))
            return server

        yield start


@pytest.fixture
def fetch(workspace):
    return lambda url, seconds=60: asyncio.run(
        WebFetch(workspace, seconds).run(Invocation("1", "WebFetch", {"url": url}))
    )


def page(body, kind="text/plain", **headers):
    return 200, {"Content-Type": kind, **{name.replace("_", "-"): v for name, v in headers.items()}}, body


def redirect(location):
    return 302, {"Location": location}, b""


def test_html_becomes_markdown(serve, fetch):
    html = """<meta charset="latin-1"><title>Größe</title><script>track()</script><nav>Menu</nav>
    <h1>Use</h1><p>Call <a href="../api">snake_case</a>.</p><pre>a\n  b</pre>"""
    server = serve({"/": redirect("/docs/use"), "/docs/use": page(html.encode("latin-1"), "text/html")})
    assert (
        fetch(server.url).text
        == f"Größe\n\n# Use\n\nCall [snake_case]({server.url}/api).\n\n```\na\n  b\n```"
    )


def test_deeply_nested_html_still_gives_its_text(serve, fetch):
    assert fetch(serve({"/": page(b"<div>" * 3000 + b"core", "text/html")}).url).text == "core"


@pytest.mark.parametrize("packed", [False, True])
def test_a_huge_page_is_cut_after_decompression_and_kept_as_an_artifact(serve, fetch, packed):
    body = b"0123456789" * 1_000_000
    output = fetch(
        serve({"/": page(gzip.compress(body), Content_Encoding="gzip") if packed else page(body)}).url
    )
    assert len(output.text) < 21_000 and output.artifact in output.text
    assert output.text.endswith("[Only the first 2,000,000 bytes were fetched.]")
    assert Path(output.artifact).read_bytes() == body[:2_000_000]


@pytest.mark.parametrize(
    ("answer", "reason"),
    [
        ((404, {}, b"No such page"), "status 404:\nNo such page"),
        (page(b"%PDF-1.7", "application/pdf"), "not text"),
        (page(b"junk", Content_Encoding="gzip"), "Cannot fetch"),
        (page(b"short", Content_Length="100"), "Cannot fetch"),
        (redirect("/"), "redirects over 10 times"),
        (redirect("file:///nothing"), "not an http or https URL"),
    ],
)
def test_bad_answers_are_explained(serve, fetch, answer, reason):
    with pytest.raises(ToolError, match=reason):
        fetch(serve({"/": answer}).url)


def test_a_stalled_page_ends_at_the_time_limit(serve, fetch):
    with pytest.raises(ToolError, match=r"took over 0\.3 s"):
        fetch(serve({"/": page(None)}).url, seconds=0.3)


@pytest.mark.parametrize(
    "url", ["", "ftp://x.invalid", "http://", "http://[", "http://x.invalid:99999", "http://a\nb"]
)
def test_bad_urls_are_refused_before_anything_runs(workspace, url):
    with pytest.raises(ToolError, match="not an http or https URL"):
        WebFetch(workspace).actions({"url": url})


@pytest.mark.parametrize("name", ["127.0.0.1", "localhost"])
def test_loopback_is_refused_before_connecting_and_after_a_redirect(serve, fetch, name):
    closed = serve({"/": page(b"secret")}, allowed=False, host=name)
    for url in (closed.url, serve({"/": redirect(closed.url)}).url):
        with pytest.raises(ToolError, match=f'add "{closed.name}" to allow_hosts'):
            fetch(url)
    assert closed.hosts == []


@pytest.mark.needs("openssl")
def test_tls_is_verified_against_the_name_though_the_connection_is_by_number(
    serve, fetch, workspace, tmp_path
):
    command = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -days 2 -subj /CN=localhost"
    subprocess.run([*command.split(), "-addext", "subjectAltName=DNS:localhost"], cwd=tmp_path, check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    server = serve({"/": page(b"safe")}, host="localhost", tls=tls)
    with pytest.raises(ToolError, match="Cannot fetch"):
        fetch(server.url)
    workspace.host.env["SSL_CERT_FILE"] = str(tmp_path / "cert")
    assert fetch(server.url).text == "safe"
    assert server.hosts == [server.name]
    with pytest.raises(ToolError, match="certificate"):
        fetch(serve({"/": page(b"safe")}, tls=tls).url)


@pytest.mark.parametrize(
    ("kind", "addresses"),
    [
        ("public", "93.184.216.34 2606:4700::1 ::ffff:93.184.216.34 64:ff9b::93.184.216.34"),
        ("private", "127.0.0.1 ::1 :: 0.0.0.0 10.1.2.3 172.16.0.1 192.168.0.1 100.64.0.1 fc00::1 fec0::1"),
        ("private", "224.0.0.1 255.255.255.255 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::"),
        ("link-local", "169.254.0.7 fe80::1%eth0 ::ffff:169.254.0.7 64:ff9b::a9fe:7 fd00:ec2::254"),
    ],
)
def test_addresses_are_classed(kind, addresses):
    assert {classify(address) for address in addresses.split()} == {kind}


def test_link_local_is_never_allowed_and_private_only_by_name():
    with pytest.raises(ToolError, match="never fetched"):
        check_addresses("169.254.0.7", 80, ["169.254.0.7"], ["169.254.0.7"])
    with pytest.raises(ToolError, match="private address"):
        check_addresses("wiki.example", 80, ["93.184.216.34", "10.0.0.1"], ["other.example"])
    check_addresses("wiki.example", 80, ["10.0.0.1"], ["wiki.example"])


def test_a_redirect_to_another_site_is_followed_only_if_that_is_allowed():
    assert may_follow("a.example", "www.a.example", 443, [])
    assert may_follow("a.example", "b.example", 443, ["b.example"])
    assert not may_follow("a.example", "b.example", 443, [])


@pytest.mark.parametrize(
    ("pattern", "fitting", "unfitting"),
    [
        ("example.com", "example.com EXAMPLE.com.", "a.example.com badexample.com example.com.evil"),
        ("*.example.com", "a.example.com a.b.example.com", "example.com badexample.com"),
        ("example.com:80", "example.com", "example.org"),
        ("example.com:443", "", "example.com"),
        ("[::1]:80", "::1 [0:0::1]", "::2"),
        ("bücher.example", "xn--bcher-kva.example", "bucher.example"),
        ("*.0.0.1", "", "10.0.0.1"),
    ],
)
def test_host_patterns(pattern, fitting, unfitting):
    hosts = f"{fitting} {unfitting}".split()
    assert [host for host in hosts if host_allowed(host, 80, [pattern])] == fitting.split()
