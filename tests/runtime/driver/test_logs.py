"""What turnfold tells standard logging."""

import logging

import pytest

from turnfold import ProviderError, RetryPolicy, open_session
from turnfold.testing import Call, Drop, Error, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("dialect", [None, "responses", "chat", "anthropic"])
async def test_logs_tell_what_happened_but_nothing_that_was_said(dialect, caplog):
    def look(text: str) -> str:
        raise ValueError(f"PRIVATE {text}")

    script = [
        Call("look", {"text": "PRIVATE"}, reasoning="PRIVATE"),
        Drop("text"),
        Error("server_error", message="PRIVATE"),
        Say("PRIVATE", deltas=1),
        Error("insufficient_quota", message="PRIVATE"),
    ]
    caplog.set_level(logging.DEBUG, "turnfold")
    with SimulatedProvider(script, api_key="PRIVATE-key") as provider:
        async with open_session(
            "s",
            model="m",
            url=provider.url_for(dialect) if dialect else provider.url,
            api_key="PRIVATE-key",
            instructions="PRIVATE",
            tools=[look],
            retry=RetryPolicy(delays=(0,)),
        ) as session:
            await session.send("PRIVATE")
            with pytest.raises(ProviderError):
                await session.send("PRIVATE")
    assert "PRIVATE" not in caplog.text
    for said in ("retry 2", "turn completed", "turn failed", "ToolStarted", "raised ValueError"):
        assert said in caplog.text
