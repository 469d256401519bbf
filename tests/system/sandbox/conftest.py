import contextlib
import dataclasses
import http.server
import shutil
import tempfile
import threading
from pathlib import Path

import pytest
from tools.shell.driving import driving

from snaffle.system.executor import Executor
from snaffle.system.sandbox import open_sandbox
from snaffle.system.sandbox.policy import Policy


@pytest.fixture
def confined(workspace):
    """Makes a shell whose commands run in a real sandbox."""
    with contextlib.ExitStack() as stack:

        def make(mode="workspace", host=workspace.host, **options):
            policy = Policy(host, mode, extra_readable=[workspace.artifacts], **options)
            sandbox = open_sandbox(policy, host)
            stack.callback(sandbox.close, keep_services=False)
            inside = dataclasses.replace(
                workspace, host=host, cwd=host.workspace, executor=Executor(host.env, sandbox)
            )
            driver = stack.enter_context(driving(inside))
            driver.sandbox, driver.policy = sandbox, policy
            inside.told = workspace.told
            return driver

        yield make


@pytest.fixture
def server():
    """An HTTP server on this machine's loopback, with its `port` and the `requests` that reached it."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            made.requests.append(self)
            body = b"served " + self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as made:
        made.port, made.requests = made.server_address[1], []
        threading.Thread(target=made.serve_forever, args=(0.01,), daemon=True).start()
        yield made
        made.shutdown()


@pytest.fixture
def open_folder():
    """A folder with a short path that any user may enter."""
    folder = Path(tempfile.mkdtemp(dir="/tmp"))
    folder.chmod(0o755)
    yield folder
    shutil.rmtree(folder)
