"""The real libraries, each through the client: under network faults, and run a second time."""

import uuid
from typing import Annotated

import pytest

from benchmarks.embed.programs import KEY, PROGRAMS, Job, langchain
from support.embedding import QUICK, Till, charging, in_threads, needs
from turnfold import embed
from turnfold.testing import (
    DeadPeer,
    Drop,
    Error,
    Failed,
    Refuse,
    Rule,
    SimulatedProvider,
    Stall,
)

streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

BEFORE_ANY_TEXT = [
    Drop(),
    Error("rate_limit_exceeded", retry_after=0),
    Error("server_error"),
    Error("server_is_overloaded"),
    Refuse(502, body="<html>Bad gateway</html>"),
    Stall(),
    DeadPeer(),
    Drop("created"),
    Drop("created", code=1000),
    Error(at="created"),
    Failed(at="created"),
]
IN_A_CALL = [Drop("call"), Drop("after_call"), Error(at="call"), Stall("call")]
AFTER_TEXT = [Drop("text"), Drop("text", code=1000), Error(at="text"), Failed(at="text")]


@pytest.fixture(params=PROGRAMS)
def program(request):
    function, modules = PROGRAMS[request.param]
    needs(*modules)
    return function


def impatient(schedule):
    """The client's options, with a short timeout for each request that will meet silence."""
    faults = iter(schedule)

    class Done:  # what both a blocking and an async client accept from a hook
        def __await__(self):
            return iter(())

    def shorten(request):
        is_silent = isinstance(next(faults, None), Stall | DeadPeer)
        request.extensions["timeout"] = {"read": 0.3 if is_silent else 60}
        return Done()

    return {"retry": QUICK, "event_hooks": {"request": [shorten]}}


@streamed_or_not
def test_faults_before_any_text_and_in_calls_are_never_seen(program, stream):
    faults, till = [*BEFORE_ANY_TEXT, *IN_A_CALL], Till()
    if not stream:  # a body that is sent whole has no middle to fall silent in
        faults = [fault for fault in faults if not isinstance(fault, Stall | DeadPeer)] + [Stall()]
    steps = len(faults)
    schedule = [each for fault in faults for each in (fault, None)]
    with SimulatedProvider(charging(steps), faults=schedule) as provider:
        said = program(
            Job(provider.base_url, [till.charge], stream=stream, client=impatient(schedule))
        )
    assert till.charged == list(range(1, steps + 1))
    assert sorted(said.split()) == sorted(f"receipt-{n}" for n in till.charged)
    assert len(provider.requests) == 2 * steps + 1
    assert {bool(request.body.get("stream")) for request in provider.requests} == {stream}
    assert not provider.rejections


@pytest.mark.parametrize("fault", AFTER_TEXT, ids=repr)
def test_a_fault_after_text_is_a_fault_unless_all_is_held(program, fault):
    with SimulatedProvider(charging(0), faults=[fault, fault]) as provider:
        with pytest.raises(Exception) as raised:
            program(Job(provider.base_url, stream=True, client={"retry": QUICK}))
        assert not type(raised.value).__module__.startswith(("turnfold", "builtins"))
        assert len(provider.requests) == 1
        held = {"retry": QUICK, "hold": True}
        assert program(Job(provider.base_url, stream=True, client=held)) == "Done."
    assert len(provider.requests) == 3


@pytest.mark.parametrize(
    ("fault", "requests", "error"),
    [
        (Error("server_error"), 3, "InternalServerError"),
        (Error("context_length_exceeded"), 1, "BadRequestError"),
        (Error("invalid_api_key"), 1, "AuthenticationError"),
        (Drop(), 3, "APIConnectionError"),
    ],
    ids=repr,
)
def test_retries_do_not_multiply_and_the_error_is_the_sdks(program, fault, requests, error):
    with SimulatedProvider(rules=[Rule(fault)]) as provider, pytest.raises(Exception) as raised:
        program(Job(provider.base_url, client={"retry": QUICK}))
    chain = [raised.value, raised.value.__cause__]
    assert error in {kind.__name__ for each in chain for kind in type(each).__mro__}
    assert len(provider.requests) == requests


@streamed_or_not
def test_a_second_run_repeats_no_request_and_no_effect(program, stream, tmp_path, turnfold):
    till, said = Till(), []
    with SimulatedProvider(charging(3, parallel=3), faults=[None, Drop("call")]) as provider:
        job = Job(provider.base_url, [till.charge], stream=stream, client={"retry": QUICK})
        for offline in (False, False, True):
            with embed.run("order", store=tmp_path / "runs", offline=offline):
                said.append(program(job))
    assert sorted(till.charged) == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert len(provider.requests) == 5
    assert said == [said[0]] * 3
    [log] = (tmp_path / "runs").glob("*.jsonl")
    assert KEY not in log.read_text()
    shown = turnfold("show", "runs", "order").output
    assert shown.count("returned") == 9


def test_agents_side_by_side_keep_their_own_results_of_equal_calls(program, store):
    till = Till()
    if program is langchain:  # its tools share no context variable with their agent's request
        from langchain_core.tools import InjectedToolCallId

        @embed.once
        def charge(cents: int, tool_call_id: Annotated[str, InjectedToolCallId]) -> str:
            till.charged.append(cents)
            return f"receipt-{uuid.uuid4()}"

        till.charge = charge

    def branch(prompt):
        return prompt, program(Job(provider.base_url, [till.charge], prompt))

    said = []
    with SimulatedProvider(charging(2), pace=0.001) as provider:
        for _ in range(2):
            with embed.run("r", store=store):
                said.append(dict(in_threads(branch, "abc")))
    assert said[0] == said[1]
    assert (len(till.charged), len(provider.requests)) == (6, 9)
