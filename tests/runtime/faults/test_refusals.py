"""Faults that end a turn: at once, with the facts, and with nothing lost."""

import json
import socket

import pytest

from support.trials import HTTP_ROUTES, ROUTES, Trial, two_steps
from turnfold import ConnectionFailed, ProviderError, RetriesExhausted, StepLimitReached
from turnfold.engine import events
from turnfold.engine.dialects.pieces import NOTES
from turnfold.testing import Call, Drop, Error, Failed, Refuse, Say, SimulatedProvider

pytestmark = pytest.mark.anyio

QUOTAS = [
    "insufficient_quota",
    "billing_hard_limit_reached",
    "credit_balance_exhausted",
    "project_spend_limit_exceeded",
    "organization_spend_limit_exceeded",
    "organization_usage_limit_exceeded",
]
MISTAKES = ["invalid_stream_id", "invalid_api_key", "model_not_found", "never_heard_of_it"]
BAD_INPUT = ["context_length_exceeded", "invalid_prompt", "cyber_policy", "invalid_image"]


async def fails_then_resumes(route, faults, error):
    """Strike a turn's second request. Returns the failure, and how many requests it took."""
    with SimulatedProvider(two_steps, faults=[None, *faults]) as provider:
        trial = Trial(provider, route)
        async with trial.open() as session:
            with pytest.raises(error) as raised:
                await trial.turn(session)
            attempts = sum(not sent.probe for sent in trial.logged(events.RequestSent)) - 1
            assert trial.screen == "Starting step 1."
            assert "step 2" not in str(list(session.state.history))
            trial.assert_whole(await trial.turn(session, None))
    assert provider.requests[-2].parent is None, "a failure does not advance the chain"
    assert [event.status for event in trial.logged(events.TurnEnded)] == ["failed", "completed"]
    return raised.value.failure, attempts


@pytest.mark.parametrize(
    ("code", "route"),
    [
        *[(code, "socket") for code in QUOTAS + MISTAKES + BAD_INPUT],
        *[(code, route) for code in (QUOTAS[0], "model_not_found") for route in HTTP_ROUTES[:2]],
    ],
)
async def test_final_error(code, route):
    fault = Error(code, message="No, and that is final.")
    failure, attempts = await fails_then_resumes(route, [fault], ProviderError)
    assert (failure.code, failure.status, attempts) == (code, fault.status, 1)
    assert "No, and that is final." in str(failure)


@pytest.mark.parametrize("route", HTTP_ROUTES)
@pytest.mark.parametrize("status", [400, 401, 402, 403, 404, 413, 422])
async def test_final_status(status, route):
    failure, attempts = await fails_then_resumes(route, [Refuse(status, body="No")], ProviderError)
    assert (failure.status, attempts) == (status, 1)


@pytest.mark.parametrize("route", ROUTES)
async def test_should_not_retry(route):
    fault = Error("server_error", headers={"x-should-retry": "false"})
    assert (await fails_then_resumes(route, [fault], ProviderError))[1] == 1


@pytest.mark.parametrize("route", ["socket", "responses"])
async def test_failed_response_is_no_answer(route):
    failure, attempts = await fails_then_resumes(route, [Failed("invalid_prompt")], ProviderError)
    assert (failure.code, attempts) == ("invalid_prompt", 1)


async def test_spent_quota_keeps_its_reset_time():
    fault = Error(
        None, type="usage_limit_reached", status=429, headers={"retry-after": 7200}, then=Drop()
    )
    failure, attempts = await fails_then_resumes("socket", [fault], ProviderError)
    assert (failure.type, failure.status, failure.retry_after) == ("usage_limit_reached", 429, 7200)
    assert attempts == 1


@pytest.mark.parametrize("route", ROUTES)
async def test_wait_too_long(route):
    fault = Error("rate_limit_exceeded", headers={"retry-after": 121})
    failure, attempts = await fails_then_resumes(route, [fault], ProviderError)
    assert (failure.retry_after, attempts) == (121, 1)


