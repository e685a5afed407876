"""Faults that a turn survives, over real sockets."""

import pytest

from support.trials import ALL_TEXT, HTTP_ROUTES, ROUTES, Trial, two_steps, until
from turnfold import ConnectionChanged, OtherFrame
from turnfold.engine import events, fold
from turnfold.testing import (
    AgeLimit,
    Answer,
    Call,
    DeadPeer,
    Done,
    Drop,
    Error,
    Failed,
    ForgetParent,
    Incomplete,
    Insert,
    Junk,
    NoOutput,
    Refuse,
    Say,
    SimulatedProvider,
    Stall,
)

pytestmark = pytest.mark.anyio

SOCKET = ["socket"]
RESPONSES = ["socket", "responses"]
POINTS = ["start", "created", "text", "before_call", "call", "after_call", "terminal"]
BUSY = [
    "rate_limit_exceeded",
    "slow_down",
    "server_is_overloaded",
    "server_error",
    "conversation_locked",
]

# Each fault strikes the second of three requests. Name: (fault, routes).
RESENT = {
    **{f"reset_{at}": (Drop(at), ROUTES) for at in POINTS},
    **{f"polite_{at}": (Drop(at, code=1000), ROUTES) for at in ("start", "text", "after_call")},
    **{
        f"close_{code}": (Drop("text", code=code), SOCKET)
        for code in (1001, 1005, 1011, 1012, 1013)
    },
    **{
        f"parent_{shape}": (ForgetParent(shape), SOCKET) for shape in ("nested", "flat", "codeless")
    },
    "age_limit": (AgeLimit(), SOCKET),
    "stream_limit": (Error("websocket_stream_limit_reached"), SOCKET),
    **{
        code: (Error(code), ROUTES if code == "rate_limit_exceeded" else RESPONSES) for code in BUSY
    },
    "flat_error": (Error("rate_limit_exceeded", flat=True, status=None), SOCKET),
    "type_only": (Error(None, type="server_error", status=None), RESPONSES),
    "overloaded": (Error(None, type="overloaded_error", status=529, at="text"), ["anthropic"]),
    "tool_use_failed": (Error("tool_use_failed", status=400, at="call"), ["chat"]),
    "error_mid_answer": (Error("server_error", at="call"), ROUTES),
    "error_then_close": (Error("rate_limit_exceeded", then=Drop(code=1000)), SOCKET),
    "error_then_silence": (Error("server_error", then=Stall()), SOCKET),
    "response_failed": (Failed("server_error"), ROUTES),
    "response_error": (Insert('{"type":"response.error","code":"server_error"}'), RESPONSES),
    "status_code_field": (Insert('{"type":"error","status_code":503,"error":{}}'), SOCKET),
    # These dialects never repeat the whole answer, so a broken delta is a hole in it.
    "lost_delta": (Insert('{"choices":[{"delta":{"content":"cut'), ["chat"]),
    "lost_block_delta": (Insert('{"type":"content_block_delta","delta":{"te'), ["anthropic"]),
    "lost_ending": (Insert('{"type":"response.completed","response":{"id'), RESPONSES),
    "encrypted_content": (Error("invalid_encrypted_content"), RESPONSES),
    **{
        f"http_{status}": (Refuse(status, body="<html>Sorry</html>"), HTTP_ROUTES)
        for status in (408, 409, 429, 500, 502, 503)
    },
    "http_should_retry": (Refuse(400, headers={"x-should-retry": "true"}), HTTP_ROUTES),
}

HARMLESS = {
    "no_fault": (None, ROUTES),
    "reset_end": (Drop("end"), ROUTES),
    "polite_end": (Drop("end", code=1000), ROUTES),
    "pause": (Stall("text", seconds=0.02), ROUTES),
    "response_done": (Done(), RESPONSES),
    **{f"output_{how}": (NoOutput(how), RESPONSES) for how in ("empty", "missing", "null")},
    "malformed": (Junk("malformed"), RESPONSES),
    **{kind: (Junk(kind), ROUTES) for kind in ("typeless", "unknown", "binary")},
    "keepalive": (Insert('{"type":"keepalive"}'), ROUTES),
    "not_an_object": (Insert("[1, null]"), ROUTES),
    "deep_nesting": (Insert("[" * 100_000), ROUTES),
    "wrong_types": (Insert('{"type":"response.output_text.delta","delta":7}'), RESPONSES),
    "done_marker": (Insert("[DONE]", at="end"), RESPONSES),
}


