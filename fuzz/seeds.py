"""Well-formed inputs for the fuzzer to start from."""

import json
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

from snaffle.testing import Answer, Call, Failure, ScriptedModel

_LOG = Path(__file__).parents[1] / "tests/fixtures/formats/conversation-v1.jsonl"
_ASK = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": "go"}]}
_REQUESTS = {
    "anthropic": ("/v1/messages", _ASK),
    "openai": ("/responses", {"model": "m", "input": "go", "store": False}),
    "openai-chat": ("/chat/completions", _ASK),
    "gemini": ("/v1beta/models/m:{verb}", {"contents": [{"role": "user", "parts": [{"text": "go"}]}]}),
}
_TEXTS = {
    "patch": [
        "*** Begin Patch\n*** Update File: a\n*** Move to: b\n@@ class A:\n@@ def g\n-        return 1\n"
        "+        return 2\n \n@@\n-last = 'é'\n+end\n*** End of File\n*** End Patch",
        "apply_patch <<'EOF'\n*** Begin Patch\n*** Add File: c\n+x\n*** Delete File: d\n*** Update File: a\n"
        "@@ -1,2 +1,3 @@\n def f(self):\n+    pass\n\\ No newline at end of file\n*** End Patch\nEOF",
    ],
    "calls": [
        '<think>a</think><tool_call>{"name": "Bash", "arguments": {"command": "ls",}}</tool_call> `x`',
        "<tool_call><function=Bash><parameter=command>\nls\n</parameter></function></tool_call>",
        "<tool_call>Bash<arg_key>command</arg_key><arg_value>ls</arg_value></tool_call>",
        '<|tool_call_begin|>functions.Bash:0<|tool_call_argument_begin|>{"a": 1}<|tool_call_end|>',
        '<｜tool▁call▁begin｜>function<｜tool▁sep｜>Bash\n```json\n{"a": [1]}```<｜tool▁call▁end｜>',
        '<｜DSML｜invoke name="Bash"><｜DSML｜parameter name="a" string="false">1</｜DSML｜parameter>'
        "</｜DSML｜invoke>",
        "Run:\n```bash\nls\n```\n",
        "```json\n{'a': True, b: [1, 2.5e3, \"\\u00e9\\n\"], // why\n}\n```",
    ],
    "dockerfile": [
        'ARG V=1\nFROM debian:$V\nARG V\nENV A="b c" D=${A:-e}\nENV F g\nWORKDIR app\nUSER root\n'
        'RUN a \\\n # note\n && b\nRUN ["c", "\\u00e9"]\nCOPY --chmod=755 --link a* \'b c\' ./\nCMD x\n',
        '# escape=\\\nFROM x\nRUN <<EOF\n#!/bin/sh\nls\nEOF\nCOPY <<-"A" /a\n\t$B\n\tA\n'
        'COPY ["a", "../b/"]\n',
    ],
}


def _replies(provider):
    calls = [Call("Bash", {"command": "ls é"}), Call("Read")]
    if provider == "openai":
        operation = {"type": "update_file", "path": "a", "diff": "+b"}
        calls += [Call("patch", "text", "custom"), Call("apply_patch", operation, "apply_patch")]
    steps = [Answer("Hi", calls, "Hm"), Answer("Cut", stop="length"), Failure.in_stream(after="A")]
    route, body = _REQUESTS[provider]
    for streamed, verb in ((True, "streamGenerateContent?alt=sse"), (False, "generateContent")):
        with ScriptedModel(steps) as model:
            data = json.dumps(body if provider == "gemini" else body | {"stream": streamed}).encode()
            request = Request(model.url(provider) + route.format(verb=verb), data, {"anthropic-version": "1"})
            for _ in steps if streamed else steps[:1]:
                with build_opener(ProxyHandler({})).open(request) as response:
                    yield response.read()
    quota = {"violations": [{"quotaId": "InputTokens", "quotaValue": "9"}], "retryDelay": "1s"}
    yield json.dumps({"error": {"code": 429, "message": "try again in 1s", "details": [quota]}}).encode()


def seeds(target):
    if target == "log":
        return [_LOG.read_bytes()]
    return [text.encode() for text in _TEXTS[target]] if target in _TEXTS else list(_replies(target))
