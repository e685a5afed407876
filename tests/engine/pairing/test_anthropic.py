from functools import partial

import pytest

from support import messages
from support.messages import assistant, lost, text, thinking, use, used, user

repairs = partial(messages.assert_repair, "anthropic")
sound = partial(messages.assert_sound, "anthropic")
NEW = "call_renamed_1"
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}


def a(*blocks):
    return assistant(list(blocks))


def u(*blocks):
    return user(list(blocks))


def running(key, content="working"):
    return used(key, content, status="running")


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([a(use("a"), use("b")), u(used("b"), used("a"), text("x"))], id="any order"),
        pytest.param([a(use("a"), use("b")), u(used("b"))], id="partly pending"),
        pytest.param([a(use("a")), u(used("a", "")), a(use("b")), u(used("b", None))], id="empty"),
        pytest.param([a(text("x")), a(use("a")), u(used("a", [text("x")]))], id="text apart"),
        pytest.param([assistant(), assistant(), user(), user()], id="roles repeat"),
        pytest.param([user(), {"role": "system", "content": []}], id="system"),
        pytest.param([user(), a(SEARCH)], id="paused server call"),
        pytest.param([user(), a(SEARCH, use("a")), u(used("a"))], id="server call waits"),
        pytest.param([a(SEARCH, use("a")), u(used("a")), a(FOUND), user()], id="and resumes"),
        pytest.param(
            [a(use("a")), u(running("a")), a(use("b")), u(running("a"), used("b")), u(used("a"))],
            id="running",
        ),
    ],
)
def test_sound(history):
    sound(history)


def test_a_placeholder_gets_a_message_of_its_own_ahead_of_plain_text():
    repairs(
        [a(thinking(), use("a")), user()],
        [a(thinking(), use("a")), u(lost("a")), user()],
        ("missing_result", 0, "a"),
    )


def test_a_placeholder_joins_the_other_results_and_the_message_keeps_its_fields():
    repairs(
        [a(use("a"), use("b")), {**u(used("b"), text("x")), "ts": 1}],
        [a(use("a"), use("b")), {**u(lost("a"), used("b"), text("x")), "ts": 1}],
        ("missing_result", 0, "a"),
    )


def test_results_go_ahead_of_text_and_into_call_order():
    repairs(
        [a(use("a"), use("b")), u(used("b"), text("x"), used("a"))],
        [a(use("a"), use("b")), u(used("a"), used("b"), text("x"))],
        ("misplaced_result", 1, "a"),
    )


def test_a_late_result_leaves_its_text_behind():
    repairs(
        [a(use("a")), user(), u(text("x"), used("a"))],
        [a(use("a")), u(used("a")), user(), u(text("x"))],
        ("misplaced_result", 2, "a"),
    )


def test_a_result_in_the_assistants_own_message_moves_out():
    repairs([a(use("a"), used("a"))], [a(use("a")), u(used("a"))], ("misplaced_result", 0, "a"))


def test_a_message_of_nothing_but_orphans_goes():
    repairs([a(use("a")), u(used("x"))], [a(use("a"))], ("orphan_result", 1, "x", used("x")))


def test_a_split_turn_is_joined_from_its_first_answered_call():
    repairs(
        [assistant("x"), a(use("a")), assistant("y"), a(use("b")), u(used("a"), used("b"))],
        [assistant("x"), a(use("a"), text("y"), use("b")), u(used("a"), used("b"))],
        ("split_turn", 2),
        ("split_turn", 3),
    )


def test_a_split_turn_at_the_end_stays_pending():
    repairs([a(use("a")), a(use("b"))], [a(use("a"), use("b"))], ("split_turn", 1))


def test_replies_are_not_joined_over_a_lost_result():
    repairs(
        [a(use("a")), assistant()],
        [a(use("a")), u(lost("a")), assistant()],
        ("missing_result", 0, "a"),
    )
    repairs(
        [a(use("a", name="g")), a(use("a")), u(used("a"))],
        [a(use("a", name="g")), u(lost("a")), a(use(NEW)), u(used(NEW))],
        ("missing_result", 0, "a"),
        ("repeated_call_id", 1, "a"),
    )


def test_a_reply_that_was_stored_twice_is_kept_once():
    repairs(
        [a(use("a")), a(use("a")), u(used("a"))],
        [a(use("a")), u(used("a"))],
        ("repeated_item", 1, None, a(use("a"))),
    )


@pytest.mark.parametrize(("given", "key"), [("f.g:0",) * 2, ("a\n",) * 2, (None, None), (7, "7")])
def test_an_id_outside_the_pattern_is_replaced(given, key):
    repairs([a(use(given)), u(used(given))], [a(use(NEW)), u(used(NEW))], ("bad_call_id", 0, key))


def test_later_results_of_a_running_call_follow_its_new_id():
    repairs(
        [a(use("a.")), u(running("a.")), assistant(), u(text("x"), used("a."))],
        [a(use(NEW)), u(running(NEW)), assistant(), u(used(NEW), text("x"))],
        ("bad_call_id", 0, "a."),
        ("misplaced_result", 3, "a."),
    )


