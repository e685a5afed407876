from functools import partial

import pytest
from openai.types.responses import ResponseInputItem
from pydantic import TypeAdapter

from support import messages
from support.messages import assistant, call, output, reasoning, said, user
from turnfold.engine.pairing import UNKNOWN_OUTCOME, repair

repairs = partial(messages.assert_repair, "responses")
sound = partial(messages.assert_sound, "responses")
NEW = "call_renamed_1"
ASYNC = {"async": True}
SEARCH = {"type": "web_search_call", "id": "ws_1", "status": "completed"}
APPROVAL = {"type": "mcp_approval_request", "id": "a", "name": "f", "arguments": "{}"}
APPROVED = {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}
LOCAL = {"type": "local_shell_call", "id": "lsh_1", "call_id": "a"}
OUTCOME = {"type": "exit", "exit_code": 0}


def lost(key):
    return output(key, UNKNOWN_OUTCOME)


def item(kind, key="a", **fields):
    return {"type": kind, "call_id": key, **fields}


def shell_output(*texts):
    chunks = [{"stdout": each, "stderr": "", "outcome": OUTCOME} for each in texts]
    return item("shell_call_output", output=chunks)


def screenshot(name):
    return item("computer_call_output", output={"type": "computer_screenshot", "file_id": name})


HOSTED = item("shell_call", environment={"type": "container_reference"})
PAIRS = [
    (call("a"), output("a")),
    (item("custom_tool_call"), item("custom_tool_call_output", output="ok")),
    (item("shell_call", environment={"type": "local"}), shell_output("ok")),
    (LOCAL, item("local_shell_call_output", output="ok")),
    (item("apply_patch_call"), item("apply_patch_call_output", status="completed")),
    (item("computer_call"), screenshot("1")),
    (item("tool_search_call", execution="client"), item("tool_search_output", tools=[])),
    (APPROVAL, APPROVED),
]


@pytest.mark.parametrize(
    "history",
    [
        *([*pair, user()] for pair in PAIRS),
        [LOCAL, {"type": "local_shell_call_output", "id": "lsh_1", "output": ""}, user()],
        [LOCAL, {"type": "local_shell_call_output", "id": "a", "output": ""}, user()],
        [LOCAL, output("a"), user()],
        [HOSTED, user(), shell_output("ok")],
        [item("tool_search_call", execution="server"), user()],
        [reasoning(), item("tool_search_output", None, execution="server", tools=[]), user()],
        [call("a"), call("b"), output("b"), output("a"), call("a"), output("a")],
        [call("a"), call("b"), output("b")],
        [reasoning(), call("a"), reasoning("rs_2"), said(), call("b")],
        [call("a"), said(phase="commentary")],
        [reasoning(sealed=None), reasoning("other"), SEARCH, said(id="msg_" + "x" * 60)],
        [call("x" * 64, id=None)],
        [call("a", **ASYNC), call("b"), output("a"), output("b"), output("a", "more"), user()],
        [call("a", **ASYNC), user(), output("a"), call("a"), output("a")],
        [{"type": "function_call_output", "name": "clock", "output": "noon"}],
        [{"id": "anything"}, {"type": "item_reference", "id": "msg_1"}, {"type": "new_kind"}],
    ],
)
def test_sound(history):
    sound(history)


@pytest.mark.parametrize(("made", "real"), PAIRS, ids=[made["type"] for made, _ in PAIRS])
def test_each_kind_gets_a_placeholder_that_the_sdk_reads_and_a_real_result_replaces(made, real):
    _, placeholder, _ = repair([made, user()]).messages
    assert TypeAdapter(ResponseInputItem).validate_python(placeholder).type == placeholder["type"]
    assert UNKNOWN_OUTCOME in str(placeholder) or placeholder["status"] == "incomplete"
    repairs([made, user()], [made, placeholder, user()], ("missing_result", 0, "a"))
    repairs(
        [made, placeholder, user(), real],
        [made, real, user()],
        ("stale_placeholder", 1, "a", placeholder),
        ("misplaced_result", 3, "a"),
    )
    repairs([real], [], ("orphan_result", 0, "a", real))


def test_an_answer_or_a_result_ends_the_turn_of_earlier_calls():
    missing = ("missing_result", 0, "a")
    for rest in ([assistant()], [user(), call("b")], [said(), call("b"), output("b")]):
        repairs([call("a"), *rest], [call("a"), lost("a"), *rest], missing)
    repairs(
        [call("a"), call("b"), output("b"), call("c")],
        [call("a"), call("b"), lost("a"), output("b"), call("c")],
        missing,
    )


def test_outputs_move_up_between_interleaved_calls():
    repairs(
        [call("a"), reasoning(), call("b"), output("a"), output("b")],
        [call("a"), output("a"), reasoning(), call("b"), output("b")],
        ("misplaced_result", 3, "a"),
    )


def test_a_displaced_output_does_not_strand_reasoning():
    repairs(
        [reasoning(), output("a"), call("a")],
        [reasoning(), call("a"), output("a")],
        ("misplaced_result", 1, "a"),
    )


def test_stranded_reasoning_takes_the_ids_of_just_its_own_response_along():
    later = [output("a"), said(id="msg_2")]
    repairs(
        [reasoning(), user(), SEARCH, said(id="msg_1"), call("a", id="fc_1"), *later],
        [user(), said(), call("a"), *later],
        ("stranded_reasoning", 0, None, reasoning()),
        ("unusable_item", 2, None, SEARCH),
        ("bad_item_id", 3, None, "msg_1"),
        ("bad_item_id", 4, None, "fc_1"),
    )
    repairs(
        [reasoning(), user(), assistant(), user(), said(id="msg_1"), reasoning("rs_2")],
        [user(), assistant(), user(), said(id="msg_1")],
        ("stranded_reasoning", 0, None, reasoning()),
        ("stranded_reasoning", 5, None, reasoning("rs_2")),
    )


