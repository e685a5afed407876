import asyncio

import pytest
import trio

from support.scenes import (
    DIALECTS,
    LOOP,
    SCENES,
    TWO,
    converse,
    fail,
    first,
    go,
    record,
    restarted,
    run,
    save,
    step,
    upto,
)
from turnfold import Discard, RetryPolicy, TurnfoldError, open_session, tool
from turnfold.engine import events
from turnfold.replay import ReplayMismatch, read_log, replay_transport, state_at, timeline
from turnfold.stores import MemoryStore
from turnfold.testing import (
    AgeLimit,
    DeadPeer,
    Drop,
    Error,
    Failed,
    ForgetParent,
    Hold,
    Junk,
    Refuse,
    Say,
    SimulatedProvider,
    Stall,
)


def replayed(log, act=go, **options):
    transport = replay_transport(log)
    _, again = converse(transport, act, **options)
    transport.assert_finished()
    old, new = state_at(log), state_at(again)
    assert (new.history, new.usage, new.turn.status) == (old.history, old.usage, old.turn.status)
    return again


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("scene", SCENES)
def test_the_same_code_has_the_same_conversation(scene, dialect):
    options = {k: v for k, v in SCENES[scene].items() if k not in ("script", "faults", "rules")}
    if scene in ("queued", "steered") and (scene, dialect) != ("steered", "responses"):
        options["act"] = twice  # a replay does not stall, so the input would come at no fixed step
    replayed(record(**SCENES[scene], dialect=dialect), **options)


async def twice(session):
    await go(session)
    await session.send("Also this")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    "fault",
    [
        Drop("start"),
        Drop("text", code=1011),
        Drop("end"),
        Stall("text"),
        DeadPeer("text"),
        Failed("server_error"),
        Error("rate_limit_exceeded", headers={"retry-after": "30"}),
        Refuse(503),
        ForgetParent(),
        AgeLimit(),
        Junk(),
    ],
    ids=repr,
)
def test_faults_are_replayed_with_no_waiting(fault, dialect):
    again = replayed(record([*LOOP, LOOP[-1]], [None, fault], dialect=dialect))
    assert again[-1].at == 1  # the tool's own second


def test_failed_dials_count_as_the_retries_that_they_were():
    log = record(handshakes=[Refuse(503), Stall()])
    reasons = [entry.reason for entry in timeline(replayed(log)) if entry.kind == "failure"]
    assert reasons == ["retry 1 of 3 follows in 0.00 s", "retry 2 of 3 follows in 0.00 s"]


def test_a_failed_warm_up_fails_again():
    log = record(**SCENES["warmed"], faults=[Drop()])
    assert converse(replay_transport(log), lambda session: session.warm_up())[0] is False
    replayed(log, **SCENES["warmed"])


def test_readers_see_the_recorded_discard():
    async def discards(session):
        async with session.stream("Go") as updates:
            return [update async for update in updates if isinstance(update, Discard)]

    log = record(faults=[None, Drop("text")])
    assert converse(replay_transport(log), discards)[0] == [Discard("All ")]


@pytest.mark.parametrize("retries", [0, 3])
@pytest.mark.parametrize(
    "faults",
    [
        [Error("insufficient_quota", param="p", headers={"retry-after": "7"})],
        [Error("rate_limit_exceeded", headers={"retry-after": "9999"})],
        [Drop(code=1008, reason="policy")],
        [Error("server_error")] * 4,
        [None, ForgetParent(), Error("previous_response_not_found")],
    ],
    ids=lambda faults: repr(faults[-1])[:40],
)
def test_a_failed_turn_fails_with_the_same_error(faults, retries):
    async def error(session):
        with pytest.raises(TurnfoldError) as caught:
            await go(session)
        failure = caught.value.failure
        return caught.type, failure.message, failure.code, failure.status, failure.param

    policy = RetryPolicy(retries)
    live, log = converse(SimulatedProvider(LOOP, faults=faults).transport(), error, retry=policy)
    assert converse(replay_transport(log), error, retry=policy)[0] == live


def test_a_final_timeout_is_replayed():
    log = record(faults=[Stall()], act=fail, retry=RetryPolicy(0))
    again = replayed(log, fail, retry=RetryPolicy(0))
    assert state_at(again).turn.failure.message.endswith("no event within idle_timeout")


def test_a_recording_that_fell_back_to_http():
    async def step(n: int) -> str:
        return "did it"

    async def live(url):
        async with open_session("s", model="m", tools=[step], store=store, url=url) as session:
            await go(session)

    store = MemoryStore()
    with SimulatedProvider(LOOP, handshakes=[Refuse(426, always=True)]) as provider:
        trio.run(live, provider.url)
    log = list(read_log(store, "s"))
    assert [request.route for request in provider.requests] == ["http", "http"]
    assert "HTTP stands in for the socket" in [entry.reason for entry in timeline(log)]
    replayed(log, tools=[step])


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("kind", [events.Dialing, events.RequestSent, events.ToolFinished])
def test_a_recording_with_a_crash_replays_in_one_run(kind, dialect):
    replayed(restarted(kind, dialect=dialect))


