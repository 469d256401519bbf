"""The time of a trivial trial under `snaffle eval` and under `harbor run`, in the same sandbox.

Needs bubblewrap and the extra `harbor`. Usage: python benchmarks/harbor_overhead.py [TRIALS]
Trials run one at a time. Each side is timed for one trial and for many, which tells start-up from the rest.
The measure is wall time. CPU time is given beside it, since other work on the machine disturbs it less.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from snaffle.evaluate.engines.harbor import COMMAND, QUIET

TASK = {
    "instruction.md": "Make the file `done`.\n",
    "task.toml": "[metadata]\nhost_tools = []\n",
    "environment/Dockerfile": "FROM host\nWORKDIR /app\n",
    "tests/test.sh": "#!/bin/bash\ntest -e done && echo 1 > /logs/verifier/reward.txt\n",
    "solution/solve.sh": "#!/bin/bash\ntouch done\n",
}
OURS = [sys.executable, "-m", "snaffle", "eval", "task", "--agent", "oracle"]
THEIRS = [*COMMAND, "run", "-p", "task", "-a", "oracle", "-e", "snaffle.apps.harbor.environment:Bubblewrap"]
SIDES = {
    "snaffle eval": lambda trials, out: [*OURS, "--trials", trials, "--out", out],
    "harbor run": lambda trials, out: [*THEIRS, "-q", "-n", "1", "-k", trials, "-o", out],
}


def clocks():
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic(), used.ru_utime + used.ru_stime


def timed(side, trials, folder):
    out = tempfile.mkdtemp(dir=folder)
    env = os.environ | QUIET | {"SNAFFLE_HOME": str(folder / "home")}
    began = clocks()
    subprocess.run(SIDES[side](str(trials), out), cwd=folder, env=env, check=True, capture_output=True)
    seconds = [now - then for now, then in zip(clocks(), began, strict=True)]
    rewards = [float(path.read_text()) for path in Path(out).rglob("reward.txt")]
    if rewards != [1] * trials:
        sys.exit(f"{side} passed {sum(rewards):g} of {trials} trials.")
    return seconds


def main(trials):
    figures = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for path, text in TASK.items():
            (folder / "task" / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "task" / path).write_text(text)
        for side in SIDES:
            timed(side, 1, folder)  # builds the task and warms the caches
            one, many = timed(side, 1, folder), timed(side, trials, folder)
            further = [(b - a) / (trials - 1) for a, b in zip(one, many, strict=True)]
            figures[side] = (one[0], *further)
    print(f"{'':14}{'a run of one':>14}{'each further':>14}{'its CPU':>14}   (load {os.getloadavg()[0]:.1f})")
    for side, row in figures.items():
        print(f"{side:14}" + "".join(f"{seconds:13.3f}s" for seconds in row))
    print(
        f"{'ratio':14}"
        + "".join(f"{ours / theirs:14.2f}" for ours, theirs in zip(*figures.values(), strict=True))
    )


if __name__ == "__main__":
    main(max(2, int(sys.argv[1])) if sys.argv[1:] else 21)
