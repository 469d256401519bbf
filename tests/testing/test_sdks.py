"""The vendors' own SDKs hold a conversation with the scripted model."""

import json

import pytest

from snaffle.testing import Answer, Call, Failure, ScriptedModel

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
CALLS = [Call("Bash", {"command": "echo 'héllo ✓'"}), Call("Bash", {"command": "pwd"})]
ARGUMENTS = [call.arguments for call in CALLS]
SCRIPT = [Answer("Let me look.", CALLS, "I should look first."), Answer("All done ✓", reasoning="Fine.")]
STREAMED = pytest.mark.parametrize("stream", [True, False])


def openai_client(model, key="k"):
    import openai

    return openai.OpenAI(base_url=model.url("openai"), api_key=key, max_retries=0)


def anthropic_client(model, key="k"):
    import anthropic

    return anthropic.Anthropic(base_url=model.url("anthropic"), api_key=key, max_retries=0)


def gemini_client(model, key="k"):
    from google import genai

    return genai.Client(api_key=key, vertexai=False, http_options={"base_url": model.url("gemini")})


@STREAMED
def test_anthropic(stream):
    with ScriptedModel(SCRIPT, key="k") as model, anthropic_client(model) as client:
        messages = [{"role": "user", "content": "go"}]

        def ask():
            options = {"model": "m", "max_tokens": 99, "system": "Be brief.", "messages": messages}
            options["tools"] = [{"name": "Bash", "input_schema": SCHEMA}]
            options["cache_control"] = {"type": "ephemeral"}
            if not stream:
                return client.messages.create(**options)
            with client.messages.stream(**options) as events:
                return events.get_final_message()

        first = ask()
        thinking, text, *calls = first.content
        assert (thinking.thinking, text.text) == ("I should look first.", "Let me look.")
        assert ([call.input for call in calls], first.stop_reason) == (ARGUMENTS, "tool_use")
        results = [{"type": "tool_result", "tool_use_id": call.id, "content": "out"} for call in calls]
        messages += [{"role": "assistant", "content": first.content}, {"role": "user", "content": results}]
        second = ask()
    assert (second.content[1].text, second.stop_reason) == ("All done ✓", "end_turn")
    assert second.usage.cache_read_input_tokens == first.usage.cache_creation_input_tokens > 0
    assert [request.last for request in model.requests] == ["go", "out\nout"]


@STREAMED
def test_chat(stream):
    with ScriptedModel(SCRIPT, key="k") as model, openai_client(model) as client:
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "go"}]

        def ask():
            tools = [{"type": "function", "function": {"name": "Bash", "parameters": SCHEMA}}]
            options = {"model": "m", "messages": messages, "tools": tools}
            if not stream:
                return client.chat.completions.create(**options)
            with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as events:
                return events.get_final_completion()

        first = ask()
        message = first.choices[0].message
        assert (message.reasoning_content, message.content) == ("I should look first.", "Let me look.")
        assert [json.loads(call.function.arguments) for call in message.tool_calls] == ARGUMENTS
        messages.append(message.model_dump(exclude_none=True))
        messages += [{"role": "tool", "tool_call_id": c.id, "content": "out"} for c in message.tool_calls]
        second = ask()
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("All done ✓", "stop")
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.prompt_tokens > 0
    assert [request.last for request in model.requests] == ["go", "out\nout"]


@STREAMED
def test_responses(stream):
    with ScriptedModel(SCRIPT, key="k") as model, openai_client(model) as client:
        items = [{"role": "user", "content": "go"}]

        def ask():
            options = {"model": "m", "instructions": "Be brief.", "input": items, "store": False}
            options["tools"] = [{"type": "function", "name": "Bash", "parameters": SCHEMA, "strict": False}]
            options["include"] = ["reasoning.encrypted_content"]
            if not stream:
                return client.responses.create(**options)
            with client.responses.stream(**options) as events:
                return events.get_final_response()

        first = ask()
        reasoning, _, *calls = first.output
        assert (reasoning.summary[0].text, first.output_text) == ("I should look first.", "Let me look.")
        assert [json.loads(call.arguments) for call in calls] == ARGUMENTS
        items += [item.model_dump(exclude_none=True, warnings=False) for item in first.output]
        items += [{"type": "function_call_output", "call_id": c.call_id, "output": "out"} for c in calls]
        second = ask()
    assert (second.output_text, second.status) == ("All done ✓", "completed")
    assert second.usage.input_tokens_details.cached_tokens == first.usage.input_tokens > 0
    assert [request.last for request in model.requests] == ["go", "out\nout"]


