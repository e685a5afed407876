"""What crosses between dialects, and how all else is reported. The laws are in `properties/`."""

import json
from itertools import permutations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.damage import damaged
from support.messages import (
    asks,
    assistant,
    call,
    output,
    reasoning,
    text,
    thinking,
    tool,
    use,
    used,
    user,
)
from support.toy import Toy
from turnfold import (
    CallPart,
    Image,
    ImagePart,
    Message,
    OpaquePart,
    ReasoningPart,
    Result,
    ResultPart,
    TextPart,
    TranscriptError,
    UsageError,
    translate,
)
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.pairing import UNKNOWN_OUTCOME, ToolCall
from turnfold.properties.validity import violations

PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,JVBER"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}


def faults(moved):
    return [(change.fault, change.position) for change in moved.changes]


def step(dialect):
    """A call whose result has an image, as a session would write it."""
    calls = {"responses": call("a"), "chat": asks("a"), "anthropic": assistant([use("a")])}
    result = Result("ok", images=(Image("image/png", "AAAA"),))
    answers = DIALECTS[dialect].answer([(ToolCall("function", "a", "f", "{}"), result)])
    return [user(), calls[dialect], *answers]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_view_is_the_same_in_every_dialect(dialect):
    result = ResultPart("a", (TextPart("ok"), ImagePart(PNG)))
    messages = DIALECTS[dialect].to_messages(step(dialect))
    assert messages == (
        Message("user", (TextPart("go"),)),
        Message("assistant", (CallPart("a", "f", "{}"),)),
        Message("tool", (result,)),
    )
    assert messages[1].calls[0].result == result
    assert (result.content[1].media_type, result.content[1].base64) == ("image/png", "AAAA")
    assert DIALECTS[dialect].to_messages(DIALECTS[dialect].from_messages(messages)) == messages


def test_the_view_keeps_reasoning_and_unknown_items():
    search = {"type": "web_search_call", "id": "ws_1"}
    thought = {**reasoning(), "summary": [{"type": "summary_text", "text": "hm"}]}
    [reply] = DIALECTS["responses"].to_messages([thought, search, assistant("so")])
    assert reply.parts == (
        ReasoningPart("hm", thought),
        OpaquePart("web_search_call", search),
        TextPart("so"),
    )
    assert DIALECTS["responses"].from_messages([reply])[0] == thought


@pytest.mark.parametrize("dialect", DIALECTS)
def test_the_same_dialect_changes_nothing_even_if_it_is_broken(dialect):
    history = [*step(dialect)[:2], user()]
    moved = translate(history, dialect, dialect)
    assert (moved.messages, moved.changes, moved.dialect) == (history, (), dialect)


def test_a_whole_step_crosses_without_its_reasoning():
    history = [user(), assistant([thinking(), text("so"), use("a")]), user([used("a"), text("on")])]
    moved = translate(history, "responses")
    assert moved.messages == [user(), assistant("so"), call("a"), output("a"), user("on")]
    assert [(c.fault, c.position, c.removed) for c in moved.changes] == [
        ("foreign_reasoning", 1, thinking())
    ]
    chat = [user(), {**asks("a"), "content": "so"}, tool("a"), user("on")]
    assert translate(history, "chat").messages == chat


def test_positions_are_those_of_the_history_given():
    history = [user([used("lost")]), user(), assistant([thinking(), text("so")])]
    assert faults(translate(history, "chat")) == [("orphan_result", 0), ("foreign_reasoning", 2)]


@pytest.mark.parametrize("to", ["responses", "anthropic"])
def test_open_calls_stay_open_under_their_new_ids(to):
    history = [user(), asks("f.a:0", "f.a:1", "f.a:2"), tool("f.a:1")]
    moved = translate(history, to)
    first, _, third = DIALECTS[to].to_messages(moved.messages)[1].calls
    assert moved.pending == tuple(ToolCall("function", c.id, "f", "{}") for c in (first, third))
    later = translate([*history, tool("f.a:0"), tool("f.a:2"), user()], to)
    assert later.messages[: len(moved.messages) - 1] == moved.messages[:-1]


