"""What a running session asks of pairing."""

import re

import pytest

from support.messages import (
    asks,
    assistant,
    call,
    chat_call,
    output,
    reasoning,
    said,
    text,
    thinking,
    tool,
    use,
    used,
    user,
)
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.pairing import ToolCall, admit, pending_calls, without_reasoning
from turnfold.properties.validity import violations

A, B = (ToolCall("function", key, "f", "{}") for key in "ab")
LONG = ToolCall("function", "x." * 40, "f", "{}")
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
MAKES = {
    "chat": lambda *calls: [asks(*(chat_call(*each) for each in calls))],
    "responses": lambda *calls: [call(key, arguments=given) for key, given in calls],
    "anthropic": lambda *calls: [assistant([use(key, input=given) for key, given in calls])],
}


def answer(results, dialect):
    rules = DIALECTS[dialect].pairing
    return rules.enclose([rules.result(call.kind, call.id, *said) for call, *said in results], [])


@pytest.mark.parametrize(
    ("dialect", "items", "calls"),
    [
        ("chat", [assistant()], ()),
        ("chat", [asks("a", LONG.id)], (A, LONG)),
        ("anthropic", [assistant([thinking(), text("x"), SEARCH])], ()),
        ("anthropic", [assistant([use("a"), use(LONG.id)])], (A, LONG)),
        (
            "responses",
            [call("a", id="odd"), reasoning(sealed=None), call(LONG.id), said()],
            (A, LONG),
        ),
        ("responses", [call("a", **{"async": True})], (A,)),
        ("responses", [call("b"), output("b"), call("a")], (A,)),
        ("responses", [{"type": "tool_search_call", "execution": "server"}], ()),
        ("responses", [{"type": "shell_call", "environment": {"type": "container_reference"}}], ()),
    ],
)
def test_sound_output_is_admitted_as_the_same_objects(dialect, items, calls):
    kept, made = admit(items, dialect)
    assert (list(map(id, kept)), made) == (list(map(id, items)), calls)


@pytest.mark.parametrize(
    ("dialect", "items", "kept"),
    [
        ("chat", [assistant(None), assistant("")], []),
        ("chat", [{**assistant(), "tool_calls": []}], [assistant()]),
        ("anthropic", [assistant([thinking(""), text(" ")])], []),
        ("anthropic", [assistant([text(""), text("x")])], [assistant([text("x")])]),
        ("responses", [said(), reasoning(), reasoning("rs_2"), said(content=[])], [said()]),
    ],
)
def test_what_would_be_refused_later_is_left_out(dialect, items, kept):
    assert admit(items, dialect) == (kept, ())


@pytest.mark.parametrize("dialect", MAKES)
def test_broken_calls_are_mended_while_the_tool_sees_what_the_model_wrote(dialect):
    items = MAKES[dialect](("a", '{"cut'), ("a", "{}"), ("", "{}"), (None, "{}"))
    kept, calls = admit(items, dialect)

    assert calls[0] == ToolCall("function", "a", "f", '{"cut')
    assert re.fullmatch(r"a (call_[0-9a-f]{8})_1 \1_2 \1_3", " ".join(each.id for each in calls))
    assert admit(items, dialect) == (kept, calls)
    assert admit(MAKES[dialect](("a", "{}"), ("a", "{}")), dialect)[1][1].id != calls[1].id
    assert pending_calls(kept, dialect)[0].arguments == '{"unparsed_arguments": "{\\"cut"}'
    answers = answer([(each, "ok", False) for each in calls], dialect)
    assert violations([*kept, *answers, user()], dialect) == []


@pytest.mark.parametrize(
    ("kind", "fields", "name", "arguments"),
    [
        ("custom_tool_call", {"name": "sql", "input": "SELECT {"}, "sql", "SELECT {"),
        ("shell_call", {"action": {"commands": []}}, "shell", '{"commands": []}'),
        ("computer_call", {"action": None, "actions": [1]}, "computer", "[1]"),
        ("apply_patch_call", {"operation": {}}, "apply_patch", "{}"),
        ("tool_search_call", {"arguments": {"q": 1}}, "tool_search", '{"q": 1}'),
        ("mcp_approval_request", {"id": "a", "call_id": "x", "name": "f"}, "f", ""),
    ],
)
def test_other_kinds_of_call_are_described(kind, fields, name, arguments):
    item = {"type": kind, "call_id": "a", **fields}
    assert admit([item], "responses") == ([item], (ToolCall(kind, "a", name, arguments),))