@pytest.mark.parametrize("code", [1002, 1003, 1008, 4000, 4999])
async def test_final_close(code):
    fault = Drop("text", code=code, reason="go away")
    failure, attempts = await fails_then_resumes("socket", [fault], ConnectionFailed)
    assert (failure.close.code, failure.close.reason, attempts) == (code, "go away", 1)


@pytest.mark.parametrize("code", ["previous_response_not_found", "invalid_encrypted_content"])
async def test_cure_is_tried_once(code):
    assert (await fails_then_resumes("socket", [Error(code)] * 2, ProviderError))[1] == 2


@pytest.mark.parametrize("route", ROUTES)
async def test_retries_run_out(route):
    faults = [Drop("text"), Error("server_error"), Drop()] * 2
    assert (await fails_then_resumes(route, faults, RetriesExhausted))[1] == 6


async def test_error_and_close_count_once():
    faults = [Error("rate_limit_exceeded", then=Drop(code=1000))] * 6
    failure, attempts = await fails_then_resumes("socket", faults, RetriesExhausted)
    assert (failure.code, attempts) == ("rate_limit_exceeded", 6)


@pytest.mark.parametrize("route", ["socket", "responses", "chat"])
@pytest.mark.parametrize("code", BAD_INPUT)
async def test_rejected_input_does_not_block_the_session(code, route):
    def script(request):
        return Error(code) if "poison" in request.user_texts else Say("Fine.")

    with SimulatedProvider(script) as provider:
        async with Trial(provider, route).open() as session:
            with pytest.raises(ProviderError, match=code):
                await session.send("poison")
            assert (await session.send("water")).text == "Fine."
    assert provider.requests[-1].user_texts == [NOTES["prompt"], "water"]


QUOTA = json.dumps({"error": {"code": "insufficient_quota", "message": "Spent."}})
HANDSHAKES = {
    "status_401": (Refuse(401), ProviderError, 1),
    "status_402": (Refuse(402), ProviderError, 1),
    "spent_quota": (Refuse(429, body=QUOTA), ProviderError, 1),
    "should_not_retry": (Refuse(503, headers={"x-should-retry": "false"}), ProviderError, 1),
    "policy_close": (Drop(code=1008), ConnectionFailed, 1),
    "always_503": (Refuse(503), RetriesExhausted, 6),
    "always_dropped": (Drop(code=1011), RetriesExhausted, 6),
}


@pytest.mark.parametrize("name", HANDSHAKES)
async def test_handshake_fails(name):
    fault, error, dials = HANDSHAKES[name]
    with SimulatedProvider(handshakes=[fault] * 9) as provider, pytest.raises(error) as raised:
        await Trial(provider).run()
    assert raised.value.failure.status == getattr(fault, "status", None)
    assert (len(provider.handshakes), provider.requests) == (dials, [])


async def test_refreshed_key_is_refused_too():
    with SimulatedProvider(api_key="sk-right-0001") as provider, pytest.raises(ProviderError):
        await Trial(provider).run(api_key=lambda: "sk-wrong-0002")
    assert len(provider.handshakes) == 2


@pytest.mark.parametrize("scheme", ["ws", "http"])
async def test_nobody_listens(scheme):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"{scheme}://127.0.0.1:{reserved.getsockname()[1]}/v1/responses"
        trial = Trial(provider=None)
        with pytest.raises(RetriesExhausted):
            await trial.run(url=url)
    assert len(trial.logged(events.Dialing)) == 6


@pytest.mark.parametrize("route", ROUTES)
async def test_frame_above_our_limit(route):
    with (
        SimulatedProvider([Say("x" * 200_000, deltas=1)]) as provider,
        pytest.raises(ConnectionFailed, match="max_frame_size"),
    ):
        await Trial(provider, route).run(max_frame_size=100_000)
    assert len(provider.requests) == 1


async def test_step_limit():
    with SimulatedProvider(lambda _: Call("step", {"n": 1})) as provider:
        with pytest.raises(StepLimitReached, match="max_steps"):
            await Trial(provider).run(max_steps=3)
        assert len(provider.requests) == 3
