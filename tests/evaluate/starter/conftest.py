import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from snaffle.evaluate.starter.build import materialise


@pytest.fixture(scope="session")
def starter_folders(tmp_path_factory):
    return {folder.name: folder for folder in materialise(tmp_path_factory.mktemp("starter"), None)}


def _sandboxed(root, command, *mounts):
    """Run as a plain user with no network, the host's /usr, and nothing writable outside `root`."""
    line = ["bwrap", "--unshare-all", "--die-with-parent", "--uid", "1000", "--gid", "1000", "--clearenv"]
    line += ["--cap-drop", "ALL", "--proc", "/proc", "--dev", "/dev", "--chdir", "/app"]
    line += ["--setenv", "PATH", "/usr/bin:/bin", "--setenv", "HOME", "/home"]
    for path in ("/usr", "/bin", "/lib", "/lib64", "/etc/alternatives"):
        line += ["--ro-bind-try", path, path]
    for name in ("app", "tmp", "logs", "home"):
        (root / name).mkdir(exist_ok=True)
        line += ["--bind", root / name, f"/{name}"]
    for folder in mounts:
        line += ["--ro-bind", folder, f"/{folder.name}"]
    return subprocess.run(
        [*line, "bash", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )


@pytest.fixture
def attempt(starter_folders, tmp_path):
    """Build a task, run a command as its agent, and return the reward with the verifier's output."""

    def attempt(name, command):
        task, root = starter_folders[name], Path(tempfile.mkdtemp(dir=tmp_path))
        shutil.copytree(task / "environment/app", root / "app")
        steps = (task / "environment/Dockerfile").read_text().splitlines()
        for step in (step.removeprefix("RUN ") for step in steps if step.startswith("RUN ")):
            built = _sandboxed(root, step)
            assert built.returncode == 0, built.stdout
        acted = _sandboxed(root, command, task / "solution")
        assert acted.returncode == 0, acted.stdout
        graded = _sandboxed(root, "/tests/test.sh", task / "tests")
        return float((root / "logs/verifier/reward.txt").read_text()), graded.stdout

    return attempt
