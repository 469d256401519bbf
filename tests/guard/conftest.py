import json

import pytest

from snaffle.core.tool import Action
from snaffle.guard import config, trust
from snaffle.guard.permissions import Permissions


@pytest.fixture
def put(host):
    """Write text or JSON to a path in the workspace, or under `~`."""

    def write(name, content=""):
        path = host.resolve(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=1))
        return path

    return write


@pytest.fixture
def load(host, tmp_path):
    """Load settings without this machine's managed ones."""

    def run(config_ref=None, at=host, **flags):
        return config.load(at, flags, config_ref, managed=tmp_path / "managed")

    return run


@pytest.fixture
def accept(host):
    return lambda at=host: trust.grant(at, trust.fingerprints(at))


class Judge(Permissions):
    def ask(self, tool, **given):
        return self.judge(Action(tool, given), self.root)

    def shell(self, command, **given):
        return self.ask("Bash", command=command, **given).verdict

    def file(self, tool, name):
        return self.ask(tool, file_path=str(self.root / name)).verdict


@pytest.fixture
def guard(host, load):
    """Permissions under the given flags, with short ways to ask."""

    def make(sandboxed=False, yes=None, sandbox=None, **permissions):
        made = Judge(load(permissions=permissions, yes=yes, sandbox=sandbox), host, sandboxed=sandboxed)
        made.root = host.workspace
        return made

    return make
