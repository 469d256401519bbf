"""Leaves out the lines of a long build, test or install log that only say that one more thing went well.

A cut to head and tail loses an error in the middle. This keeps every line that it does not know.
"""

import re
from itertools import pairwise
from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from snaffle.core.settings import Section
from snaffle.core.tool import Invocation, Output
from snaffle.harness.artifacts import keep
from snaffle.harness.observation.standard import ObservationMechanism

_EXAMPLES = 3
# These are compiled on first use, which most conversations never reach.
_ROUTINE = r"""(?x)
    \S+::.*\ PASSED\ *(\[\ *\d+%\])?$ | \[gw\d+\]\ \[\ *\d+%\]\ PASSED\  # pytest
  | .*\ \.\.\.\ ok$                                                     # unittest, cargo test
  | \s*(===\ (RUN|PAUSE|CONT)|---\ PASS:)\  | ok\ \ \t                  # go test
  | \s*[✓✔√]\  | \ ?PASS\ \ ?\S+\.[jt]sx?\b | \s*ok\ \d+\ [^#]*$        # jest, mocha, TAP
  | \[(\ *\d+%|\d+/\d+)\]\ (Building|Built|Linking|Compiling|Generating)\  # CMake, Ninja, Meson
  | \ +(CC|CXX|LD|AR|CCLD|CXXLD)\ \ +\S+$                               # quiet make
  | \ +(Compiling|Checking|Downloaded|Fresh)\ \S+\ v\d                  # cargo
  | (\[INFO\]\ )?Download(ing|ed)\ from\  | go:\ downloading\           # Maven, go
  | Requirement\ already\ satisfied: | Collecting\ \S | \ *(Downloading|Using\ cached)\ \S+\ \(  # pip
  | Get:\d+\  | (Unpacking|Setting\ up)\ \S+\ \(                        # apt
  | Selecting\ previously\ unselected\ package\  | Preparing\ to\ unpack\ \.
"""
# A command that picks or prints lines was asked for just those.
_SELECTS = r"(^|[\s|;&(/])([ezf]?grep|rg|z?cat|sed|awk|head|tail|diff|git)\s"


class ThinLogs(ObservationMechanism):
    class Params(Section, frozen=True):
        lines: Annotated[int, Meta(ge=10, le=10_000)] = 40  # the fewest that are worth leaving out

    params: Params

    async def show(self, call: Invocation, output: Output) -> Output:
        if call.name not in ("Bash", "Process") or output.text.count("\n") < self.params.lines:
            return output
        if re.search(_SELECTS, str(call.arguments.get("command", ""))):
            return output
        lines, is_routine = output.text.split("\n"), re.compile(_ROUTINE).match
        routine = [at for at, line in enumerate(lines) if len(line) < 1000 and is_routine(line)]
        # The last of each run stays, since it tells what was under way when the next line was printed.
        dropped = {at for at, after in pairwise(routine) if after == at + 1}
        dropped.difference_update(routine[:_EXAMPLES])
        if len(dropped) < self.params.lines:
            return output
        if not (artifact := output.artifact or keep(self.kernel.workspace, call.id, output.text)):
            return output
        first = min(dropped)
        lines[first] = (
            f"[From here on, {len(dropped):,} lines of routine progress are left out. See {artifact}]"
        )
        self.fire(f"{len(dropped)} of {len(lines)} lines")
        text = "\n".join(line for at, line in enumerate(lines) if at == first or at not in dropped)
        return replace(output, text=text, artifact=artifact)