def test_reasoning_that_was_stranded_may_come_again():
    repairs(
        [reasoning(), user(), reasoning(), said(id="msg_1")],
        [user(), reasoning(), said(id="msg_1")],
        ("stranded_reasoning", 0, None, reasoning()),
    )


def test_without_storage_reasoning_needs_its_encrypted_content():
    bare, whole = reasoning(sealed=None), [reasoning("rs_2"), said(id="msg_2")]
    repairs(
        [bare, said(id="msg_1"), *whole],
        [said(), *whole],
        ("unsigned_reasoning", 0, None, bare),
        ("bad_item_id", 1, None, "msg_1"),
        stored=False,
    )


def test_a_chained_request_may_answer_calls_that_it_does_not_hold():
    sound([output("x"), call("a"), output("y"), output("a")], chained=True)
    repairs(
        [call("a"), output("a"), output("a")],
        [call("a"), output("a")],
        ("repeated_result", 2, "a", output("a")),
        chained=True,
    )


@pytest.mark.parametrize("bad", ["call_1", "fc_" + "x" * 62, "", 7])
def test_a_malformed_item_id_is_removed(bad):
    repairs([call("a", id=bad)], [call("a")], ("bad_item_id", 0, None, bad))


def test_each_kind_has_its_own_id_prefix():
    custom = item("custom_tool_call", id="ctc_1")
    repairs(
        [said(id="fc_1"), custom, item("custom_tool_call", "b", id="fc_2")],
        [said(), custom, item("custom_tool_call", "b")],
        ("bad_item_id", 0, None, "fc_1"),
        ("bad_item_id", 2, None, "fc_2"),
    )


def test_a_repeated_item_id_goes_with_a_copy_and_alone_otherwise():
    first = call("a", id="fc_1")
    repairs(
        [first, first, call("b", id="fc_1")],
        [first, call("b")],
        ("repeated_item", 1, None, first),
        ("bad_item_id", 2, None, "fc_1"),
    )


def test_reasoning_with_an_overlong_id_stays_only_if_it_is_sealed():
    long = "r" * 65
    unnamed = {"type": "reasoning", "summary": [], "encrypted_content": "sealed"}
    follower = ("bad_item_id", 1, None, "msg_1")
    history = [reasoning(long), said(id="msg_1")]
    repairs(history, [unnamed, said()], ("bad_item_id", 0, None, long), follower)
    history = [reasoning(long, None), said(id="msg_1")]
    repairs(history, [said()], ("unusable_item", 0, None, history[0]), follower)


@pytest.mark.parametrize(("made", "real"), PAIRS, ids=[made["type"] for made, _ in PAIRS])
def test_an_overlong_call_id_is_replaced_on_both_sides(made, real):
    def renamed(original, key):
        return {name: key if value == "a" else value for name, value in original.items()}

    long = "x" * 65
    mended = renamed(real, NEW) | ({"id": NEW} if made is LOCAL else {})
    repairs(
        [renamed(made, long), renamed(real, long)],
        [renamed(made, NEW), mended],
        ("bad_call_id", 0, long),
    )


def test_the_id_of_an_async_call_is_not_free_while_it_runs():
    first = [call("a", **ASYNC), user()]
    repaired = repair([*first, call("a"), output("a"), call("a")])
    assert repaired.messages == [*first, call(NEW), output(NEW), call("call_renamed_2")]


def test_an_output_of_the_wrong_type_is_rewritten():
    parts = [{"type": "input_text", "text": "ok"}]
    custom, mended = item("custom_tool_call"), item("custom_tool_call_output", output=parts)
    repairs(
        [custom, output("a", parts)], [custom, mended], ("bad_result", 1, "a", output("a", parts))
    )
    repairs(
        [call("a", **ASYNC), user(), mended],
        [call("a", **ASYNC), user(), output("a", parts)],
        ("bad_result", 2, "a", mended),
    )
    repairs(
        [APPROVAL, output("a", "yes")],
        [APPROVAL, {**APPROVED, "approve": False, "reason": "yes"}],
        ("bad_result", 1, "a", output("a", "yes")),
    )


def test_values_that_are_not_text_become_text():
    repairs(
        [call("a", arguments={"n": 1}), output("a", {"n": 2}), assistant(None)],
        [call("a", arguments='{"n": 1}'), output("a", '{"n": 2}')],
        ("bad_arguments", 0, "a", {"n": 1}),
        ("bad_result", 1, "a", output("a", {"n": 2})),
        ("empty_message", 2, None, assistant(None)),
    )


def test_outputs_are_merged_where_their_type_allows():
    parts = [{"type": "input_text", "text": each} for each in "12"]
    search, shell = item("tool_search_call"), item("shell_call")
    tools = [item("tool_search_output", tools=names) for names in (["1"], ["2"], ["1", "2"])]
    for made, first, second, merged in [
        (call("a"), output("a", "1"), output("a", parts[1:]), output("a", parts)),
        (shell, shell_output("1"), shell_output("2"), shell_output("1", "2")),
        (search, *tools),
    ]:
        repairs([made, first, second], [made, merged], ("split_result", 2, "a"))
    for made, first, second in [
        (item("computer_call"), screenshot("1"), screenshot("2")),
        (APPROVAL, APPROVED, {**APPROVED, "approve": False}),
        (search, tools[0], output("a")),
    ]:
        repairs([made, first, second], [made, first], ("conflicting_result", 2, "a", second))
