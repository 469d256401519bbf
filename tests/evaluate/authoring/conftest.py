import json
import os
import subprocess
import sys

import pytest

# A test runner that starts in a few milliseconds and writes JUnit XML.
RUNNER = """\
import sys
cases = []
for path in sys.argv[2:]:
    names = {}
    try:
        exec(open(path).read(), names)
    except Exception:
        continue
    for name, test in names.items():
        if name.startswith("test_"):
            try:
                test()
                verdict = ""
            except Exception as error:
                verdict = f'<failure message="{type(error).__name__}: {error}"/>'
            cases.append(f'<testcase classname="{path}" name="{name}">{verdict}</testcase>')
open(sys.argv[1], "w").write(f"<testsuite>{''.join(cases)}</testsuite>")
"""


class Project:
    """A repository with a history, and the real command pointed at it."""

    quick = ("--test-command", "python3 -S tests/helpers/run.py {junit} {files}")

    def __init__(self, host):
        self.host, self.work, self.out = host, host.workspace, host.home / "tasks"
        self._day = 0
        self.git("init", "-q", "-b", "main")
        self.write({"tests/helpers/run.py": RUNNER})

    def git(self, *arguments, **env):
        done = subprocess.run(
            ["git", *arguments], cwd=self.work, env=self.host.env | env, capture_output=True, check=True
        )
        return done.stdout.decode().strip()

    def write(self, files, root=None):
        for name, text in files.items():
            path = (root or self.work) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode() if isinstance(text, str) else text)

    def commit(self, message, files, days=30):
        """The name that the commit's task would have."""
        self.write(files)
        self._day += days
        date = f"{1_600_000_000 + self._day * 86_400} +0000"
        self.git("add", "-A")
        self.git("commit", "-qm", message, GIT_AUTHOR_DATE=date, GIT_COMMITTER_DATE=date)
        return "commit-" + self.git("rev-parse", "HEAD")[:10]

    def start(self, *arguments):
        argv = [sys.executable, "-m", "snaffle", "tasks", *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(argv, cwd=self.work, env=self.host.env, text=True, **pipes)

    def tasks(self, *arguments, code=0):
        process = self.start(*arguments)
        stdout, stderr = process.communicate()
        assert "in dispatch" not in stderr, stderr
        assert process.returncode == code, stdout + stderr
        return stdout + stderr

    def ledger(self, step):
        lines = (self.out / "authoring.jsonl").read_text().split("\n")[:-1]
        return [entry for entry in map(json.loads, lines) if entry["step"] == step]

    def verdicts(self, step):
        return {entry["name"]: entry["reason"] for entry in self.ledger(step)}

    def splits(self):
        return json.loads((self.out / "splits.json").read_text())

    def names(self):
        return sorted(name for name in os.listdir(self.out) if (self.out / name).is_dir())

    def task(self, name, instruction, solution="echo 42 > /app/answer", test=None, **files):
        test = test or '[ "$(cat /app/answer)" = 42 ]'
        texts = {
            "instruction.md": instruction,
            "task.toml": '[metadata]\nhost_tools = ["bash"]\n[environment]\nnetwork_mode = "no-network"\n',
            "solution/solve.sh": f"#!/bin/bash\n{solution}\n",
            "tests/test.sh": f"#!/bin/bash\n{test}\necho $(($? == 0)) > /logs/verifier/reward.txt\n",
        }
        self.write(texts | files, self.out / name)


@pytest.fixture
def project(host):
    return Project(host)
