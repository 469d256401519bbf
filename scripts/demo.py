"""Set up, and have a real model fix a failing test in a copy of the example. Arguments go to snaffle."""

import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from _environment import BIN, ROOT, prepare

env = prepare("local")
example, work = ROOT / "examples" / "failing-test", Path(tempfile.mkdtemp(prefix="snaffle-demo-"))
shutil.copytree(example, work, dirs_exist_ok=True)
command = [
    "-p",
    "fix the failing test",
    "--model",
    "local",
    "--verify",
    "python3 -m unittest",
    "--attempts",
    "6",
]
# Inside a sandbox nothing needs approval. Where there is none, the model gets these rights and no more.
command += ["--permission-mode", "acceptEdits", "--allowedTools", "Bash(sed *) Bash(python3 -m unittest*)"]
command += sys.argv[1:]
print(f"cd {work} && snaffle {shlex.join(command)}\n", file=sys.stderr)
try:
    code = subprocess.run([BIN / "snaffle", *command], cwd=work, env=env, stdin=subprocess.DEVNULL).returncode
except KeyboardInterrupt:
    sys.exit(130)
if shutil.which("git"):
    subprocess.run(["git", "--no-pager", "diff", "--no-index", example, work])
sys.exit(code)
