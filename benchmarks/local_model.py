"""Load time and speed of a local model: python benchmarks/local_model.py [OWNER/REPO]"""

import asyncio
import os
import sys
import time
from pathlib import Path

import httpx2

from snaffle.core.host import Host
from snaffle.models.local import catalog
from snaffle.models.local.server import serve


async def main(name):
    host = Host(Path.cwd(), os.environ)
    start = time.monotonic()
    name = await catalog.prepare(name, host, lambda event: None)
    ready = time.monotonic()
    server = await serve(name, host, lambda event: None, 8192)
    print(f"fetch {ready - start:.1f} s, load {time.monotonic() - ready:.1f} s")
    prompt = f"Explain this program.\n\n{Path(__file__).read_text()}"
    body = {"messages": [{"role": "user", "content": prompt}], "max_tokens": 64, "temperature": 0}
    try:
        with httpx2.Client(transport=httpx2.HTTPTransport(uds=server.uds), timeout=600) as client:
            headers = {"authorization": f"Bearer {server.api_key}"}
            reply = client.post(f"{server.base_url}/chat/completions", json=body, headers=headers)
    finally:
        await server.close()
    speed = reply.json()["timings"]
    print(f"reads {speed['prompt_per_second']:.0f} tokens/s, writes {speed['predicted_per_second']:.0f}")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-1.7B-Instruct"))
