"""A slip for an option is refused, and a provider's own field is not."""

import inspect

import pytest

from support.sessions import session_with
from turnfold import UsageError, blocking, open_connection, open_session
from turnfold.options.keywords import check_field_keywords
from turnfold.testing import SimulatedProvider

SLIPS = {
    "stor": "store",
    "Store": "store",
    "ulr": "url",
    "modle": "model",
    "tool": "tools",
    "instruction": "instructions",
    "idle_timout": "idle_timeout",
    "apiKey": "api_key",
    "max_turns": "max_steps",
    "output_type": "output",
}
FIELDS = """top_k min_p stop seed n user text system prompt models mode route provider transforms
ttl tfs_z session_id max_tokens max_tool_calls output_config tool_choice store_tokens keep_alive
chat_template_kwargs never_heard_of"""


@pytest.mark.parametrize("slip", SLIPS)
@pytest.mark.trio
async def test_a_misspelt_option_is_refused_with_the_near_name(slip):
    advice = f"{slip}= is not an option: use {SLIPS[slip]}="
    with pytest.raises(UsageError, match=advice):
        async with session_with(SimulatedProvider(), **{slip: "x"}):
            pass
    async with session_with(SimulatedProvider()) as session:
        with pytest.raises(UsageError, match=advice):
            await session.configure(**{slip: "x"})


def test_the_blocking_api_refuses_it_too():
    options = {"model": "m", "url": "ws://127.0.0.1:1/responses", "stor": "x"}
    with pytest.raises(UsageError, match="use store="), blocking.open_session(**options):
        pass


def test_every_argument_of_open_session_is_known():
    for name in inspect.signature(open_session).parameters.keys() - {"options"}:
        with pytest.raises(UsageError, match=f"use {name}="):
            check_field_keywords([name + name[-1]])


@pytest.mark.trio
async def test_providers_fields_pass_and_any_name_can_be_forced():
    provider, fields = SimulatedProvider(), dict.fromkeys(FIELDS.split(), 1)
    async with session_with(provider, fields={"stor": 2}) as session:
        await session.configure(**fields)
        assert session.state.settings.fields == {**fields, "stor": 2}


@pytest.mark.parametrize(("slip", "advice"), [("header", "headers="), ("max_turns", "one of")])
@pytest.mark.trio
async def test_a_connection_takes_only_its_options(slip, advice):
    with pytest.raises(UsageError, match=f"use {advice}"):
        async with open_connection(transport=SimulatedProvider().transport(), **{slip: 1}):
            pass
