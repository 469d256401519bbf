"""What one conversation of 100 scripted steps sends to the model, under snaffle and the peers on PATH.

Usage: python benchmarks/bill.py [HARNESS ...] [--keep FOLDER]
Peers start only in a network namespace with loopback alone, which takes Linux and bubblewrap.
"""

import argparse
import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import bill_work
from bill_harnesses import HARNESSES

from snaffle.testing import Request, ScriptedModel

MOST_ANSWERS = 5  # A harness may send the model back, and pays for each time.
SECONDS = 900


def go_offline() -> None:
    """Start again with no network but loopback, unless that is so already."""
    if [name for _, name in socket.if_nameindex()] == ["lo"]:
        return
    if os.environ.get("BILL_ISOLATED") or not shutil.which("bwrap"):
        sys.exit("Peers run only with no network but loopback. Install bubblewrap, or name snaffle alone.")
    isolated = "bwrap --dev-bind / / --unshare-net --die-with-parent --setenv BILL_ISOLATED 1"
    os.execvp("bwrap", [*isolated.split(), sys.executable, *sys.argv])


def uncached(requests: list[Request]) -> int:
    """Bytes of tools, instructions and messages past the longest start that an earlier request had."""
    known: dict = {}
    total = 0
    for request in requests:
        body, branch = request.json, known
        for part in [body.get("tools"), body.get("instructions"), *(body.get("messages") or body["input"])]:
            data = json.dumps(part, ensure_ascii=False, separators=(",", ":")).encode() if part else b""
            total += 0 if data in branch else len(data)
            branch = branch.setdefault(data, {})
    return total


def replay(name: str, root: Path) -> tuple[list[Request], int]:
    """The requests, and in how many steps the model was not shown what it needed."""
    home, work = root / "home", root / "work"
    home.mkdir()
    work.mkdir()
    steps, harness = bill_work.create(work), HARNESSES[name](home, work)
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "OPENAI_API_KEY": "none"}
    commit = "git init -q -b main; git add .; git -c user.name=b -c user.email=b@b.invalid commit -qm Start"
    subprocess.run(["sh", "-ec", commit], cwd=work, env=env, check=True)
    expected = outcome(work, steps)
    with ScriptedModel([*map(harness.reply, steps), *[harness.finish()] * MOST_ANSWERS]) as model:
        command = [harness.program, *harness.arguments(model.url("openai-chat"))]
        done = subprocess.run(
            command, cwd=work, env=env, stdin=subprocess.DEVNULL, capture_output=True, timeout=SECONDS
        )
    requests = model.requests
    if done.returncode or model.rejections or len(requests) <= len(steps):
        said = (done.stdout + done.stderr).decode(errors="replace")[-1000:]
        sys.exit(f"{name} exited {done.returncode} at request {len(requests)}. {model.rejections}\n{said}")
    if wrong := [path for path, text in expected.items() if (work / path).read_text() != text]:
        sys.exit(f"{name} did not do the same work: {', '.join(wrong)} came out differently.")
    return requests, sum(not shows(after, step) for step, after in zip(steps, requests[1:], strict=False))


def outcome(work: Path, steps: list[bill_work.Step]) -> dict[str, str]:
    """What each file that the steps touch should end as."""
    files: dict[str, str] = {}
    for fields in (step.fields for step in steps if step.kind in ("edit", "write")):
        path = fields["path"]
        before = fields.get("text") or files.get(path) or (work / path).read_text()
        files[path] = before.replace(fields["old"], fields["new"]) if "old" in fields else before
    return files


def shows(request: Request, step: bill_work.Step) -> bool:
    shown = request.last
    with contextlib.suppress(ValueError):  # One harness wraps its results in JSON.
        shown = "\n".join(map(str, json.loads(shown).values()))
    return all(text in shown for text in step.needs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="HARNESS", help=f"of: {', '.join(HARNESSES)}")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="save each one's last request")
    options = parser.parse_args()
    found = [name for name, harness in HARNESSES.items() if shutil.which(harness.program)]
    names = options.names or found
    if missing := [name for name in names or ["snaffle"] if name not in found]:
        parser.error(f"not a known harness on PATH: {', '.join(missing)}")
    if any(HARNESSES[name].program != "snaffle" for name in names):
        go_offline()
    print("| Harness | Requests | Sent (kB) | Not cached (kB) | Steps that hid what was needed |")
    print("|---|---|---|---|---|")
    for name in names:
        with tempfile.TemporaryDirectory(prefix="bill-") as root:
            requests, hidden = replay(name, Path(root))
        sent, new = sum(len(request.body) for request in requests), uncached(requests)
        print(f"| {name} | {len(requests)} | {sent / 1000:,.0f} | {new / 1000:,.0f} | {hidden} |", flush=True)
        if options.keep:
            options.keep.mkdir(parents=True, exist_ok=True)
            (options.keep / f"{name}.json").write_bytes(requests[-1].body)


if __name__ == "__main__":
    main()
