from functools import partial

import pytest

from support import messages
from support.messages import asks, assistant, chat_call, text, tool, user
from turnfold.engine.pairing import UNKNOWN_OUTCOME

repairs = partial(messages.assert_repair, "chat")
sound = partial(messages.assert_sound, "chat")
NEW, NEWER = "call_renamed_1", "call_renamed_2"
CUSTOM = {"id": "a", "type": "custom", "custom": {"name": "sql", "input": "SELECT {"}}


def lost(key):
    return tool(key, UNKNOWN_OUTCOME)


@pytest.mark.parametrize(
    "history",
    [
        pytest.param([], id="nothing"),
        pytest.param([user(), assistant(), user()], id="no tools"),
        pytest.param([user(), asks("a"), tool("a"), asks("b"), tool("b"), user()], id="two steps"),
        pytest.param([user(), asks("a")], id="pending"),
        pytest.param([asks("a", "b"), tool("b")], id="partly pending"),
        pytest.param([asks("a", "b"), tool("b"), tool("a"), user()], id="results in any order"),
        pytest.param([asks("a"), tool("a"), asks("a"), tool("a")], id="same step again"),
        pytest.param([asks("x" * 40)], id="longest id"),
        pytest.param([asks("tool_" + "x" * 59)], id="longest routed id"),
        pytest.param([asks(chat_call("a", "null"))], id="null arguments"),
        pytest.param([asks(CUSTOM), tool("a", [text("ok")])], id="custom tool"),
        pytest.param([assistant(""), {**assistant(), "tool_calls": None}], id="blank and null"),
        *([{**assistant(None), key: "x"}] for key in ("refusal", "audio", "function_call")),
    ],
)
def test_sound(history):
    sound(history)


def test_a_message_between_call_and_result_ends_up_behind_the_result():
    repairs(
        [user(), asks("a"), user("more"), tool("a")],
        [user(), asks("a"), tool("a"), user("more")],
        ("misplaced_result", 3, "a"),
    )


def test_moved_results_come_out_in_call_order():
    repairs(
        [user(), asks("a", "b"), user("wait"), tool("b", "B"), tool("a", "A")],
        [user(), asks("a", "b"), tool("a", "A"), tool("b", "B"), user("wait")],
        ("misplaced_result", 3, "b"),
        ("misplaced_result", 4, "a"),
    )


def test_two_interrupted_steps_are_each_mended_once_and_for_all():
    repairs(
        [asks("a"), user("1"), tool("a"), asks("b"), user("2"), tool("b")],
        [asks("a"), tool("a"), user("1"), asks("b"), tool("b"), user("2")],
        ("misplaced_result", 2, "a"),
        ("misplaced_result", 5, "b"),
    )


def test_a_call_that_the_thread_has_left_gets_an_error_result():
    assert "error" in UNKNOWN_OUTCOME and "unknown" in UNKNOWN_OUTCOME
    repairs(
        [user(), asks("a"), user("next")],
        [user(), asks("a"), lost("a"), user("next")],
        ("missing_result", 1, "a"),
    )


def test_only_the_last_block_is_pending():
    repairs([asks("a"), asks("b")], [asks("a"), lost("a"), asks("b")], ("missing_result", 0, "a"))


def test_calls_stay_pending_when_what_followed_them_is_removed():
    repairs(
        [asks("a", "b"), tool("x"), tool("b"), assistant(None)],
        [asks("a", "b"), tool("b")],
        ("orphan_result", 1, "x", tool("x")),
        ("empty_message", 3, None, assistant(None)),
    )


def test_a_result_behind_the_wrong_calls_moves():
    repairs(
        [asks("a"), asks("b"), tool("a"), tool("b")],
        [asks("a"), tool("a"), asks("b"), tool("b")],
        ("misplaced_result", 2, "a"),
    )


def test_a_result_ahead_of_its_call_moves():
    repairs([tool("a"), asks("a")], [asks("a"), tool("a")], ("misplaced_result", 0, "a"))


def test_an_early_result_does_not_join_a_call_that_has_another():
    repairs(
        [tool("a", "old"), tool("a", "new"), asks("a"), tool("a", "new")],
        [asks("a"), tool("a", "new")],
        ("orphan_result", 0, "a", tool("a", "old")),
        ("repeated_result", 1, "a", tool("a", "new")),
    )


class TestReusedIds:
    first, second = asks(chat_call("a", "1")), asks(chat_call("a", "2"))
    one, two = tool("a", "one"), tool("a", "two")

    def test_a_later_result_does_not_hide_a_missing_one(self):
        repairs(
            [self.first, user(), self.second, self.two],
            [self.first, lost("a"), user(), self.second, self.two],
            ("missing_result", 0, "a"),
        )

    def test_results_in_a_row_answer_waiting_calls_in_order(self):
        repairs(
            [self.first, self.second, self.one, self.two],
            [self.first, self.one, self.second, self.two],
            ("misplaced_result", 2, "a"),
        )

    def test_a_late_result_goes_back_to_the_call_without_one(self):
        repairs(
            [self.first, self.second, self.two, user(), self.one],
            [self.first, self.one, self.second, self.two, user()],
            ("misplaced_result", 4, "a"),
        )

    def test_an_early_result_goes_on_to_the_next_block(self):
        repairs(
            [self.first, self.one, self.two, self.second],
            [self.first, self.one, self.second, self.two],
            ("misplaced_result", 2, "a"),
        )

    def test_but_no_further(self):
        rest = [asks("b"), tool("b"), self.second]
        repairs(
            [self.first, self.one, self.two, *rest],
            [self.first, tool("a", "one\ntwo"), *rest],
            ("split_result", 2, "a"),
        )

    @pytest.mark.parametrize(
        ("extra", "fault"), [(one, "repeated_result"), (lost("a"), "stale_placeholder")]
    )
    def test_a_copy_or_a_placeholder_never_answers_the_next_call(self, extra, fault):
        repairs(
            [self.first, self.one, extra, self.second],
            [self.first, self.one, self.second],
            (fault, 2, "a", extra),
        )


