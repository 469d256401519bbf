"""Short ways to reach an adapter, and to hold a conversation with a server."""

import asyncio
import json

from msgspec.structs import replace

from snaffle.core.events import Retried
from snaffle.core.host import Host
from snaffle.core.messages import ToolResult, ToolSpec, UserMessage
from snaffle.core.model import Request
from snaffle.core.settings import Settings
from snaffle.models.choice import choose
from snaffle.models.client import HttpModel, adapter_for
from snaffle.models.wire.transport import Body

PROVIDERS = ["anthropic", "openai", "openai-chat", "gemini"]
MODELS = {
    "anthropic": "claude-sonnet-5-5",
    "openai": "gpt-5.6-sol",
    "openai-chat": "deepseek-v4-pro",
    "gemini": "gemini-3.8-flash",
}
BASH = ToolSpec("Bash", "Run a command.", {"type": "object", "properties": {"command": {"type": "string"}}})


def with_env(host, **env):
    return Host(host.workspace, host.env | env)


def adapter(host, model, **settings):
    settings = Settings(model=model, **settings)
    return adapter_for(choose(settings, with_env(host, SNAFFLE_API_KEY="test")), settings)


def sent(adapter, messages=None, tools=(BASH,), **request):
    return json.loads(adapter.body(Request("Be brief.", messages or [UserMessage("go")], tools, **request)))


def decode(adapter, chunks, emit=lambda event: None):
    """The reply in these reads, or None if its end never came."""
    decoder = adapter.decoder(emit, 64_000)
    body = Body(decoder)
    for chunk in chunks:
        body.feed(chunk)
    body.close()
    return replace(decoder.reply(), origin=adapter.origin) if decoder.finished else None


def stream(*events):
    return b"".join(b"data: %b\n\n" % (e if isinstance(e, bytes) else json.dumps(e).encode()) for e in events)


class Talk:
    """A conversation. Each `ask` starts a new client, as after a restart, and may take several steps."""

    def __init__(self, host, server, provider, **settings):
        self.host, self.server, self.provider, self.settings = host, server, provider, settings
        self.messages, self.events = [UserMessage("go")], []
        self.system, self.output = "Be brief.", "ok"

    @property
    def retries(self):
        return [event for event in self.events if isinstance(event, Retried)]

    def client(self):
        known = self.provider if self.provider in MODELS else "openai-chat"
        usual = {"model": f"{self.provider}/{MODELS[known]}", "base_url": self.server.url(known)}
        settings = Settings(**usual | self.settings)
        return HttpModel(choose(settings, self.host), settings, self.host, first_wait=0.005)

    async def step(self, client, **request):
        reply = await client.complete(
            Request(self.system, self.messages, (BASH,), **request), self.events.append
        )
        self.messages += [reply, *(ToolResult(call.id, self.output) for call in reply.calls)]
        return reply

    def ask(self, steps=1, **request):
        async def run():
            client = self.client()
            try:
                return [await self.step(client, **request) for _ in range(steps)][-1]
            finally:
                await client.close()

        return asyncio.run(run())
