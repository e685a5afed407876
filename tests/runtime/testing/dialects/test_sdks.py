"""The official SDKs accept our frames, and we accept what they send back."""

import anthropic
import openai
import pytest
from anthropic.types.beta import BetaRawMessageStreamEvent
from openai.types.chat import ChatCompletionChunk
from openai.types.responses import ResponsesServerEvent
from pydantic import TypeAdapter

from turnfold.testing import (
    Answer,
    Call,
    Compact,
    Error,
    Failed,
    Hold,
    Incomplete,
    KeepAlive,
    PauseTurn,
    Rule,
    Say,
    SimulatedProvider,
    Tokens,
)

SCRIPT = [
    Answer(Say("Adding.", reasoning="Two sums."), Call("add", {"a": 1}), Call("add", {"a": 2})),
    Say("It is 3. ✓"),
]
ENDINGS = {"response.completed", "response.incomplete", "response.failed", "error"}
SERVER_EVENT = TypeAdapter(ResponsesServerEvent)
STRICT = {"api_key": "key", "max_retries": 0, "_strict_response_validation": True}
GO = [{"role": "user", "content": "Go"}]


def openai_client(provider):
    return openai.OpenAI(base_url=provider.base_url, **STRICT)


def anthropic_client(provider):
    return anthropic.Anthropic(base_url=provider.base_url.removesuffix("/v1"), **STRICT)


def read(socket, until=ENDINGS):
    events = []
    while not events or events[-1].type not in until:
        events.append(SERVER_EVENT.validate_json(socket.recv_bytes(), strict=True))
    return events


def outputs_for(response):
    return [
        {"type": "function_call_output", "call_id": item.call_id, "output": item.arguments}
        for item in response.output
        if item.type == "function_call"
    ]


def assert_loop_was_seen(provider):
    last = provider.requests[-1]
    assert last.user_texts == ["Go"]
    assert [result.output for result in last.results] == ['{"a":1}', '{"a":2}']
    assert last.results_since_user == 2
    assert not provider.rejections


def test_tool_loop_over_the_websocket():
    with (
        SimulatedProvider(SCRIPT, api_key="key") as provider,
        openai_client(provider).responses.connect() as socket,
    ):
        socket.response.create(model="m", input="Go", store=False)
        first = read(socket)[-1].response
        socket.response.create(
            model="m", input=outputs_for(first), previous_response_id=first.id, store=False
        )
        events = read(socket)
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert len(deltas) == 3
    assert "".join(deltas) == events[-1].response.output_text == "It is 3. ✓"
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert len(provider.requests[-1].history) == 7
    assert_loop_was_seen(provider)


@pytest.mark.parametrize(
    ("step", "ending"),
    [
        (Incomplete(Call("add", {"a": 1}), cut=True), "response.incomplete"),
        (Answer(Compact(), Say("Hi")), "response.completed"),
        (Failed(), "response.failed"),
        (Error("slow_down", headers={"retry-after": "1"}), "error"),
    ],
    ids=repr,
)
def test_other_endings_fit_the_models(step, ending):
    with (
        SimulatedProvider([step]) as provider,
        openai_client(provider).responses.connect() as socket,
    ):
        socket.response.create(model="m", input="Go")
        assert read(socket)[-1].type == ending


def test_steering_events_fit_the_models():
    with (
        SimulatedProvider([hold := Hold("created"), Call("add")]) as provider,
        openai_client(provider).responses.connect() as socket,
    ):
        socket.response.create(model="m", input="Go")
        target = read(socket, {"response.created"})[-1].response.id
        socket.response.steer(previous_response_id=target, input="Faster")
        accepted = read(socket, {"response.steer.accepted"})[-1]
        hold.release()
        assert read(socket, {"response.steer.pending"})[-1].steer.id == accepted.steer.id
        socket.response.steer(previous_response_id=target, input="Late")
        assert read(socket, {"response.steer.failed"})[-1].steer.input == "Late"


def test_tool_loop_over_responses_sse():
    with SimulatedProvider(SCRIPT) as provider, openai_client(provider) as client:
        with client.responses.stream(model="m", input=GO, store=False) as stream:
            first = stream.get_final_response()
        history = [*GO, *first.output, *outputs_for(first)]
        with client.responses.stream(model="m", input=history, store=False) as stream:
            assert stream.get_final_response().output_text == "It is 3. ✓"
    assert_loop_was_seen(provider)


def test_tool_loop_over_chat_sse():
    with SimulatedProvider(SCRIPT) as provider, openai_client(provider) as client:
        usage = {"include_usage": True}
        with client.chat.completions.stream(model="m", messages=GO, stream_options=usage) as stream:
            for event in stream:
                if event.type == "chunk":
                    ChatCompletionChunk.model_validate(event.chunk.to_dict(), strict=True)
            first = stream.get_final_completion()
        message = first.choices[0].message
        results = [
            {"role": "tool", "tool_call_id": call.id, "content": call.function.arguments}
            for call in message.tool_calls
        ]
        second = client.chat.completions.create(model="m", messages=[*GO, message, *results])
    assert (first.choices[0].finish_reason, first.usage.total_tokens) == ("tool_calls", 25)
    assert message.reasoning_content == "Two sums."
    assert second.choices[0].message.content == "It is 3. ✓"
    assert_loop_was_seen(provider)


