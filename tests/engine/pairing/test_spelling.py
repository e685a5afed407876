"""Lone surrogates and tool names, in every dialect."""

import pytest

from support.messages import (
    asks,
    assert_repair,
    assert_sound,
    assistant,
    call,
    chat_call,
    output,
    tool,
    use,
    used,
    user,
)
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.pairing import pair, repair

STEPS = {
    "chat": lambda name: [asks(chat_call("a", name=name)), tool("a")],
    "responses": lambda name: [call("a", name=name), output("a")],
    "anthropic": lambda name: [assistant([use("a", name=name)]), user([used("a")])],
}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ("a\ud83db", "a\ufffdb"),
        ("\ude42\ud83d", "\ufffd\ufffd"),
        ("é" + "\ud83d" + "\ude42", "é🙂"),
    ],
    ids=["half", "halves in the wrong order", "halves of one character"],
)
def test_a_lone_surrogate_is_replaced(dialect, given, mended):
    change = ("lone_surrogate", 1, None, user(given))
    assert_repair(dialect, [user("🙂"), user(given)], [user("🙂"), user(mended)], change)


def test_a_surrogate_is_found_in_a_key_at_any_depth():
    broken, mended = (assistant([use("a", input={"x": [[{key: 1}]]})]) for key in "\udc80\ufffd")
    assert_repair("anthropic", [broken], [mended], ("lone_surrogate", 0, None, broken))


def test_a_surrogate_that_parsing_brings_out_is_replaced():
    arguments = '{"x": "\\ud83d"}'
    assert_repair(
        "anthropic",
        [assistant([use("a", input=arguments)])],
        [assistant([use("a", input={"x": "\ufffd"})])],
        ("bad_arguments", 0, "a", arguments),
    )


@pytest.mark.parametrize(
    ("dialect", "longest"), [("chat", 64), ("responses", 128), ("anthropic", 200)]
)
def test_a_tool_name_is_made_legal(dialect, longest):
    step, fitting = STEPS[dialect], "f" * longest
    assert_sound(dialect, step(fitting))
    for name, legal in [(fitting + "g", fitting), ("files.read é\n", "files_read___")]:
        assert_repair(dialect, step(name), step(legal), ("bad_tool_name", 0, "a", name))


def test_a_tool_message_that_repeats_the_name_is_mended_too():
    broken, mended = ([asks("a"), {**tool("a"), "name": name}] for name in ("a.b", "a_b"))
    assert_repair("chat", broken, mended, ("bad_tool_name", 1, "a", "a.b"))


def test_a_tool_that_the_server_runs_keeps_its_name():
    assert_sound("responses", [{"type": "mcp_approval_request", "id": "a", "name": "files.read"}])


@pytest.mark.parametrize("dialect", DIALECTS)
def test_pairing_alone_respells_nothing(dialect):
    history = [user("\ud83d"), *STEPS[dialect]("files.read")]
    assert (pair(history, dialect).messages, pair(history, dialect).changes) == (history, ())
    assert len(repair(history, dialect).changes) == 2