def test_a_custom_chat_call_is_described():
    message = asks({"id": "a", "type": "custom", "custom": {"name": "sql", "input": "{"}})
    assert admit([message], "chat") == ([message], (ToolCall("custom_tool_call", "a", "sql", "{"),))


def test_answers_keep_their_order():
    results = [(B, [text("x"), text("")], False), (A, "", True)]
    assert answer(results, "chat") == [tool("b", [text("x"), text("")]), tool("a", "")]
    assert answer(results, "responses") == [output("b", [text("x"), text("")]), output("a", "")]
    blocks = [used("b", [text("x")]), used("a", "error", is_error=True)]
    assert answer(results, "anthropic") == [user(blocks)]
    assert answer([], "anthropic") == []


def shell(stdout, stderr, code):
    return [{"stdout": stdout, "stderr": stderr, "outcome": {"type": "exit", "exit_code": code}}]


@pytest.mark.parametrize(
    ("kind", "content", "is_error", "fields"),
    [
        ("custom_tool_call", "x", True, {"output": "x"}),
        ("shell_call", "x", False, {"output": shell("x", "", 0)}),
        ("shell_call", "x", True, {"output": shell("", "x", 1)}),
        ("shell_call", shell("x", "y", 2), True, {"output": shell("x", "y", 2)}),
        ("local_shell_call", "x", False, {"id": "a", "output": "x"}),
        ("apply_patch_call", "x", False, {"status": "completed", "output": "x"}),
        ("apply_patch_call", "x", True, {"status": "failed", "output": "x"}),
        ("computer_call", [{"file_id": "1"}], False, {"output": {"file_id": "1"}}),
        ("tool_search_call", "x", True, {"type": "function_call_output", "output": "x"}),
        (
            "tool_search_call",
            [],
            False,
            {
                "type": "tool_search_output",
                "execution": "client",
                "status": "completed",
                "tools": [],
            },
        ),
    ],
)
def test_each_kind_is_answered_in_its_own_shape(kind, content, is_error, fields):
    answers = answer([(ToolCall(kind, "a", "", ""), content, is_error)], "responses")
    assert answers == [{"type": f"{kind}_output", "call_id": "a", **fields}]


@pytest.mark.parametrize("content", ["failed", []])
def test_a_computer_call_without_a_screenshot_gets_a_stand_in(content):
    [item] = answer([(ToolCall("computer_call", "a", "", ""), content, True)], "responses")
    assert (item["status"], item["output"]["type"]) == ("incomplete", "computer_screenshot")
    assert item["output"]["image_url"].startswith("data:image/png;base64,iVBORw0KGgo")


def test_only_a_refusal_gives_a_reason():
    request = ToolCall("mcp_approval_request", "a", "", "")
    reply = {"type": "mcp_approval_response", "approval_request_id": "a"}
    assert answer([(request, "fine", False), (request, "no", True)], "responses") == [
        {**reply, "approve": True},
        {**reply, "approve": False, "reason": "no"},
    ]


@pytest.mark.parametrize(
    ("dialect", "history", "pending"),
    [
        ("chat", [asks("a", "x", "b"), tool("x")], (A, B)),
        ("chat", [asks("a"), tool("a")], ()),
        ("chat", [asks("a"), user()], ()),
        ("anthropic", [assistant([use("a"), use("b")]), user([used("a")])], (B,)),
        ("responses", [call("x"), output("x"), call("a"), reasoning(), call("b")], (A, B)),
    ],
)
def test_pending_calls(dialect, history, pending):
    assert pending_calls(history, dialect) == pending


def test_reasoning_items_go_with_the_ids_that_depend_on_them():
    search = {"type": "web_search_call", "id": "ws_1"}
    rest = [output("a"), said(id="msg_2"), search]
    history = [reasoning(), search, said(id="msg_1"), call("a", id="fc_1"), *rest]
    assert without_reasoning(history, "responses") == [said(), call("a"), *rest]


def test_thinking_blocks_go_with_the_messages_that_they_leave_empty():
    hidden = {"type": "redacted_thinking", "data": "x"}
    history = [user(), assistant([thinking()]), assistant([hidden, use("a")])]
    assert without_reasoning(history, "anthropic") == [user(), assistant([use("a")])]


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "reasoning_details"])
def test_reasoning_fields_go_from_chat_replies(field):
    history = [{**user(), field: "x"}, {**assistant(None), field: "x"}, {**asks("a"), field: "x"}]
    assert without_reasoning(history, "chat") == [history[0], asks("a")]
