"""Ray and Harbor run only in a network namespace that has loopback and nothing else."""

import os
import socket
import subprocess
import sys

import pytest

_LOOPBACK_UP = (
    "import fcntl, os, socket, struct, sys;"
    "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 0x41));"
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def pytest_configure(config):
    config.addinivalue_line("markers", "offline: runs in a network namespace with loopback alone, or skips")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Outside such a namespace, run the test again inside a new one."""
    if not pyfuncitem.get_closest_marker("offline") or [name for _, name in socket.if_nameindex()] == ["lo"]:
        return None
    if sys.platform != "linux" or os.environ.get("SNAFFLE_TEST_OFFLINE"):
        pytest.skip("needs a network namespace with loopback alone")
    enter = [
        "unshare",
        "-n" if os.geteuid() == 0 else "-rn",
        sys.executable,
        "-c",
        _LOOPBACK_UP,
        sys.executable,
    ]
    if subprocess.run([*enter, "-c", "pass"], capture_output=True).returncode:
        pytest.skip("cannot make a network namespace")
    done = subprocess.run(
        [*enter, "-m", "pytest", "-q", "--tb=short", "-m", "", "-p", "no:cacheprovider", pyfuncitem.nodeid],
        cwd=pyfuncitem.config.rootpath,
        env=os.environ | {"SNAFFLE_TEST_OFFLINE": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    if "1 passed" not in done.stdout:
        pytest.skip(done.stdout.strip().splitlines()[-2])
    return True


@pytest.fixture
def write_task(host):
    """Writes a task that is passed by making /app/done, and returns its folder."""

    def write(name, solution="touch done", settings="", dockerfile="FROM host\nWORKDIR /app\n", native=True):
        files = {
            "instruction.md": "Make the file `done`.\n",
            "task.toml": settings + "\n[metadata]\nhost_tools = []\n" * native,
            "environment/Dockerfile": dockerfile,
            "tests/test.sh": "#!/bin/bash\ntest -e /app/done; echo $((1 - $?)) > /logs/verifier/reward.txt\n",
            "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
        }
        folder = host.workspace / "tasks" / name
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        return folder

    return write


@pytest.fixture(scope="session")
def _cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def snaffle(snaffle, _cache):
    """Staging the runtime takes seconds, so the tests share it."""
    snaffle.env["XDG_CACHE_HOME"] = str(_cache)
    return snaffle