def test_an_image_does_not_close_the_calls_beside_it():
    history = [user(), assistant([use("a"), use("b")]), user([used("a", [IMAGE])])]
    moved = translate(history, "chat")
    assert ([c.id for c in moved.pending], faults(moved)) == (["b"], [("foreign_attachment", 2)])


def test_parts_that_reuse_ids_can_be_joined():
    first, second = ([user(words), asks("call_0"), tool("call_0")] for words in "12")
    head = translate(first, "anthropic").messages
    assert violations(head + translate(second, "anthropic").messages, "anthropic") == []
    assert violations(head + translate(first, "anthropic", after=head).messages, "anthropic") == []


def test_an_id_that_is_random_stays():
    key = "call_J3ajtA7qivswzXp8A9sJ7foO"
    moved = translate([user(), asks(key), tool(key)], "anthropic")
    assert (moved.messages[1:], moved.changes) == ([assistant([use(key)]), user([used(key)])], ())


def test_geminis_signatures_stay_behind():
    signature = {"extra_content": {"google": {"thought_signature": "SEALED"}}}
    asking = asks(key := "call_1__thought__" + "SEALED" * 30)
    asking["tool_calls"][0] |= signature
    moved = translate([user(), asking, tool(key)], "responses")
    assert [c.removed for c in moved.changes if c.fault == "foreign_field"] == [signature]
    assert "__thought" not in json.dumps(moved.messages)
    assert "thought_signature" not in json.dumps(moved.messages)


def test_a_hosted_tool_and_its_citations_become_text():
    page = {"type": "web_search_result", "url": "u", "encrypted_content": "SEALED"}
    cited = {**text("blue"), "citations": [{"url": "u"}]}
    blocks = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "sky"}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": [page]},
        *(text("It is "), cited, text(".")),
    ]
    moved = translate([user(), assistant(blocks)], "chat")
    assert moved.messages[1]["content"].split("\n\n") == [
        '[server_tool_use: {"name": "web_search", "input": {"query": "sky"}}]',
        '[web_search_tool_result: {"content": [{"type": "web_search_result", "url": "u"}]}]',
        "It is blue.",
    ]
    assert [c.removed for c in moved.changes] == [*blocks[:2], cited["citations"]]


@pytest.mark.parametrize(
    ("item", "name", "arguments"),
    [
        ({"type": "custom_tool_call", "name": "sql", "input": "{}"}, "sql", {"input": "{}"}),
        ({"type": "shell_call", "action": {"commands": ["ls"]}}, "shell", {"commands": ["ls"]}),
        ({"type": "mcp_approval_request", "id": "a", "name": "rm"}, "approve_rm", {}),
    ],
)
def test_other_kinds_of_call_become_function_calls(item, name, arguments):
    moved = translate([user(), {"call_id": "a", **item}], "chat")
    assert moved.pending == (ToolCall("function", "a", name, json.dumps(arguments)),)
    assert faults(moved) == [("foreign_call", 1)]


@pytest.mark.parametrize(
    ("part", "said"),
    [
        ({"type": "input_file", "file_id": "f1"}, "[A file that cannot be shown here: f1]"),
        ({"type": "input_image", "file_id": "f1"}, "[An image that cannot be shown here: f1]"),
        (
            {"type": "input_image", "image_url": "data:image/tiff;base64,AAAA"},
            "[An image that cannot be shown here: image/tiff]",
        ),
        (
            {"type": "input_file", "file_url": "https://example.com/a.csv"},
            "[A file that cannot be shown here: https://example.com/a.csv]",
        ),
        (
            {"type": "input_file", "file_data": "data:text/csv;base64,YSxi", "filename": "a.csv"},
            "[File: a.csv]\na,b",
        ),
        (
            {"type": "input_audio", "input_audio": {"data": "A" * 400}},
            '[input_audio: {"input_audio": {"data": "(binary data)"}}]',
        ),
    ],
)
def test_what_cannot_be_attached_leaves_a_note(part, said):
    moved = translate([user([part])], "anthropic", "responses")
    assert moved.messages == [user(said)]
    assert [bool(change.removed) for change in moved.changes] == [True]


