"""What settings and permission rules cost. Usage: python benchmarks/guard.py"""

import statistics
import tempfile
import time
from pathlib import Path

from snaffle.core.host import Host
from snaffle.core.tool import Action
from snaffle.guard.config import load
from snaffle.guard.permissions import Permissions


def timed(label, work):
    times = []
    for number in range(201):
        start = time.perf_counter()
        work(number)
        times.append((time.perf_counter() - start) * 1000)
    print(f"{label:36}first {times[0]:6.2f} ms, then {statistics.median(times[1:]):6.3f} ms")


def command(number):
    return Action("Bash", {"command": f"git status && make -j{number} 2>&1 | tail -n 20"})


with tempfile.TemporaryDirectory() as folder:
    work = Path(folder, "work")
    (work / ".git").mkdir(parents=True)
    host = Host(work, {"HOME": folder})
    timed("load, with no files", lambda _: load(host, {}))
    free = Permissions(load(host, {}), host, sandboxed=True)
    timed("a command, sandboxed, no rules", lambda number: free.judge(command(number), work))
    rules = {"allow": ["Bash(make *)"], "deny": ["Bash(rm *)", "Read(.env)", "Read(secrets/**)"]}
    ruled = Permissions(load(host, {"permissions": rules}), host, sandboxed=False)
    timed("a command, four rules", lambda number: ruled.judge(command(number), work))
    timed("a file in a search, four rules", lambda number: ruled.readable(work / f"src/{number}.py"))
