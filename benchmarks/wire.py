"""What the model client costs: encoding a step of a long conversation, and decoding a stream.

Run it with `python benchmarks/wire.py`.
"""

import json
import tempfile
import time
from pathlib import Path

from snaffle.core.host import Host
from snaffle.core.messages import Call, Message, Reply, ToolResult, UserMessage
from snaffle.core.model import Request
from snaffle.core.settings import Settings
from snaffle.models.choice import choose
from snaffle.models.client import adapter_for
from snaffle.models.wire.adapter import Adapter
from snaffle.models.wire.transport import Body

STEPS = 300
EVENTS = 5000


def encode_ms(adapter: Adapter) -> float:
    """The best of the last ten steps, each of which adds a call and 1 kB of output."""
    messages: list[Message] = [UserMessage("go")]
    seconds = []
    for step in range(STEPS):
        call = Call(f"call_{step:020}", "Bash", '{"command":"make"}')
        messages += [Reply(calls=(call,)), ToolResult(call.id, "x" * 1000)]
        began = time.perf_counter()
        adapter.body(Request("Be brief.", messages))
        seconds.append(time.perf_counter() - began)
    return min(seconds[-10:]) * 1000


def decode_us(adapter: Adapter) -> float:
    event = f"data: {json.dumps({'choices': [{'delta': {'content': 'word '}}]})}\n\n".encode()
    body = Body(adapter.decoder(lambda delta: None, 1))
    began = time.process_time()
    for _ in range(EVENTS):
        body.feed(event)
    return (time.process_time() - began) / EVENTS * 1e6


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        host = Host(Path(home), {"HOME": home, "SNAFFLE_API_KEY": "unused"})
        for provider in ("anthropic", "openai", "gemini", "openai-chat"):
            adapter = adapter_for(choose(Settings(model=provider), host), Settings())
            print(f"{provider}: {encode_ms(adapter):.2f} ms to encode step {STEPS}")
        print(f"openai-chat: {decode_us(adapter):.1f} µs to decode an event")


if __name__ == "__main__":
    main()
