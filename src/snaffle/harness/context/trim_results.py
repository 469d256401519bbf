"""The first way to make room: old results go to files, and a pointer stays."""

from snaffle.core.events import Compacted
from snaffle.core.history import tokens
from snaffle.harness.artifacts import keep
from snaffle.harness.context.standard import ContextMechanism, recent_start

_POINTER_TOKENS = 60


class TrimResults(ContextMechanism):
    async def shrink(self, target: int, forced: bool, focus: str) -> Compacted | None:
        history = self.kernel.history
        replies = [position for position, entry in enumerate(history.entries) if entry.kind == "reply"]
        # The model has not seen the last step's results yet, so those always stay.
        older = history.entries[: min(recent_start(history, target // 3), replies[-1] if replies else 0)]
        old = [e for e in older if e.kind == "result" and tokens(e.message) > 2 * _POINTER_TOKENS]
        saved = sum(tokens(entry.message) - _POINTER_TOKENS for entry in old)
        # Every compaction costs the whole cache, so one that falls short is not worth making.
        if focus or not old or history.prefix_tokens + sum(map(tokens, history.messages)) - saved > target:
            return None
        replaced = {}
        for entry in old:
            artifact = keep(self.kernel.workspace, f"result-{entry.event}", entry.message.text)
            replaced[entry.event] = (
                f"[Old result, moved to {artifact}]" if artifact else "[Old result, removed]"
            )
        return Compacted("trim", replaced)
