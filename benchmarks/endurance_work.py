"""The work of `endurance.py`: a project, a runbook, a model that works through them, and an audit.

The model keeps no count. It reads its last step from each request, so a step that snaffle forgets is done
again. No step that writes is safe to repeat, so the files show it.
"""

import re
from collections import Counter

from snaffle.testing import Answer, Call

_PARTS = 20
_MARKER = "# next"
_STATES = ("build", "test")
_RUNBOOK = """\
cwd: project
nodes:
  build:
    prompt: Now in build.
    before_transfer: {run: test -s ledger}
    out_hook: {run: echo left >> moves}
    next: [test, handoff]
  test:
    prompt: Now in test.
    before_transfer: {run: test -s ledger}
    out_hook: {run: echo left >> moves}
    next: [build, handoff]
  handoff:
    prompt: Now in handoff.
    terminal: true
"""
_STEP = re.compile(r"(Step|Checking step|Finished step) (\d+)\.")


class Work:
    task = "Work through the steps.\n- Do every step once.\n- Hand off at the end."

    def __init__(self, folder, steps, phase):
        self.folder, self.steps, self.phase = folder, steps, phase
        self.step = 0  # the last one handed out, for the measurements alone
        folder.mkdir(parents=True)
        (folder / "day.yaml").write_text(_RUNBOOK)
        for part in range(_PARTS):
            body = "".join(f"def function_{n}(value):\n    return value + {n}\n\n\n" for n in range(12))
            (folder / f"part{part}.py").write_text(f"{body}{_MARKER}\n")

    def kind(self, step):
        if step == self.steps or step % self.phase == 0:
            return "move"
        return "server" if step % self.phase == 1 else ("build", "read", "edit", "shell", "grep")[step % 5]

    def _file(self, step):
        return f"part{step // 5 % _PARTS}.py"

    def _target(self, step):
        return "handoff" if step == self.steps else _STATES[step // self.phase % 2]

    def _call(self, step):
        note, file = f"echo {step} >> ledger", self._file(step)
        match self.kind(step):
            case "move":
                return Call("Runbook", {"action": "goto", "to": self._target(step)})
            case "server":  # A daemon, with its own session and no variables.
                return Call("Bash", {"command": f"setsid env -i sleep 86400 >/dev/null 2>&1 & {note}"})
            case "build":
                return Call("Bash", {"command": f"seq -f 'compiled unit %g of step {step}' 60; {note}"})
            case "shell":
                return Call("Bash", {"command": f"{note}; tail -n 3 ledger"})
            case "read":
                return Call("Read", {"file_path": file, "limit": 50})
            case "edit":
                edit = {"old_string": _MARKER, "new_string": f"STEP_{step} = {step}\n{_MARKER}"}
                return Call("Edit", {"file_path": file, **edit})
        return Call("Grep", {"pattern": f"function_{step % 12}\\(", "path": file})

    def _look(self, step):
        """A call that tells whether an interrupted step took effect, and the words that say that it did."""
        if self.kind(step) == "move":
            return Call("Runbook", {"action": "show"}), f"Now in {self._target(step)}."
        line = f"STEP_{step} = {step}" if self.kind(step) == "edit" else step
        command = f"grep -qx '{line}' ledger {self._file(step)} && echo It took effect."
        return Call("Bash", {"command": command}), "It took effect."

    def answer(self, request):
        """What kind of reply this is, and the reply."""
        if not request.tools:
            return "summary", f"The steps went well. Finished step {_STEP.findall(request.last)[-1][1]}."
        said = (_STEP.search(text) for role, text in reversed(request.messages) if role != "tool")
        verb, step = next(((found[1], int(found[2])) for found in said if found), ("Step", 0))
        result = request.last
        look, proof = self._look(step)
        unsure = "Interrupted" in result if verb == "Checking step" else "may have run in part" in result
        if unsure and self.kind(step) not in ("read", "grep"):
            return "step", Answer(f"Checking step {step}.", [look])
        undone = proof not in result if verb == "Checking step" else "Interrupted" in result
        step += not undone
        if step > self.steps:
            return "end", f"Finished step {self.steps}.\nR1: met, see the ledger.\nR2: met, handed off."
        self.step = step
        kind = "move" if self.kind(step) == "move" else "step"
        return kind, Answer(f"Step {step}.", [self._call(step)], reasoning=f"Thinking of number {step}.")

    def audit(self, events):
        """Counts each step by its effect on the files, or by its result in the log if it has no effect."""
        done = Counter(map(int, (self.folder / "ledger").read_text().split()))
        for part in self.folder.glob("part*.py"):
            done.update(map(int, re.findall(r"STEP_(\d+)", part.read_text())))
        step, states, interrupted = 0, [], 0
        for event in events:
            if event["type"] == "Replied":
                step = int(_STEP.search(event["reply"]["text"])[2])
            elif event["type"] == "CallFinished":
                interrupted += event["output"]["text"].startswith("Interrupted")
                if event["call"]["name"] in ("Read", "Grep") and not event["output"].get("is_error"):
                    done[step] += 1
            elif event.get("topic") == "runbook" and (event["data"]["entry_id"] not in dict(states)):
                states.append((event["data"]["entry_id"], event["data"]["current"]))
        moves = [step for step in range(1, self.steps + 1) if self.kind(step) == "move"]
        done.update(
            step for step, (_, to) in zip(moves, states[1:], strict=False) if to == self._target(step)
        )
        hooks = len((self.folder / "moves").read_text().split())
        return {
            "state": states[-1][1],
            "moves": len(states) - 1,
            "interrupted_calls": interrupted,
            "lost": [step for step in range(1, self.steps + 1) if not done[step]],
            "repeated": [step for step in done if done[step] > 1] + ["a hook"] * (hooks - len(moves)),
        }
