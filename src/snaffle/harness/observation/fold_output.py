"""Folds escape codes, progress bars and runs of equal lines in a command's output."""

from msgspec.structs import replace

from snaffle.core.tool import Invocation, Output
from snaffle.harness.observation.standard import ObservationMechanism
from snaffle.tools.shell.folding import fold


class FoldOutput(ObservationMechanism):
    async def show(self, call: Invocation, output: Output) -> Output:
        if call.name not in ("Bash", "Process") or (text := fold(output.text)) == output.text:
            return output
        self.fire(f"{len(output.text)} to {len(text)} characters")
        return replace(output, text=text)
