"""The last way to make room, with no model call: the older steps go to a file, and a digest stays."""

from snaffle.core.events import Compacted
from snaffle.harness.artifacts import keep
from snaffle.harness.context.older import as_text, split_off
from snaffle.harness.context.standard import ContextMechanism


class DropSteps(ContextMechanism):
    async def shrink(self, target: int, forced: bool, focus: str) -> Compacted | None:
        older, keep_from = split_off(self.kernel.history, target)
        if not older or not forced:
            return None
        artifact = keep(self.kernel.workspace, "steps", as_text(older))
        where = f" They are in {artifact}." if artifact else ""
        digest = as_text([entry for entry in older if entry.kind in ("reply", "result")], each=200)
        end = digest[-min(target, 4_000) :]
        note = f"Your earlier steps were removed to make room.{where} They ended:\n{end}"
        return Compacted("drop", keep_from=keep_from, note=note)