def cases(table):
    return pytest.mark.parametrize(
        ("fault", "route"),
        [
            pytest.param(fault, route, id=f"{name}-{route}")
            for name, (fault, routes) in table.items()
            for route in routes
        ],
    )


@cases(RESENT)
async def test_resent(fault, route):
    with SimulatedProvider(two_steps, faults=[None, fault]) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            trial.assert_whole(await trial.turn(session))
    _, failed, resent, last = provider.requests
    assert resent.parent is None
    assert resent.results == failed.results
    assert len(trial.logged(events.RequestSent)) >= 4, "the attempt that failed is on record"
    assert fold(trial.events) == session.state
    if route == "socket":
        assert failed.parent and last.parent, "the chain is used before and after"
        assert [request.body["store"] for request in provider.requests] == [False] * 4


@cases(HARMLESS)
async def test_harmless(fault, route):
    with SimulatedProvider(two_steps, faults=[None, fault]) as provider:
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run())
    assert len(provider.requests) == 3


@pytest.mark.parametrize("kind", ["malformed", "typeless", "unknown"])
async def test_strange_frames_reach_the_reader_and_the_log(kind):
    with SimulatedProvider(two_steps, faults=[Junk(kind)]) as provider:
        trial = Trial(provider)
        await trial.run()
    [other] = [update for update in trial.updates if isinstance(update, OtherFrame)]
    assert other.malformed == (kind != "unknown")
    assert any(other.text in event.frames for event in trial.logged(events.Received))


async def test_rejected_reasoning_is_left_out():
    with SimulatedProvider(
        two_steps, faults=[None, Error("invalid_encrypted_content")]
    ) as provider:
        await Trial(provider).run()
    kinds = [{item.get("type") for item in request.history} for request in provider.requests]
    assert ["reasoning" in held for held in kinds[1:3]] == [True, False]


HANDSHAKES = {
    **{f"status_{status}": Refuse(status) for status in (408, 409, 429, 500, 502, 503)},
    "should_retry": Refuse(403, headers={"x-should-retry": "true"}),
    "accept_then_reset": Drop(),
    "accept_then_1013": Drop(code=1013),
}


@pytest.mark.parametrize("name", HANDSHAKES)
async def test_handshake_retried(name):
    with SimulatedProvider(two_steps, handshakes=[HANDSHAKES[name]] * 2) as provider:
        trial = Trial(provider)
        trial.assert_whole(await trial.run())
    assert len(provider.handshakes) == 3
    assert [request.route for request in provider.requests] == ["websocket"] * 3


@pytest.mark.parametrize("route", ROUTES)
async def test_expired_key_is_refreshed(route):
    keys = iter(["sk-expired-0001"])
    with SimulatedProvider(two_steps, api_key="sk-current-0002") as provider:
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run(api_key=lambda: next(keys, "sk-current-0002")))
    assert len(provider.requests) == 3


@pytest.mark.parametrize("code", [None, 1000, 1001, 1011])
async def test_close_while_a_tool_runs(code):
    with SimulatedProvider(two_steps) as provider:
        trial = Trial(provider)

        async def step(n: int) -> str:
            provider.drop_connections(code)
            await until(lambda: session.state.connection.status != "open")
            return await trial.step(n)

        async with trial.open(tools=[step]) as session:
            trial.assert_whole(await trial.turn(session))
    assert [request.parent for request in provider.requests] == [None] * 3


@pytest.mark.parametrize("how", ["reset", "polite", "silent"])
async def test_dead_while_idle(how):
    silent = how == "silent"
    with SimulatedProvider(two_steps, faults=[None, None, DeadPeer("end")] * silent) as provider:
        trial = Trial(provider)
        waits = {"ping_interval": 0.02, "pong_timeout": 0.5} if silent else {}
        async with trial.open(**waits) as session:
            await trial.turn(session)
            if not silent:
                provider.drop_connections(1000 if how == "polite" else None)
            await until(lambda: session.state.connection.status != "open")
            trial.assert_whole(await trial.turn(session), turns=2)
    assert provider.requests[3].parent is None
    assert provider.requests[3].connection > provider.requests[2].connection


