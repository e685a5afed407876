"""Settings, earlier history, compaction, warm-up and structured output."""

import pydantic
import pytest
import trio

from support.sessions import DIALECTS, log_of, outputs, session_with
from turnfold import OutputInvalid, RetryPolicy, UsageError, open_session, tool
from turnfold.engine import events, fold
from turnfold.stores import JsonlStore, MemoryStore
from turnfold.testing import Answer, Compact, Drop, Say, SimulatedProvider, Stall

pytestmark = pytest.mark.trio
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


async def step(n: int):
    return f"did {n}"


async def test_settings_change_between_turns_and_start_a_new_chain():
    provider = SimulatedProvider([Say("One."), Say("Two.")])
    async with session_with(provider, instructions="Be brief.", temperature=0) as session:
        await session.send("Go")
        await session.configure(model="other", tools=[step], temperature=None, top_p=1)
        await session.send("More")
    first, second = (request.body for request in provider.requests)
    assert (first["model"], first["temperature"], "tools" in first) == ("m", 0, False)
    assert (second["model"], second["top_p"], second["instructions"]) == ("other", 1, "Be brief.")
    assert not {"temperature", "previous_response_id"} & second.keys()
    assert list(provider.requests[1].tools) == ["step"]


async def test_a_stored_session_keeps_what_is_left_out():
    store = MemoryStore()
    with SimulatedProvider() as provider:
        options = {"model": "m", "instructions": "Be brief.", "fields": {"store": True}}
        async with open_session("s", store=store, url=provider.url_for("chat"), **options):
            pass
        async with open_session("s", store=store) as session:
            await session.send("One")
        async with open_session("s", store=store, model="other") as session:
            await session.send("Two")
    for request, model in zip(provider.requests, ("m", "other"), strict=True):
        body = request.body
        assert (body["model"], body["store"], body["messages"][0]["role"]) == (
            model,
            True,
            "system",
        )


async def test_a_transport_of_ones_own_keeps_the_stored_url():
    store, url = MemoryStore(), "ws://127.0.0.1:1/v1/responses"
    async with open_session("s", store=store, model="m", url=url):
        pass
    async with session_with(SimulatedProvider(), store=store) as session:
        assert session.state.settings.url == url


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"previous_response_id": "r"}, "chains its requests by itself"),
        ({"base_url": "http://localhost"}, "use url="),
        ({"extra_headers": {"Authorization": "secret"}}, "use headers="),
        ({"metadata": object()}, "cannot be sent as JSON"),
        ({"idle_timeout": -1}, "idle_timeout must be"),
        ({"retry": 3}, "must be a RetryPolicy"),
        ({"output": 3}, "output must be"),
        ({"listeners": print}, "listeners must be a list"),
    ],
)
async def test_options_that_cannot_work_are_refused_and_nothing_is_stored(options, cause):
    store = MemoryStore()
    with pytest.raises(UsageError, match=cause):
        async with session_with(SimulatedProvider(), store=store, **options):
            pass
    assert store.sessions() == []


async def test_hosted_tools_pass_through_and_their_credentials_stay_out_of_the_log():
    mcp = {"type": "mcp", "authorization": "token-one", "headers": {"X-Key": "token-two"}}
    servers = [{"authorization_token": "token-three"}]
    provider, store = SimulatedProvider([Say("Done.")]), MemoryStore()
    tools = [{"type": "web_search"}, mcp]
    async with session_with(provider, store=store, tools=tools, mcp_servers=servers) as session:
        await session.send("<withheld: tools.1.authorization>")
    [request] = provider.requests
    assert (request.body["tools"], request.body["mcp_servers"]) == (tools, servers)
    assert request.user_texts == ["<withheld: tools.1.authorization>"]
    assert "token-" not in "".join(store.read("s")) + repr(session.state)


def chat_calls(*ids):
    function = {"name": "step", "arguments": '{"n": 1}'}
    calls = [{"id": id, "type": "function", "function": function} for id in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


async def test_earlier_history_is_repaired_and_taken_only_once():
    history = [
        {"role": "user", "content": "Go"},
        chat_calls("a"),
        {"role": "user", "content": "Hm?"},
    ]
    provider, store = SimulatedProvider(), MemoryStore()
    for text in ("One", "Two"):
        async with session_with(provider, "chat", history=history, store=store) as session:
            await session.send(text)
    assert provider.requests[-1].user_texts == ["Go", "Hm?", "One", "Two"]
    assert "unknown" in outputs(provider)[0]


@pytest.mark.parametrize(("run", "expected"), [(False, "unknown"), (True, "did 1")])
async def test_open_calls_in_earlier_history_run_only_when_asked(run, expected):
    uses = [{"type": "tool_use", "id": id, "name": "step", "input": {"n": 1}} for id in "ab"]
    history = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": uses},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "b", "content": "B"}]},
    ]
    provider = SimulatedProvider([Say("Done.")])
    async with session_with(
        provider, "anthropic", history=history, tools=[tool(step, idempotent=True)]
    ) as session:
        await session.resume(run_open_calls=run)
    first, second = outputs(provider)
    assert expected in first
    assert (second, len(provider.requests[0].history)) == ("B", 3)