def test_every_responses_event_fits_the_sdks_schema():
    operation = {"type": "create_file", "path": "a", "diff": "+x\n"}
    calls = [CALLS[0], Call("patch", "raw text", kind="custom"), Call("", operation, kind="apply_patch")]
    with (
        ScriptedModel([Answer("Text", calls, "Why", stop="length")]) as model,
        openai_client(model) as client,
    ):
        events = list(client.responses.create(model="m", input="go", stream=True))
    for event in events:
        assert type(event).model_validate(event.to_dict()).type == event.type
    response = events[-1].response
    assert response.incomplete_details.reason == "max_output_tokens"
    assert (response.output[3].input, response.output[4].operation.to_dict()) == ("raw text", operation)


@STREAMED
def test_gemini(stream):
    from google.genai.types import Part

    with ScriptedModel(SCRIPT, key="k") as model, gemini_client(model) as client:
        tools = [{"function_declarations": [{"name": "Bash", "parameters_json_schema": SCHEMA}]}]
        config = {"system_instruction": "Be brief.", "tools": tools}
        contents = [{"role": "user", "parts": [{"text": "go"}]}]

        def ask():
            options = {"model": "gemini-3-pro", "contents": contents, "config": config}
            if stream:
                chunks = list(client.models.generate_content_stream(**options))
            else:
                chunks = [client.models.generate_content(**options)]
            assert chunks[-1].candidates[0].finish_reason == "STOP"
            return [part for chunk in chunks for part in chunk.parts or []], chunks[-1].usage_metadata

        parts, first = ask()
        assert "".join(part.text for part in parts if part.thought) == "I should look first."
        assert [part.function_call.args for part in parts if part.function_call] == ARGUMENTS
        results = [Part.from_function_response(name="Bash", response={"output": "out"})] * 2
        contents += [{"role": "model", "parts": parts}, {"role": "user", "parts": results}]
        parts, second = ask()
    assert "".join(part.text for part in parts if not part.thought) == "All done ✓"
    assert second.cached_content_token_count == first.prompt_token_count > 0
    assert [request.last for request in model.requests] == ["go", "out\nout"]
    assert model.requests[0].tools == ["Bash"]


def stream_all(protocol, model, key="k"):
    messages = [{"role": "user", "content": "go"}]
    make = {"anthropic": anthropic_client, "gemini": gemini_client}.get(protocol, openai_client)
    with make(model, key) as client:
        if protocol == "anthropic":
            return list(client.messages.create(model="m", max_tokens=9, messages=messages, stream=True))
        if protocol == "openai":
            return list(client.responses.create(model="m", input=messages, stream=True))
        if protocol == "openai-chat":
            return list(client.chat.completions.create(model="m", messages=messages, stream=True))
        return list(client.models.generate_content_stream(model="m", contents="go"))


@pytest.mark.parametrize(
    ("protocol", "bad_key", "limited", "overflow"),
    [
        ("anthropic", "authentication_error", "rate_limit_error", "prompt is too long"),
        ("openai", "401 - Incorrect API key", "429 - Slow down", "exceeds the context window"),
        ("openai-chat", "401 - Incorrect API key", "429 - Slow down", "maximum context length is"),
        ("gemini", "API_KEY_INVALID", "RESOURCE_EXHAUSTED", "input token count .* exceeds the maximum"),
    ],
)
def test_sdks_understand_the_errors(protocol, bad_key, limited, overflow):
    script = [Failure(429, "Slow down", {"retry-after": "7"}), Failure.overflow(), Failure.in_stream("Busy")]
    with ScriptedModel(script, key="k") as model:
        with pytest.raises(Exception, match=bad_key):
            stream_all(protocol, model, key="wrong")
        with pytest.raises(Exception, match=limited) as caught:
            stream_all(protocol, model)
        assert caught.value.response.headers["retry-after"] == "7"
        with pytest.raises(Exception, match=overflow):
            stream_all(protocol, model)
        if protocol == "openai":
            assert stream_all(protocol, model)[-1].response.error.message == "Busy"
        else:
            with pytest.raises(Exception, match="Busy"):
                stream_all(protocol, model)
