"""What the scripted model refuses, and how it misbehaves on request."""

import copy
import json
import socket

import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from snaffle.testing import Answer, Call, Cut, Raw, ScriptedModel, Slow, Stall

PATHS = {
    "anthropic": "/v1/messages",
    "openai": "/responses",
    "openai-chat": "/chat/completions",
    "gemini": "/v1beta/models/m:generateContent",
}
TERMINAL = {"anthropic": "message_stop", "openai": "response.completed", "gemini": "finishReason"}
HISTORY = {"anthropic": "messages", "openai": "input", "openai-chat": "messages", "gemini": "contents"}
EVERY = pytest.mark.parametrize("protocol", PATHS)
THINKS = Answer(calls=[Call("Bash", {"command": "ls"})], reasoning="Hmm.")


@pytest.fixture(scope="module")
def client():
    with httpx2.Client(headers={"anthropic-version": "2023-06-01"}, trust_env=False, timeout=60) as made:
        yield made


@pytest.fixture
def model():
    with ScriptedModel(lambda request: THINKS) as made:
        yield made


class Talk:
    """A correct client, whose history a test can spoil."""

    def __init__(self, client, model, protocol, text="go", tools=("Bash",)):
        self.client, self.model, self.protocol = client, model, protocol
        self.url = model.url(protocol) + PATHS[protocol]
        self.history = [{"role": "user", "content": text}]
        declared = [{"name": name} for name in tools]
        self.body = {"model": "m", "tools": declared, HISTORY[protocol]: self.history}
        if protocol == "anthropic":
            self.body["max_tokens"] = 9
        elif protocol == "openai":
            self.body["tools"] = [tool | {"type": "function"} for tool in declared]
            self.body["include"] = ["reasoning.encrypted_content"]
        elif protocol == "openai-chat":
            self.body["tools"] = [{"type": "function", "function": tool} for tool in declared]
        else:
            self.history[0] = {"role": "user", "parts": [{"text": text}]}
            self.body["tools"] = [{"functionDeclarations": declared}]

    def steps(self, count):
        for _ in range(count):
            reply = self.client.post(self.url, json=self.body).raise_for_status().json()
            if self.protocol == "anthropic":
                result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "out"}
                self.history.append({"role": "assistant", "content": reply["content"]})
                self.history.append({"role": "user", "content": [result]})
            elif self.protocol == "openai":
                result = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"]}
                self.history += [*reply["output"], result | {"output": "out"}]
            elif self.protocol == "openai-chat":
                message = reply["choices"][0]["message"]
                result = {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "out"}
                self.history += [message, result]
            else:
                result = {"functionResponse": {"name": "Bash", "response": {"output": "out"}}}
                self.history += [reply["candidates"][0]["content"], {"role": "user", "parts": [result]}]
        return self

    def verdict(self):
        status = self.client.post(self.url, json=self.body).status_code
        assert status == (400 if self.model.requests[-1].rejected else 200)
        return self.model.requests[-1].rejected or "accepted"

    def stream(self):
        url = self.url.replace(":generateContent", ":streamGenerateContent?alt=sse")
        return self.client.stream("POST", url, json=self.body | {"stream": True})


@EVERY
def test_calls_and_results_must_pair(client, model, protocol):
    talk = Talk(client, model, protocol).steps(1)
    result = talk.history.pop()
    assert "have no result" in talk.verdict()
    talk.history[1:] = [result]
    assert "has no call" in talk.verdict()
    assert len(model.rejections) == 2


@EVERY
def test_empty_text_and_bad_tool_names_are_refused(client, model, protocol):
    assert "empty" in Talk(client, model, protocol, text="").verdict()
    assert "does not match" in Talk(client, model, protocol, tools=["my tool"]).verdict()
    assert "unique" in Talk(client, model, protocol, tools=["a", "a"]).verdict()


def drop_thinking(*places):
    return lambda history: [history[place]["content"].pop(0) for place in places]


def sign(signature):
    return lambda history: history[1]["parts"][-1].update(thoughtSignature=signature)


def compact(change):
    return lambda history: (history[0].update(content="A summary"), change(history))


@pytest.mark.parametrize(
    ("protocol", "change", "verdict"),
    [
        ("anthropic", lambda h: h[1]["content"][0].update(thinking="Other"), "Invalid `signature`"),
        ("anthropic", lambda h: h[2]["content"][0].update(content="cut"), "bound to a different"),
        ("anthropic", drop_thinking(3), "bound to a different"),
        ("anthropic", drop_thinking(1), "accepted"),
        ("anthropic", compact(drop_thinking(1, 3, 5)), "accepted"),
        ("anthropic", lambda h: h[2]["content"][0].update(cache_control={"type": "ephemeral"}), "accepted"),
        ("openai", lambda h: h[1].update(encrypted_content="gAAAAA"), "could not be verified"),
        ("openai", lambda h: h.pop(1), "without its required 'reasoning'"),
        ("openai", lambda h: (h.pop(1), h[1].pop("id")), "without its required 'reasoning'"),
        ("openai", compact(lambda h: (h.pop(1), h[1].pop("id"))), "accepted"),
        ("openai", lambda h: h.append(h[1]), "required following item"),
        ("openai-chat", lambda h: h[1].pop("reasoning_content"), "must be passed back"),
        ("openai-chat", lambda h: h[1].update(reasoning_content="Other"), "must be passed back"),
        ("openai-chat", compact(lambda h: h[1].update(reasoning_content="")), "accepted"),
        ("gemini", lambda h: h[1]["parts"][-1].pop("thoughtSignature"), "missing a thought_signature"),
        ("gemini", sign("AAAA"), "Corrupted"),
        ("gemini", sign("skip_thought_signature_validator"), "accepted"),
    ],
)
def test_reasoning_state(client, model, protocol, change, verdict):
    talk = Talk(client, model, protocol).steps(3)
    change(talk.history)
    assert verdict in talk.verdict()


