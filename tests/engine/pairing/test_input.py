"""What repair takes, how it tells dialects apart, and what it refuses."""

import sys
from contextlib import suppress
from enum import StrEnum
from types import MappingProxyType

import pytest
from anthropic.types import Message, ToolUseBlock
from hypothesis import given, settings
from hypothesis import strategies as st
from openai.types.chat import ChatCompletionMessage
from openai.types.responses import ResponseFunctionToolCall

from support.damage import damaged
from support.messages import (
    asks,
    assistant,
    call,
    chat_call,
    output,
    said,
    text,
    tool,
    use,
    used,
    user,
)
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import TranscriptError, TurnfoldError, UsageError
from turnfold.engine.pairing import Change, check, detect, repair, trim, without_reasoning
from turnfold.properties.histories import corrupted_histories


@pytest.mark.parametrize(
    ("message", "dialect"),
    [
        (user(), None),
        (user([text("x")]), None),
        ({**user([text("x")]), "type": "message"}, None),
        ({**user(), "type": "message"}, "responses"),
        ({"id": "msg_1"}, "responses"),
        (call("a"), "responses"),
        (asks("a"), "chat"),
        (tool("a"), "chat"),
        ({"role": "function", "content": ""}, "chat"),
        *((user([{"type": kind}]), "chat") for kind in ("image_url", "file")),
        *(
            (user([{"type": kind}]), "responses")
            for kind in ("input_text", "output_text", "input_image", "input_file")
        ),
        *(
            (user([{"type": kind}]), "anthropic")
            for kind in ("tool_use", "tool_result", "server_tool_use", "mcp_tool_use")
        ),
        *(
            (user([{"type": kind}]), "anthropic")
            for kind in ("thinking", "redacted_thinking", "image", "document")
        ),
        ({**asks("a"), "content": [{"type": "thinking"}]}, "chat"),
    ],
)
def test_detection(message, dialect):
    assert detect([user(), message]) == dialect


def test_a_plain_history_is_read_as_chat():
    assert repair(iter([user("")])).dialect == "chat"


def test_sdk_objects_become_what_the_sdk_would_send():
    reply = ChatCompletionMessage.model_validate(asks("a"))
    assert repair([reply, tool("a")]).messages == [asks("a"), tool("a")]
    nested = {**asks(), "tool_calls": reply.tool_calls}
    assert repair([nested]).messages == [asks("a")]
    assert nested["tool_calls"] is reply.tool_calls

    item = call("a", **{"async": True})
    assert repair([ResponseFunctionToolCall.model_validate(item), user()]).messages == [
        item,
        user(),
    ]

    block = ToolUseBlock.model_validate(use("a"))
    whole = Message.construct(id="msg_1", role="assistant", content=[block], stop_reason="tool_use")
    for message in (whole, assistant([block])):
        assert repair([message]).messages == [assistant([use("a")])]


def test_other_mappings_tuples_and_enums_are_taken():
    role = StrEnum("Role", "user").user
    message = MappingProxyType({"role": role, "content": (text("x"),)})
    assert repair((message,)).messages == [user([text("x")])]


@pytest.mark.parametrize(
    ("history", "error"),
    [
        ("hello", "expected a list of messages, not str"),
        ({"messages": []}, "expected a list of messages, not dict"),
        (None, "expected a list of messages, not NoneType"),
        ([user(), 3], "message 1: a message must be an object, not int"),
        ([{"content": "x"}], "message 0: a message needs a 'role' or a 'type'"),
        ([{**user(), "type": 1}], "message 0: a message needs a 'role' or a 'type'"),
        ([user(3)], "message 0: 'content' must be text"),
        ([user([{"text": "x"}])], "message 0: 'content' must be text"),
        ([{**assistant(), "tool_calls": "a"}], "message 0: 'tool_calls' must be a list"),
        ([asks(3)], "message 0: 'tool_calls' must be a list"),
        ([user([use("a")])], "message 0: only an assistant message can hold a tool_use"),
        ([asks("a"), output("a")], "message 1: this is in the responses dialect, .* read as chat"),
    ],
)
def test_what_is_not_a_history_is_refused_with_its_position(history, error):
    with pytest.raises(TranscriptError, match=f"^{error}"):
        repair(history)


def test_a_wrong_dialect_is_refused():
    with pytest.raises(TranscriptError, match="message 0: this is in the anthropic dialect"):
        repair([user([used("a")])], "chat")
    with pytest.raises(UsageError, match="unknown dialect 'openai': use 'responses', 'chat' or"):
        repair([said()], "openai")


def test_a_value_that_holds_itself_is_refused():
    loop = {}
    loop["again"] = [loop]
    twin = {"again": [{}]}
    twin["again"][0] = twin
    with pytest.raises(TranscriptError, match="nested too deeply, or holds itself"):
        repair([{**asks("a"), "x": loop}, {**asks("a"), "x": twin}])


def test_a_change_reads_as_a_sentence():
    assert str(check([tool("a")])[0]) == "message 0: the result answers no call (a); remove it"
    assert str(Change("empty_message", 2)) == "message 2: the message holds nothing; remove it"


@pytest.mark.parametrize("dialect", DIALECTS)
@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.data())
def test_any_damage_ends_in_a_settled_repair_or_an_error_of_ours(dialect, data):
    history = data.draw(damaged(data.draw(corrupted_histories(dialect))))
    with suppress(TurnfoldError):
        repaired = repair(history, dialect).messages
        assert repair(repaired, dialect).messages == repaired
        without_reasoning(repaired, dialect)
        trim(history, 3, dialect=dialect)


def steps_taken(history):
    """The lines of Python that repair runs, which no load on the machine can change."""
    steps = 0

    def count(frame, event, argument):
        nonlocal steps
        steps += 1
        return count

    previous = sys.gettrace()
    sys.settrace(count)
    try:
        repair(history)
    finally:
        sys.settrace(previous)
    return steps


@pytest.mark.parametrize(
    "build",
    [
        lambda n: [asks(str(i)) for i in n] + [tool(str(i)) for i in n],
        lambda n: [tool("a", str(i)) for i in n] + [asks(chat_call("a", str(i))) for i in n],
        lambda n: [asks("a")] + [tool("a", str(i)) for i in n],
        lambda n: [asks(*(str(i) for i in n))] + [tool("") for _ in n],
        lambda n: [asks(*("" for _ in n))] + [tool("") for _ in n],
        lambda n: [assistant([use(str(i))]) for i in n] + [user([used(str(i))]) for i in n],
        lambda n: [assistant([{"type": "server_tool_use", "id": str(i)}]) for i in n] + [user()],
        lambda n: [item for _ in n for item in (call("a"), said(phase="commentary"))],
    ],
)
def test_work_grows_in_proportion_even_when_every_call_is_broken(build):
    repair(build(range(2)))  # imports the dialect
    assert steps_taken(build(range(500))) < 11 * steps_taken(build(range(50)))
