"""Long logs lose their routine lines, and nothing else."""

import re
import sys
from pathlib import Path

from program import bash

from snaffle.testing import Answer

# For each tool: a routine line, and one of its own that matters.
LOGS = [
    ("t.py::test_a[N] PASSED      [ 50%]", "t.py::test_a[PASSED] FAILED      [ 50%]"),
    ("[gw1] [ 50%] PASSED t.py::test_N", "[gw1] [ 50%] SKIPPED t.py::test_a"),
    ("test parse::case_N ... ok", "test parse::case ... ignored"),
    ("--- PASS: TestN (0.00s)", "--- FAIL: TestA (0.00s)"),
    ("    ✓ adds N (2 ms)", "    ✕ adds (2 ms)"),
    ("ok N - adds", "ok 7 - adds # SKIP no network"),
    ("[ 12%] Building C object CMakeFiles/a.dir/fN.c.o", "f.c:3:9: warning: unused variable 'x'"),
    ("[N/90] Compiling C object a.p/f.c.o", "FAILED: a.p/f.c.o"),
    ("  CC      lib/fN.o", "make[1]: *** [lib/f.o] Error 1"),
    ("   Compiling crateN v1.0.3", "error[E0425]: cannot find value `x` in this scope"),
    ("Requirement already satisfied: pN in /lib (1.0)", "ERROR: No matching distribution found for p"),
    ("Setting up libN:amd64 (1.2-3) ...", "dpkg: error processing package lib (--configure):"),
]


def results(model):
    return [text for role, text in model.requests[-1].messages if role == "tool"]


def test_what_matters_stays_with_the_line_before_it_and_the_whole_is_kept(snaffle, model):
    logs, calls = [], []
    for at, (routine, notable) in enumerate(LOGS):
        lines = [re.sub(r"N\b|(?<=[a-z\[])N", str(n), routine) for n in range(100)]
        logs.append([*lines[:60], notable, *lines[60:]])
        snaffle.write(f"log{at}", "\n".join(logs[-1]))
        calls += bash(f'echo "$(<log{at})"').calls
    snaffle.ask("--yes", script=[Answer(calls=calls), "ok"])
    for log, result in zip(logs, results(model), strict=True):
        *start, note, before, notable, last = result.splitlines()
        assert [*start, before, notable, last] == [*log[:3], *log[59:61], log[-1]]
        assert "95 lines of routine progress are left out" in note
        assert Path(note.rpartition(" ")[2][:-1]).read_text().splitlines() == log


def test_a_real_test_run_is_thinned_but_not_a_short_one_or_lines_that_were_asked_for(snaffle, model):
    cases = "".join(f"    def test_{n:02}(self): assert {n} != 30\n" for n in range(80))
    snaffle.write("test_many.py", f"import unittest\nclass T(unittest.TestCase):\n{cases}")
    run = f"{sys.executable} -m unittest -v"
    commands = [run, f"{run} -k test_1 -k test_2", f"{run} 2>&1 | grep ok"]
    snaffle.ask("--yes", script=[Answer(calls=[bash(command).calls[0] for command in commands]), "ok", "ok"])
    whole, short, picked = results(model)
    assert [result.count("... ok") for result in (whole, short, picked)] == [5, 20, 79]
    assert "FAIL: test_30" in whole and "Ran 80 tests" in whole and whole.endswith("[exit status 1]")