@every_dialect
async def test_the_hosts_summary_shrinks_the_history_and_not_the_log(dialect):
    provider, store = SimulatedProvider(), MemoryStore()
    async with session_with(provider, dialect, store=store) as session:
        await session.send("A long story")
        await session.compact("It was long.")
        await session.send("Go on")
    summary, latest = provider.requests[-1].user_texts
    assert (summary.endswith("It was long."), latest) == (True, "Go on")
    assert "A long story" in "".join(store.read("s"))


async def test_the_servers_compaction_keeps_the_chain_and_shrinks_a_full_resend():
    provider = SimulatedProvider([Answer(Compact(), Say("One.")), Drop(), Say("Two.")])
    async with session_with(provider, retry=RetryPolicy(delays=[0])) as session:
        await session.send("A long story")
        await session.send("Go on")
    _, chained, full = provider.requests
    assert chained.parent
    assert [item.get("type") for item in full.body["input"]] == ["compaction", "message", None]


async def test_a_turn_chains_from_its_warm_up():
    provider = SimulatedProvider([Say("Hi.")])
    async with session_with(
        provider, history=[{"role": "system", "content": "Be kind."}]
    ) as session:
        assert await session.warm_up()
        assert await session.warm_up()
        assert (await session.send("Go")).text == "Hi."
    warm_up, request = provider.requests
    assert (warm_up.warm_up, len(warm_up.new_items)) == (True, 1)
    assert (request.parent is not None, len(request.new_items)) == (True, 1)


async def test_a_stalled_warm_up_has_a_deadline_and_can_be_cancelled(autojump_clock):
    provider = SimulatedProvider([Say("Hi.")], faults=[Stall(), Stall()])
    async with session_with(provider) as session:
        assert not await session.warm_up()
        assert trio.current_time() == 8
        with trio.move_on_after(1):
            await session.warm_up()
        assert (await session.send("Go")).text == "Hi."
        assert trio.current_time() == 9


async def test_there_is_nothing_to_warm_over_http():
    provider = SimulatedProvider()
    async with session_with(provider, "chat") as session:
        assert not await session.warm_up()
    assert not provider.requests


class Verdict(pydantic.BaseModel):
    guilty: bool
    note: str | None = None


@pytest.mark.parametrize(
    ("dialect", "path"),
    [
        ("responses", ["text", "format"]),
        ("chat", ["response_format", "json_schema"]),
        ("anthropic", ["output_config", "format"]),
    ],
)
async def test_structured_output_is_asked_for_and_parsed(dialect, path):
    provider = SimulatedProvider([Say('{"guilty": true, "note": null}'), Say("Perhaps.")])
    async with session_with(provider, dialect, output=Verdict, output_retries=0) as session:
        assert (await session.send("Judge")).output == Verdict(guilty=True)
        with pytest.raises(OutputInvalid) as caught:
            await session.send("Again")
    assert caught.value.reply.text == "Perhaps."
    schema = provider.requests[0].body[path[0]][path[1]]["schema"]
    assert (schema["required"], schema["additionalProperties"]) == (["guilty", "note"], False)


async def test_a_snapshot_changes_nothing_but_how_much_is_read(tmp_path):
    provider = SimulatedProvider([Say("word " * 2000, deltas=2000)])
    async with session_with(provider, store=tmp_path) as session:
        await session.send("Go")
    [snapshot] = tmp_path.glob("*.snapshot")

    for spoil in (lambda: None, lambda: snapshot.write_text("junk"), snapshot.unlink):
        spoil()
        async with session_with(provider, store=tmp_path) as session:
            pass
        log = log_of(JsonlStore(tmp_path))
        assert fold(log) == session.state
        assert isinstance(log[-1], events.Stopped)


@pytest.mark.parametrize("name", ["api_key", "url", "proxy", "headers", "store", "history"])
async def test_what_is_fixed_at_opening_never_becomes_a_request_field(name):
    async with session_with(SimulatedProvider()) as session:
        with pytest.raises(UsageError, match=f"{name}= cannot change now"):
            await session.configure(**{name: "secret"})
        assert session.state.settings.fields == {}


async def test_seed_is_the_models_and_store_is_ours():
    provider = SimulatedProvider()
    async with session_with(provider, "chat", seed=7) as session:
        await session.send("Go")
    assert provider.requests[0].body["seed"] == 7
    with pytest.raises(UsageError, match="fields="):
        async with session_with(provider, store=False):
            pass