def test_another_model_needs_no_reasoning(client, model):
    talk = Talk(client, model, "openai-chat").steps(1)
    del talk.history[1]["reasoning_content"]
    talk.body["model"] = "other"
    assert talk.verdict() == "accepted"


@EVERY
def test_a_conversation_moves_to_a_new_server(client, model, protocol):
    talk = Talk(client, model, protocol).steps(1)
    with ScriptedModel([THINKS, "done"]) as talk.model:
        talk.url = talk.model.url(protocol) + PATHS[protocol]
        assert talk.steps(1).verdict() == "accepted"


@EVERY
def test_cut_stalled_slow_and_raw_streams(client, protocol):
    terminal = TERMINAL.get(protocol, "[DONE]")
    script = [
        Cut("part", clean=True),
        Cut("part"),
        Stall("part", 0.001),
        Slow("part", 0.001),
        Raw([b"a", b"b"]),
    ]
    with ScriptedModel(script) as model:
        talk = Talk(client, model, protocol)
        with talk.stream() as response:
            assert b'"part"' in response.read() and terminal not in response.text
        with talk.stream() as response, pytest.raises(httpx2.RemoteProtocolError):
            response.read()
        with talk.stream() as response:
            text = "".join(chunk for _, chunk in zip(range(5), response.iter_text(), strict=False))
            assert '"part"' in text and terminal not in text
        with talk.stream() as response:
            assert terminal.encode() in response.read()
        with talk.stream() as response:
            assert response.read() == b"ab"


def test_closing_the_server_ends_a_stall(client):
    with ScriptedModel([Stall()]) as model:
        stream = Talk(client, model, "anthropic").stream()
        response = stream.__enter__()
    with pytest.raises(httpx2.TransportError):
        response.read()


def test_a_rejection_uses_no_step_and_an_ended_script_can_grow(client):
    with ScriptedModel([Answer("one", input_tokens=77)], context_window=100) as model:
        assert "maximum context length is 100" in Talk(client, model, "openai-chat", "x" * 999).verdict()
        talk = Talk(client, model, "openai-chat")
        assert client.post(talk.url, json=talk.body).json()["usage"]["prompt_tokens"] == 77
        assert talk.verdict() == "The script has ended."
        model.add(lambda request: request.last.upper())
        assert client.post(talk.url, json=talk.body).json()["choices"][0]["message"]["content"] == "GO"
        assert model.requests[0].headers["Content-Type"] == "application/json"


def test_a_failure_in_the_script_fails_the_test(client):
    with pytest.raises(ZeroDivisionError), ScriptedModel(lambda request: 1 / 0) as model:
        Talk(client, model, "gemini").verdict()


JUNK = st.sampled_from([None, 1, "", "x", [], {}, [1], [{}], {"type": 1}])


@EVERY
def test_a_malformed_request_is_answered_and_never_crashes(client, model, protocol):
    talk = Talk(client, model, protocol).steps(1)

    @given(st.data(), JUNK)
    def spoil(data, junk):
        value = body = copy.deepcopy(talk.body)
        for _ in range(data.draw(st.integers(1, 5))):
            if value and isinstance(value, dict | list):
                keys = list(value) if isinstance(value, dict) else range(len(value))
                parent, key = value, data.draw(st.sampled_from(keys))
                value = parent[key]
        parent[key] = junk
        assert client.post(talk.url, content=json.dumps(body)).status_code in (200, 400)

    spoil()


@pytest.mark.parametrize(
    "rest",
    [b"content-length: 2\r\n\r\n{}", b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n1\r\n}\r\n0\r\n\r\n"],
)
def test_a_client_that_dies_at_any_byte_has_made_no_request(model, rest):
    url = httpx2.URL(model.url("openai-chat"))
    whole = b"POST /v1/chat/completions HTTP/1.1\r\nhost: here\r\n" + rest

    def answer(sent):
        with socket.create_connection((url.host, url.port), timeout=60) as connection:
            connection.sendall(sent)
            connection.shutdown(socket.SHUT_WR)
            return connection.recv(100)

    assert [whole[:end] for end in range(len(whole)) if answer(whole[:end])] == []
    assert answer(whole)
    assert [request.body for request in model.requests] == [b"{}"]


def test_a_body_may_come_in_chunks(client, model):
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": "go"}]}).encode()
    client.post(model.url("openai-chat") + PATHS["openai-chat"], content=iter([body[:9], body[9:]]))
    assert [(request.body, request.rejected) for request in model.requests] == [(body, None)]
