import json

import pytest

from snaffle.evaluate import results

CHECK = 'if [ "$(cat /app/answer)" = right ]; then echo 1; else echo 0; fi > /logs/verifier/reward.txt\n'


@pytest.fixture(scope="session")
def cache(tmp_path_factory):
    """Shared, so that the runtime is staged once."""
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def make_task(host):
    def make(name="one", dockerfile="WORKDIR /app\n", check=CHECK, toml="", metadata="", files=None):
        folder = host.workspace / "tasks" / name
        contents = {
            "task.toml": f'[metadata]\nhost_tools = ["bash"]\n{metadata}\n'
            f'[environment]\nnetwork_mode = "no-network"\n{toml}\n',
            "instruction.md": "Write the answer.\n",
            "environment/Dockerfile": f"FROM debian\n{dockerfile}",
            "tests/test.sh": f"#!/bin/bash\n# SEALED-MARKER\n{check}",
            "solution/solve.sh": "#!/bin/bash\n# SEALED-MARKER\necho right > /app/answer\n",
        }
        for path, text in (contents | (files or {})).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_bytes(text.encode() if isinstance(text, str) else text)
        return folder

    return make


class Evaluation:
    """`snaffle eval tasks --out out`, and what it left."""

    def __init__(self, snaffle):
        self.snaffle, self.out = snaffle, snaffle.work / "out"

    def __call__(self, *flags, code=0, tasks="tasks"):
        self.done = self.snaffle("eval", tasks, "--out", "out", *flags, code=code)
        return results.load(self.out) if (self.out / "job.json").exists() else []

    def read(self, record, name="agent/output.txt"):
        return (results.trial_folder(self.out, record.id) / name).read_text()

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())


@pytest.fixture
def evaluation(snaffle, cache):
    snaffle.env["XDG_CACHE_HOME"] = str(cache)
    return Evaluation(snaffle)
