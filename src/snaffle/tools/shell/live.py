"""A running command's output for the screen, a few pieces a second however fast it comes."""

import asyncio

from snaffle.core.events import Delta, Emit
from snaffle.tools.shell.capture import decoder, readable

_INTERVAL = 0.1
_LARGEST = 8000


class Live:
    """A command that ends within the first interval sends nothing, since its result says it all."""

    def __init__(self, emit: Emit, call_id: str) -> None:
        self._emit, self._call_id = emit, call_id
        self._pending = b""
        self._decoder = decoder()
        self._timer: asyncio.TimerHandle | None = None
        self._shown = False

    def add(self, data: bytes) -> None:
        self._pending = (self._pending + data[-_LARGEST:])[-_LARGEST:]
        self._timer = self._timer or asyncio.get_running_loop().call_later(_INTERVAL, self._flush)

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._shown:
            self._flush()

    def _flush(self) -> None:
        text = readable(self._decoder.decode(self._pending))
        self._pending, self._timer, self._shown = b"", None, True
        if text:
            self._emit(Delta("output", text, self._call_id))
