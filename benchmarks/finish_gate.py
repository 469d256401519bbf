"""How often a real model fixes a one-line bug, with the finish gate and clean retries and without.

    python benchmarks/finish_gate.py --model local

Arguments go to snaffle. Both arms get the same first request, and the check is run here afterwards.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

REPEATS = 4
CHECK = "python3 -B -m unittest"
# A function, its wrong body, and calls with their right values.
BUGS = [
    ("area(width, height)", "width + height", {"area(6, 4)": 24, "area(5, 3)": 15}),
    ("add(a, b)", "a - b", {"add(2, 3)": 5, "add(7, 1)": 8}),
    ("largest(numbers)", "min(numbers)", {"largest([3, 9, 4])": 9, "largest([8, 2])": 8}),
    ("is_even(number)", "number % 2 == 1", {"is_even(4)": True, "is_even(7)": False}),
    ("last(items)", "items[0]", {"last([1, 2, 3])": 3, "last([5, 6])": 6}),
]
NO_GATE = (
    'extends = "default"\n[loop]\nwithout = ["watch_check", "clean_retry"]\n[completion]\nmechanisms = []\n'
)


def run(bug, gate):
    signature, body, cases = bug
    name = signature.partition("(")[0]
    asserts = "".join(f"        self.assertEqual({call}, {value})\n" for call, value in cases.items())
    test = f"import unittest\n\nfrom {name} import {name}\n\n\nclass Test(unittest.TestCase):\n"
    test += f"    def test_{name}(self):\n{asserts}"
    with tempfile.TemporaryDirectory() as folder:
        work, harness = Path(folder, "work"), Path(folder, "no-gate.toml")
        work.mkdir()
        harness.write_text(NO_GATE)
        (work / f"{name}.py").write_text(f"def {signature}:\n    return {body}\n")
        (work / f"test_{name}.py").write_text(test)
        arm = ["--attempts", "4"] if gate else ["--harness", harness, "--max-turns", "3"]
        flags = ["--verify", CHECK, "--sandbox", "workspace", "--yes", "--bare", "--output-format", "json"]
        command = [sys.executable, "-m", "snaffle", "-p", "fix the failing test", *flags, *arm, *sys.argv[1:]]
        result = json.loads(subprocess.run(command, cwd=work, input=b"", capture_output=True).stdout)
        if "session_id" not in result:
            sys.exit(result["errors"][0])
        # The model wrote this code, so it runs with no network and nothing writable.
        (work / f"test_{name}.py").write_text(test)
        jail = [
            "bwrap",
            "--ro-bind",
            "/",
            "/",
            "--dev",
            "/dev",
            "--unshare-all",
            "--chdir",
            work,
            "timeout",
            "20",
        ]
        passed = subprocess.run([*jail, *CHECK.split()], capture_output=True).returncode == 0
    print(
        "gate" if gate else "none",
        name,
        passed,
        *map(result.get, ("attempts", "num_turns", "session_id")),
        flush=True,
    )
    return passed, result["num_turns"]


runs = {True: [], False: []}
for bug in BUGS * REPEATS:
    for gate, results in runs.items():
        results.append(run(bug, gate))
for gate, results in runs.items():
    passes, turns = map(sum, zip(*results, strict=True))
    print(f"{'With' if gate else 'Without'} the gate: {passes} of {len(results)}, in {turns} requests")
