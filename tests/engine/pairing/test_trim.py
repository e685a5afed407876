import pytest

from support.messages import (
    asks,
    assistant,
    call,
    output,
    reasoning,
    said,
    text,
    tool,
    use,
    used,
    user,
)
from turnfold.engine.errors import UsageError
from turnfold.engine.pairing import trim

HEAD = [{"role": "system", "content": "s"}, {"role": "developer", "content": "d"}]
OLD = [user("old"), asks("a"), tool("a"), assistant()]
MIDDLE = [user("middle"), assistant()]
STEPS = [asks("a", "b"), tool("a"), tool("b"), asks("c"), tool("c")]
HISTORY = [*HEAD, *OLD, *MIDDLE, user(), *STEPS]


@pytest.mark.parametrize(
    ("budget", "kept"),
    [
        (14, HISTORY),
        (13, [*HEAD, *MIDDLE, user(), *STEPS]),
        (10, [*HEAD, *MIDDLE, user(), *STEPS]),
        (9, [*HEAD, user(), *STEPS]),
        (7, [*HEAD, user(), *STEPS[3:]]),
        (5, [*HEAD, user(), *STEPS[3:]]),
    ],
)
def test_whole_turns_go_first_and_then_whole_steps(budget, kept):
    assert trim(HISTORY, budget) == kept


def test_a_budget_below_the_last_step_is_refused_with_the_least_that_would_do():
    with pytest.raises(UsageError, match=r"a budget of 4 is too small.* measure 5\. Raise"):
        trim(HISTORY, 4)


def test_the_callers_measure_is_used_once_a_message():
    measured = []

    def length(message):
        measured.append(message)
        return len(message["content"])

    history = [user("12345"), assistant("1"), user("12"), assistant("123")]
    assert trim(history, 10, length) == history[2:]
    assert measured == history


def test_the_history_is_repaired_first():
    assert trim([tool("x"), user()], 2) == [user()]


def test_a_response_is_not_parted_from_its_reasoning():
    last = [reasoning(), said(), call("b"), output("b")]
    history = [user(), call("a"), output("a"), *last]
    assert trim(history, 6) == [user(), *last]
    with pytest.raises(UsageError):
        trim(history, 4)


def test_a_late_output_keeps_its_async_call():
    history = [user("1"), call("a", **{"async": True}), user("2"), output("a"), user("3")]
    assert trim(history, 4) == [user("3")]


def test_an_approved_mcp_call_keeps_its_request():
    request = {"type": "mcp_approval_request", "id": "a"}
    approval = {"type": "mcp_approval_response", "approval_request_id": "a", "approve": True}
    with pytest.raises(UsageError, match="measure 4"):
        trim([user(), request, approval, {"type": "mcp_call", "approval_request_id": "a"}], 3)


def test_a_message_with_results_in_it_does_not_begin_a_turn():
    history = [user(), assistant([use("a")]), user([used("a"), text("and")]), assistant()]
    assert trim(history, 3) == [user(), assistant()]


def test_a_server_tool_keeps_its_later_result():
    search = {"type": "server_tool_use", "id": "s"}
    found = {"type": "web_search_tool_result", "tool_use_id": "s"}
    with pytest.raises(UsageError, match="measure 4"):
        trim([user(), assistant([search, use("a")]), user([used("a")]), assistant([found])], 3)


def test_an_old_style_function_result_keeps_its_call():
    step = [
        {**assistant(None), "function_call": {"name": "f"}},
        {"role": "function", "content": ""},
    ]
    with pytest.raises(UsageError, match="measure 3"):
        trim([user(), *step], 2)
