"""Restores the test files, runs the tests, and compares their JUnit report with plan.json.

This runs inside a task's sandbox, with any Python from 3.8 on and nothing but the standard library.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

# Files that a runner or Python would load unasked. Those of the project are put back afterwards.
_HOOKS = re.compile(
    r"conftest\.py|\.?pytest\.(ini|toml)|tox\.ini|setup\.cfg|pyproject\.toml|(site|user)customize(\.pyc?)?"
    r"|__pycache__|\.mocharc\.\w+|(jest|vitest)\.config\.\w+"
)
_SHADOWS = ("pytest.py", "pytest", "_pytest", "pluggy.py", "pluggy")
_FRAME = re.compile(r"\s*(at:? |File \"|stack:|Traceback|---$|\.\.\.$)")
_RANK = {"passed": 0, "skipped": 1, "failed": 2}
_LARGEST_REPORT = 50_000_000


def read_report(data: bytes) -> dict[str, list[str]]:
    """Each test's outcome and message. Tests that share a name pass only if all of them do."""
    try:
        root = ElementTree.fromstring(re.sub(rb"[\x01-\x08\x0b\x0c\x0e-\x1f]", b"", data).lstrip())
    except (ElementTree.ParseError, ValueError, LookupError):
        return {}
    results: dict[str, list[str]] = {}
    pending: list[tuple[ElementTree.Element, tuple[str, ...]]] = [(root, ())]
    while pending:
        node, suites = pending.pop()
        if node.tag != "testcase":
            inner = (*suites, node.get("name", "")) if node.tag == "testsuite" else suites
            pending += [(child, inner) for child in reversed(node)]
            continue
        owner = node.get("classname", "")
        # Node's own runner gives every test the class name "test".
        parts = [*(suites if owner in ("", "test") else [owner]), node.get("name", "")]
        name, result = "::".join(filter(None, parts)), _outcome(node)
        if name not in results or _RANK[result[0]] > _RANK[results[name][0]]:
            results[name] = result
    return results


def _outcome(case: ElementTree.Element) -> list[str]:
    for child in case:
        if child.tag in ("failure", "error"):
            lines = (child.get("message") or child.text or "").splitlines()
            return ["failed", "\n".join(x for x in lines if x.strip() and not _FRAME.match(x))[:1000]]
    return ["passed" if case.find("skipped") is None else "skipped", ""]


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def _clear(app: Path, name: str) -> Path:
    """Make room for a file, with real folders above it whatever was left there."""
    for parent in reversed(list(Path(name).parents)[:-1]):
        if (app / parent).is_symlink() or not (app / parent).is_dir():
            _remove(app / parent)
            (app / parent).mkdir()
    _remove(app / name)
    return app / name


def _restore(app: Path, files: Path, plan: dict[str, Any]) -> None:
    for folder, folders, names in os.walk(app):
        folders[:] = [name for name in folders if name != "node_modules"]
        for name in filter(_HOOKS.fullmatch, folders + names):
            if os.path.relpath(Path(folder, name), app) not in plan["keep"]:
                _remove(Path(folder, name))
    for name in (*_SHADOWS, *(f"src/{name}" for name in _SHADOWS)):
        if not any(f"{kept}/".startswith(f"{name}/") for kept in plan["keep"]):
            _remove(app / name)
    for name in plan["remove"]:
        _clear(app, name)
    for name in plan["restore"]:
        shutil.copy(files / name, _clear(app, name))
    for name, target in plan["links"].items():
        _clear(app, name).symlink_to(target)


def _run(app: Path, plan: dict[str, Any]) -> tuple[dict[str, list[str]], bool]:
    scratch = Path(tempfile.mkdtemp())
    report = scratch / "junit.xml"
    command = plan["command"].replace("{junit}", str(report)).replace("{files}", shlex.join(plan["files"]))
    env = {**os.environ, "HOME": str(scratch), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONHASHSEED": "0"}
    process = subprocess.Popen(["bash", "-c", command], cwd=app, env=env, start_new_session=True)
    timed_out = False
    try:
        process.wait(plan["seconds"])
    except subprocess.TimeoutExpired:
        timed_out = True
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    results: dict[str, list[str]] = {}
    for path in sorted(report.rglob("*.xml")) if report.is_dir() else [report]:
        if path.is_file() and path.stat().st_size <= _LARGEST_REPORT:
            results.update(read_report(path.read_bytes()))
    return results, timed_out


def main(app: Path, tests: Path, logs: Path) -> None:
    plan = json.loads((tests / "plan.json").read_bytes())
    _restore(app, tests / "files", plan)
    results, timed_out = _run(app, plan)
    required = plan["fail_to_pass"] + plan["pass_to_pass"]
    unmet = [name for name in required if results.get(name, [""])[0] != "passed"]
    print(f"\n{len(required) - len(unmet)} of {len(required)} required tests passed.", *unmet[:20], sep="\n")
    (logs / "results.json").write_text(json.dumps({"tests": results, "timed_out": timed_out}))
    (logs / "reward.txt").write_text("1\n" if required and not unmet and not timed_out else "0\n")


if __name__ == "__main__":
    main(Path("/app"), Path("/tests"), Path("/logs/verifier"))