@pytest.mark.parametrize(("dialect", "to"), list(permutations(DIALECTS, 2)))
def test_a_pdf_crosses(dialect, to):
    file = {"filename": "a.pdf", "file_data": PDF}
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBER"}
    forms = {
        "responses": {"type": "input_file", **file},
        "chat": {"type": "file", "file": file},
        "anthropic": {"type": "document", "source": source, "title": "a.pdf"},
    }
    moved = translate([user([forms[dialect]])], to)
    assert (moved.messages, moved.changes) == ([user([forms[to]])], ())


def test_an_encrypted_compaction_leaves_a_note():
    moved = translate([{"type": "compaction", "encrypted_content": "SEALED"}, user()], "chat")
    assert moved.messages == [user("[compaction: cannot be shown here]"), user()]
    assert faults(moved) == [("foreign_content", 0)]


def test_a_compaction_within_a_response_leaves_its_calls_open():
    moved = translate([user(), call("a"), {"type": "compaction", "encrypted_content": "S"}], "chat")
    assert [each.id for each in moved.pending] == ["a"]


def test_a_system_message_keeps_its_place():
    history = [user(), assistant("so"), {"role": "developer", "content": "Be brief"}]
    assert translate(history, "responses").messages[2] == {"role": "system", "content": "Be brief"}
    moved = translate(history, "anthropic")
    assert moved.messages[2] == user("<system>\nBe brief\n</system>")
    assert faults(moved) == [("system_message", 2)]


@pytest.mark.parametrize(("said", "sent"), [("no", "Error:\nno"), ("error: no", "error: no")])
def test_an_error_stays_one(said, sent):
    history = [assistant([use("a")]), user([used("a", said, is_error=True)])]
    assert translate(history, "chat").messages[1]["content"] == sent


def test_an_image_leaves_an_error_for_anthropic():
    failed = {**output("a", [{"type": "input_image", "image_url": PNG}]), "status": "failed"}
    _, results, attached = translate([call("a"), failed], "anthropic").messages
    assert (results["content"][0]["content"], attached["content"][1]) == ("error", IMAGE)


def test_a_result_that_came_later_is_told_by_the_user():
    history = [{**call("a"), "async": True}, user(), assistant("so"), output("a", "done")]
    moved = translate(history, "chat")
    assert moved.messages[1] == tool("a", UNKNOWN_OUTCOME)
    assert moved.messages[-1] == user([text("[A result of call a:]"), text("done")])
    assert faults(moved) == [("missing_result", 0), ("foreign_field", 0), ("late_result", 3)]
    assert moved.pending == ()


def test_an_empty_reply_goes_and_an_empty_prompt_stays():
    moved = translate([user(), assistant(""), user(" "), user()], "anthropic")
    assert moved.messages == [user(), user("[empty]"), user()]
    assert faults(moved) == [("blank_text", 1), ("blank_text", 2)]


def test_bad_input_names_its_cause():
    with pytest.raises(UsageError, match="unknown dialect 'gemini'"):
        translate([user()], "gemini")
    with pytest.raises(TranscriptError, match="message 1: a message must be an object"):
        translate([user(), 7], "anthropic")
    with pytest.raises(UsageError, match="the toy dialect has no typed view"):
        Toy().to_messages([])


@pytest.mark.parametrize(("dialect", "to"), list(permutations(DIALECTS, 2)))
@settings(derandomize=True, deadline=None, max_examples=80)
@given(st.data())
def test_a_damaged_history_crosses_or_gives_an_error_of_ours(dialect, to, data):
    try:
        moved = translate(data.draw(damaged(step(dialect))), to, dialect)
    except TranscriptError:
        return
    assert violations(moved.messages, to) == []