def test_a_crash_after_a_steer_replays_in_one_run():
    steered = SCENES["steered"]
    crashed = save(upto(record(**steered), events.SteerSent), MemoryStore())
    replayed(record(TWO, act=lambda session: session.resume(), store=crashed), steered["act"])


def test_a_crash_inside_a_tool_replays_from_a_copy():
    log = restarted(events.ToolStarted)
    with pytest.raises(ReplayMismatch, match=r'\+ +"output": "did 1"'):
        converse(replay_transport(log))
    crashed = upto(log, events.ToolStarted)
    transport = replay_transport(log, after=len(crashed))
    reply, _ = converse(transport, lambda s: s.resume(), store=save(crashed, MemoryStore()))
    assert reply.text == "All is done."


def test_one_transport_serves_a_session_that_is_reopened():
    provider, store = SimulatedProvider(TWO), MemoryStore()
    *_, (_, log) = [converse(provider.transport(), store=store) for _ in TWO]
    transport, store = replay_transport(log), MemoryStore()
    texts = [converse(transport, store=store)[0].text for _ in TWO]
    assert texts == ["One two three.", "Second."]


def test_an_interrupted_recording_replays_without_the_interruption():
    async def interrupted(session):
        with trio.move_on_after(1):
            await go(session)
        await session.resume()

    replayed(record(faults=[Hold("call")], act=interrupted))


def test_a_missing_cancellation_is_reported():
    log = record(**SCENES["cancelled"])
    with pytest.raises(ReplayMismatch, match=r"after event 6, .* within patience=2 s"):
        converse(replay_transport(log))


def test_a_cancellation_may_come_before_its_request():
    async def early(session):
        async with session.stream("Go"):
            pass
        await session.send("Never mind")

    replayed(record(**SCENES["cancelled"]), early)


def test_a_different_request_fails_with_a_diff():
    async def changed(n: int) -> str:
        """Do a step."""
        return "did something else"

    with pytest.raises(TurnfoldError) as caught:
        converse(replay_transport(record()), tools=[tool(changed, name="step")])
    assert caught.type is ReplayMismatch
    lines = str(caught.value).split("\n")
    assert lines[0] == "this request differs from that of event 12 of the recording:"
    assert [line for line in lines if line[0] in "+-"] == [
        "--- recorded",
        "+++ sent",
        '-      "output": "did 1",',
        '+      "output": "did something else",',
    ]
    assert lines[-1] == "If the change is meant, record the session again."


def test_a_diff_of_long_texts_stays_short():
    prompt = "\n".join(f"rule {n}" for n in range(5000))
    log = record(instructions=prompt)
    with pytest.raises(ReplayMismatch, match=r"\n-rule 2500\\n\n\+law 2500\\n\n"):
        converse(replay_transport(log), instructions=prompt.replace("rule 2500", "law 2500"))
    with pytest.raises(ReplayMismatch) as caught:
        converse(replay_transport(log), instructions=prompt.upper())
    assert len(str(caught.value).split("\n")) == 83


def test_more_or_fewer_requests_are_reported():
    transport = replay_transport(log := record())
    with pytest.raises(ReplayMismatch, match=f"event {first(log, events.RequestSent).seq} was"):
        transport.assert_finished()
    with pytest.raises(ReplayMismatch, match="no more requests"):
        converse(transport, twice)


def test_a_forgotten_dialect_is_named():
    transport = replay_transport(record(dialect="chat"))

    async def main():
        async with open_session(model="m", transport=transport, dialect="responses") as session:
            await go(session)

    with pytest.raises(ReplayMismatch, match="Pass dialect='chat' to open_session"):
        run(main)


def test_what_may_differ_can_be_removed():
    log = record(instructions="It is Monday.")
    transport = replay_transport(log, normalize=lambda request: request | {"instructions": ""})
    assert converse(transport, instructions="It is Friday.")[0].text == "All is done."


def test_credentials_are_neither_compared_nor_shown():
    def server(token):
        return {"type": "mcp", "server_label": "x", "authorization": token}

    log = record([Say("Hi.")], tools=[server("old-secret")])
    replayed(log, tools=[server("new-secret")])
    with pytest.raises(ReplayMismatch, match="withheld") as caught:
        converse(replay_transport(log), tools=[step, server("new-secret")])
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_it_runs_under_asyncio(dialect):
    transport = replay_transport(record([Say("Hi.")], [Drop("text")], dialect=dialect, tools=[]))

    async def main():
        async with open_session(model="m", transport=transport, dialect=dialect) as session:
            return await go(session)

    assert asyncio.run(main()).text == "Hi."