@pytest.mark.parametrize(
    ("route", "faults", "waits"),
    [
        *[(route, {"faults": [Stall("text")]}, {"idle_timeout": 0.3}) for route in ROUTES],
        ("socket", {"faults": [DeadPeer("text")]}, {"pong_timeout": 0.3, "ping_interval": 0.02}),
        ("socket", {"handshakes": [Stall()]}, {"connect_timeout": 0.3}),
    ],
    ids=[*(f"stall-{route}" for route in ROUTES), "dead_peer", "stalled_upgrade"],
)
async def test_silence_ends_and_names_its_limit(route, faults, waits):
    with SimulatedProvider(two_steps, **faults) as provider:
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run(**waits))
    changes = [update for update in trial.updates if isinstance(update, ConnectionChanged)]
    assert any(next(iter(waits)) in str(change.connection.last_failure) for change in changes)


@pytest.mark.parametrize("route", ROUTES)
async def test_every_request_has_its_own_budget(route):
    with SimulatedProvider(
        two_steps, faults=[*[Error(at="text")] * 4, Drop(), None] * 3
    ) as provider:
        trial = Trial(provider, route)
        trial.assert_whole(await trial.run())
    assert len(provider.requests) == 18


@pytest.mark.parametrize("route", ROUTES)
async def test_incomplete_keeps_its_text(route):
    with SimulatedProvider([Incomplete(Say("Once upon")), Say("a time")]) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            reply = await trial.turn(session)
            assert await session.resume() is None
            await trial.turn(session, "Go on")
    assert (reply.text, reply.status) == ("Once upon", "incomplete")
    assert reply.reason == {"chat": "length", "anthropic": "max_tokens"}.get(
        route, "max_output_tokens"
    )
    assert "Once upon" in str(provider.requests[1].history)
    assert not provider.rejections


@pytest.mark.parametrize("route", ROUTES)
async def test_cut_call_is_not_run(route):
    script = [Incomplete(Call("step", {"n": 123456}), cut=True), Say("Oh."), Say("Oh.")]
    with SimulatedProvider(script) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            await trial.turn(session)
            await trial.turn(session, "Go on")
    assert trial.ran == []
    assert "not run" in provider.requests[-1].results[0].output
    assert not provider.rejections


@pytest.mark.parametrize("route", ROUTES)
async def test_megabytes_both_ways(route):
    text, result = "café au lait " * 250_000, "r" * 5_000_000

    def fetch() -> str:
        return result

    with SimulatedProvider([Call("fetch"), Say(text, deltas=1)]) as provider:
        trial = Trial(provider, route)
        reply = await trial.run(tools=[fetch])
    assert {reply.text, trial.screen} == {text}
    assert [request.results for request in provider.requests][1][0].output == result


async def test_changed_history_starts_a_new_chain():
    with SimulatedProvider(two_steps) as provider:
        trial = Trial(provider)
        async with trial.open() as session:
            await trial.turn(session, "Forget me")
            await session.compact("A summary.")
            await trial.turn(session)
    assert trial.screen == ALL_TEXT * 2
    assert provider.requests[3].parent is None
    assert "Forget me" not in str(provider.requests[-1].history)
    assert not provider.rejections


@pytest.mark.parametrize("route", ROUTES)
async def test_overlapping_sends_queue(route):
    with SimulatedProvider(lambda request: Answer(Say(request.user_texts[-1]))) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session, session.stream("one") as first:
            second = await session.send("two")
            await first.reply()
    assert second.text == "two"
    assert provider.requests[-1].user_texts == ["one", "two"]
    assert not provider.rejections


async def test_absent_reader_stops_no_pongs():
    script = [Stall("terminal", seconds=1.2), Say("word " * 2000, deltas=2000)]
    with SimulatedProvider(script, ping_interval=0.05, ping_timeout=1) as provider:
        async with Trial(provider).open() as session, session.stream("Go") as updates:
            await until(lambda: session.state.turn.status == "idle")
            assert (await updates.reply()).text == "word " * 2000
    assert len(provider.requests) == 1
