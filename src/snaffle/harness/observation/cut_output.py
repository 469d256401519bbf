"""Cuts a long result to its head and tail, and keeps the whole in a file that the model can search."""

from typing import Annotated

from msgspec import Meta
from msgspec.structs import replace

from snaffle.core.history import CHARS_PER_TOKEN
from snaffle.core.settings import Section
from snaffle.core.tool import Invocation, Output
from snaffle.harness.artifacts import keep
from snaffle.harness.observation.standard import ObservationMechanism


class CutOutput(ObservationMechanism):
    class Params(Section, frozen=True):
        chars: Annotated[int, Meta(ge=200, le=200_000)] = 30_000
        window_share: Annotated[float, Meta(gt=0, le=1)] = 0.15  # the most of a small window for one result
        head_share: Annotated[float, Meta(ge=0, le=1)] = 0.4

    params: Params

    async def show(self, call: Invocation, output: Output) -> Output:
        room = int(self.kernel.profile.context_window * self.params.window_share * CHARS_PER_TOKEN)
        # `Read` pages by itself, and a hole in the middle of a file would mislead an edit.
        limit = room if call.name == "Read" else min(room, self.params.chars)
        text = output.text
        if len(text) <= limit:
            return output
        artifact = output.artifact or keep(self.kernel.workspace, call.id, text)
        head_size = int(limit * self.params.head_share)
        head, tail = text[:head_size], text[len(text) - limit + head_size :]
        if 0 < (end := head.rfind("\n")) > len(head) - 500:
            head = head[:end]
        if 0 <= (start := tail.find("\n", 0, len(tail) // 2)) < 500:
            tail = tail[start + 1 :]
        self.fire(f"{len(text)} to {limit} characters")
        where = f" Search or read {artifact} for it." if artifact else ""
        return replace(output, text=f"{head}\n[The middle was cut.{where}]\n{tail}", artifact=artifact)
