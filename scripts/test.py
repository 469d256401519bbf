"""Set up and run the tests. Arguments go to pytest."""

import subprocess
import sys

from _environment import BIN, ROOT, prepare

env = prepare("dev,local")
command = [BIN / "python", "-m", "pytest", "-q", "-n", "auto", *sys.argv[1:]]
sys.exit(subprocess.run(command, cwd=ROOT, env=env).returncode)