def test_a_running_call_ends_with_its_final_result():
    history = [a(use("a")), u(running("a")), assistant(), u(used("a"))]
    repairs([*history, u(used("a"))], history, ("repeated_result", 4, "a", used("a")))


def test_a_running_calls_result_stays_behind_those_of_a_mended_block():
    start = [a(use("a")), u(running("a")), a(use("b"))]
    repairs(
        [*start, u(used("a"), text("x"))],
        [*start, u(lost("b"), used("a"), text("x"))],
        ("missing_result", 2, "b"),
    )


def test_merged_results_are_an_error_if_one_is():
    repairs(
        [a(use("a")), u(used("a", [text("1")]), used("a", "2", is_error=True))],
        [a(use("a")), u(used("a", [text("1"), text("2")], is_error=True))],
        ("split_result", 1, "a"),
    )
    repairs(
        [a(use("a")), u(used("a", "1", status="completed"), used("a", "2", is_error=True))],
        [a(use("a")), u(used("a", "1\n2", status="completed"))],
        ("split_result", 1, "a"),
    )


@pytest.mark.parametrize(
    ("given", "mended"), [('{"a": 1}', {"a": 1}), ('{"a', {"unparsed_arguments": '{"a'}), ("", {})]
)
def test_input_becomes_an_object(given, mended):
    repairs(
        [a(use("a", input=given))], [a(use("a", input=mended))], ("bad_arguments", 0, "a", given)
    )


def test_blank_text_goes_wherever_it_is():
    blank = text(" \n")
    repairs(
        [user(" "), u(blank), a(blank, use("a")), u(used("a", [blank, text("x")]), blank), a()],
        [a(use("a")), u(used("a", [text("x")]))],
        ("empty_message", 0, None, user(" ")),
        ("blank_text", 1, None, blank),
        ("blank_text", 2, None, blank),
        ("blank_text", 3, "a", blank),
        ("blank_text", 3, None, blank),
        ("empty_message", 4, None, a()),
    )


def test_a_result_that_is_neither_text_nor_blocks_becomes_text():
    repairs(
        [a(use("a")), u(used("a", {"n": 1}))],
        [a(use("a")), u(used("a", '{"n": 1}'))],
        ("bad_result", 1, "a", used("a", {"n": 1})),
    )


def test_unsigned_thinking_goes():
    repairs(
        [a(thinking(""), thinking(), text("x"))],
        [a(thinking(), text("x"))],
        ("unsigned_reasoning", 0, None, thinking("")),
    )


def test_half_of_a_server_tool_pair_goes():
    repairs(
        [a(text("x"), SEARCH), user()],
        [a(text("x")), user()],
        ("unfinished_server_call", 0, None, SEARCH),
    )
    repairs([a(FOUND, text("x"))], [a(text("x"))], ("orphan_result", 0, None, FOUND))
    repairs(
        [a(FOUND, SEARCH), user()],
        [user()],
        ("orphan_result", 0, None, FOUND),
        ("unfinished_server_call", 0, None, SEARCH),
    )


def test_a_server_result_joins_its_call_if_the_user_spoke_between_them():
    moved = ("misplaced_result", 2, "s")
    repairs(
        [a(SEARCH), user(), a(FOUND, text("x"))], [a(SEARCH, FOUND), user(), a(text("x"))], moved
    )
    repairs(
        [a(SEARCH, use("a")), u(used("a"), text("and")), a(FOUND)],
        [a(SEARCH, FOUND, use("a")), u(used("a"), text("and"))],
        moved,
    )


def test_thinking_that_ends_a_reply_goes():
    thought, sealed = thinking(), {"type": "redacted_thinking", "data": "x"}
    repairs(
        [user(), a(thought), user(), a(text("x"), sealed)],
        [user(), user(), a(text("x"))],
        ("stranded_reasoning", 1, None, thought),
        ("stranded_reasoning", 3, None, sealed),
    )


def test_thinking_goes_if_another_repair_leaves_it_last():
    repairs(
        [user(""), a(thinking(), SEARCH), user()],
        [user()],
        ("empty_message", 0, None, user("")),
        ("stranded_reasoning", 1, None, thinking()),
        ("unfinished_server_call", 1, None, SEARCH),
    )


def test_thinking_that_was_stored_apart_joins_the_rest_of_its_reply():
    repairs([a(thinking()), a(use("a"))], [a(thinking(), use("a"))], ("final_thinking", 0))


def test_results_and_placeholders_name_the_toolset_of_their_call():
    toolset = {"toolset_name": "computer"}
    calls = a(use("a", **toolset), use("b", **toolset))
    repairs(
        [calls, u(used("a")), user()],
        [calls, u(used("a", **toolset), {**lost("b"), **toolset}), user()],
        ("missing_result", 0, "b"),
        ("bad_result", 1, "a", used("a")),
    )