@pytest.mark.parametrize(
    "placeholder",
    [
        UNKNOWN_OUTCOME,
        [text(UNKNOWN_OUTCOME)],
        "aborted",
        "No result provided",
        "[openclaw] missing tool result in session history",
        "Error: this tool call was not executed, or its result was lost from the history.",
        '{"error": "tool result was lost during an interrupted turn"}',
    ],
)
def test_a_real_result_replaces_a_placeholder(placeholder):
    repairs(
        [asks("a"), tool("a", placeholder), user(), tool("a")],
        [asks("a"), tool("a"), user()],
        ("stale_placeholder", 1, "a", tool("a", placeholder)),
        ("misplaced_result", 3, "a"),
    )


def test_of_two_placeholders_the_first_stays():
    repairs(
        [asks("a"), lost("a"), tool("a", "aborted")],
        [asks("a"), lost("a")],
        ("stale_placeholder", 2, "a", tool("a", "aborted")),
    )


@pytest.mark.parametrize(
    ("first", "second", "merged"),
    [
        ('{"error": "the result is missing"}', "b", '{"error": "the result is missing"}\nb'),
        ("aborted by the user", "b", "aborted by the user\nb"),
        ("", "b", "b"),
        ([text("a")], "b", [text("a"), text("b")]),
        ([text("a")], " ", [text("a")]),
        ([text("aborted"), text("a")], [text("b")], [text("aborted"), text("a"), text("b")]),
    ],
)
def test_real_results_are_merged(first, second, merged):
    repairs(
        [asks("a"), tool("a", first), tool("a", second)],
        [asks("a"), tool("a", merged)],
        ("split_result", 2, "a"),
    )


@pytest.mark.parametrize(
    ("given", "key"),
    [("", None), (None, None), (7, "7"), ("x" * 41,) * 2, ("tool_" + "x" * 60,) * 2],
)
def test_an_unusable_id_is_replaced_on_both_sides(given, key):
    repairs([asks(chat_call(given)), tool(given)], [asks(NEW), tool(NEW)], ("bad_call_id", 0, key))


def test_calls_that_share_an_id_are_paired_by_position():
    repairs(
        [asks("a", "a", "a"), tool("a", "1"), tool("a", "2"), asks("a"), tool("a", "3")],
        [
            *(asks("a", NEW, NEWER), tool("a", "1"), tool(NEW, "2"), lost(NEWER)),
            *(asks("a"), tool("a", "3")),
        ],
        ("repeated_call_id", 0, "a"),
        ("repeated_call_id", 0, "a"),
        ("missing_result", 0, "a"),
    )


def test_a_new_id_never_collides_with_one_in_the_history():
    repairs([asks(NEW, "")], [asks(NEW, NEWER)], ("bad_call_id", 0))
    repairs([asks("", NEW)], [asks(NEW, NEWER)], ("bad_call_id", 0), ("repeated_call_id", 0, NEW))


def test_an_id_that_only_one_side_lacks_is_matched_by_position():
    repairs(
        [asks("a", "b"), tool("a"), tool("", "B")],
        [asks("a", "b"), tool("a"), tool("b", "B")],
        ("bad_result", 2, None, tool("", "B")),
    )
    repairs([asks("a", ""), tool("x")], [asks("a", NEW), tool(NEW)], ("bad_call_id", 0))


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ('{"é": "b', '{"unparsed_arguments": "{\\"é\\": \\"b"}'),
        ("{}{}", '{"unparsed_arguments": "{}{}"}'),
        (" ", "{}"),
        (None, "{}"),
        ({"a": 1}, '{"a": 1}'),
        ([1], '{"unparsed_arguments": "[1]"}'),
    ],
)
def test_unreadable_arguments_are_kept_without_guessing(given, mended):
    repairs(
        [asks(chat_call("a", given), "b"), tool("b"), tool("a")],
        [asks(chat_call("a", mended), "b"), tool("a"), tool("b")],
        ("bad_arguments", 0, "a", given),
    )


def test_a_call_that_was_cut_before_its_function_is_completed():
    repairs(
        [asks({"id": "a", "type": "function"})],
        [asks(chat_call("a", name="unknown_tool"))],
        ("bad_arguments", 0, "a"),
        ("unnamed_call", 0, "a"),
    )


@pytest.mark.parametrize(("given", "mended"), [(None, ""), ({"n": 1}, '{"n": 1}'), (3, "3")])
def test_a_result_that_is_not_text_becomes_text(given, mended):
    repairs(
        [asks("a"), tool("a", given)],
        [asks("a"), tool("a", mended)],
        ("bad_result", 1, "a", tool("a", given)),
    )


def test_empty_tool_calls_go_and_take_an_empty_message_along():
    hollow = {**assistant(""), "tool_calls": []}
    repairs(
        [{**assistant(), "tool_calls": []}, hollow],
        [assistant()],
        ("empty_tool_calls", 0),
        ("empty_message", 1, None, hollow),
    )


def test_calls_that_were_stored_twice_do_not_become_pending_again():
    repairs(
        [asks("a"), asks("a"), tool("a")],
        [asks("a"), tool("a")],
        ("repeated_item", 1, None, asks("a")),
    )