def test_tool_loop_over_anthropic_sse():
    with SimulatedProvider(SCRIPT, api_key="key") as provider, anthropic_client(provider) as client:
        with client.messages.stream(model="m", max_tokens=9, messages=GO) as stream:
            first = stream.get_final_message()
        results = [
            {"type": "tool_result", "tool_use_id": call.id, "content": f'{{"a":{call.input["a"]}}}'}
            for call in first.content[2:]
        ]
        history = [
            *GO,
            {"role": "assistant", "content": first.content},
            {"role": "user", "content": results},
        ]
        second = client.messages.create(model="m", max_tokens=9, messages=history)
    assert (first.stop_reason, first.content[0].thinking) == ("tool_use", "Two sums.")
    assert second.content[0].text == "It is 3. ✓"
    assert_loop_was_seen(provider)


def test_anthropic_pauses_and_compacts():
    script = [PauseTurn(Say("Searching.")), Answer(Compact("Short."), Say("Found."))]
    with SimulatedProvider(script) as provider, anthropic_client(provider) as client:
        paused = client.messages.create(model="m", max_tokens=9, messages=GO)
        history = [*GO, {"role": "assistant", "content": paused.content}]
        events = client.beta.messages.create(model="m", max_tokens=9, messages=history, stream=True)
        model = TypeAdapter(BetaRawMessageStreamEvent)
        events = [model.validate_python(event.to_dict(), strict=True) for event in events]
    blocks = [event.content_block.type for event in events if event.type == "content_block_start"]
    assert paused.stop_reason == "pause_turn"
    assert blocks == ["web_search_tool_result", "compaction", "text"]


def test_the_sdks_understand_our_errors():
    faults = [Error("insufficient_quota"), Error(at="text"), Error(status=529), Error(at="text")]
    with SimulatedProvider([Say("Hello")], faults=faults) as provider:
        with openai_client(provider) as client:
            with pytest.raises(openai.RateLimitError) as raised:
                client.responses.create(model="m", input="Go", stream=True)
            assert raised.value.code == "insufficient_quota"
            with pytest.raises(openai.APIError, match="on purpose"):
                list(client.chat.completions.create(model="m", messages=GO, stream=True))
        with anthropic_client(provider) as client:
            for kind in ("overloaded_error", "api_error"):
                with pytest.raises(anthropic.APIStatusError, match=kind):
                    list(client.messages.create(model="m", max_tokens=9, messages=GO, stream=True))


def test_the_sdks_read_usage_and_commentary_behind_keep_alives():
    bill = Tokens(input=1, cache_read=20, cache_write=300, output=4, reasoning=50)
    waits = KeepAlive("created", seconds=0.002, every=0.001)
    step = Answer(Say("Looking.", phase="commentary"), Say("Found.", phase="final_answer"))
    with SimulatedProvider([step] * 3, rules=[Rule(bill), Rule(waits)]) as provider:
        client = openai_client(provider)
        *_, ending = client.responses.create(model="m", input="Go", stream=True)
        *_, chunk = client.chat.completions.create(
            model="m", messages=GO, stream=True, stream_options={"include_usage": True}
        )
        with anthropic_client(provider).messages.stream(model="m", max_tokens=9, messages=GO) as s:
            claude = s.get_final_message().usage
    assert [item.phase for item in ending.response.output] == ["commentary", "final_answer"]
    usage = ending.response.usage
    assert (usage.input_tokens, usage.output_tokens, usage.total_tokens) == (321, 54, 375)
    assert usage.input_tokens_details.cache_write_tokens == 300
    assert (chunk.usage.prompt_tokens, chunk.usage.completion_tokens) == (321, 54)
    assert chunk.usage.completion_tokens_details.reasoning_tokens == 50
    assert (claude.input_tokens, claude.output_tokens) == (1, 54)
    assert (claude.cache_read_input_tokens, claude.cache_creation_input_tokens) == (20, 300)


def test_the_sdks_raise_errors_from_inside_a_stream():
    faults = [Error(message="Died", shape=shape, at="text") for shape in ("untyped", "event")]
    with SimulatedProvider(faults=faults) as provider:
        chat = openai_client(provider).chat.completions
        with pytest.raises(openai.APIError, match="Died"):
            list(chat.create(model="m", messages=GO, stream=True))
        messages = anthropic_client(provider).messages
        with pytest.raises(anthropic.APIStatusError, match="Died"):
            list(messages.create(model="m", max_tokens=9, messages=GO, stream=True))
