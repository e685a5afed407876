"""A program that runs again gets what it had finished, and then goes on."""

import json
import threading
from contextlib import suppress
from contextvars import copy_context

import anyio
import httpx2
import pytest

from support.embedding import Crash, Till, agent, ask, charging, in_threads
from support.postgres import fresh_schema
from turnfold import (
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    StoreError,
    UsageError,
    embed,
    open_session,
)
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.replay import ReplayMismatch
from turnfold.stores import MemoryStore
from turnfold.stores.writer import CheckedWriter
from turnfold.testing import Call, Error, Rule, Say, SimulatedProvider


def test_a_crash_in_a_tool_tells_the_model_that_its_outcome_is_unknown(client, store):
    till = Till(crash_at=2)
    with SimulatedProvider(charging(3)) as provider:
        with pytest.raises(Crash), embed.run("r", store=store):
            agent(provider, client, till.charge)
        for _ in range(2):
            with embed.run("r", store=store):
                said = agent(provider, client, till.charge)
            assert said == f"{UNKNOWN_OUTCOME} receipt-1 receipt-3"
    assert (till.charged, len(provider.requests)) == ([1, 2, 3], 4)


def test_an_idempotent_tool_runs_again_after_a_crash(client, store):
    till = Till(crash_at=1, idempotent=True)
    with SimulatedProvider(charging(1)) as provider:
        for _ in range(3):
            with suppress(Crash), embed.run("r", store=store):
                said = agent(provider, client, till.charge)
    assert (till.charged, said) == ([1, 1], "receipt-2")


def test_a_log_cut_anywhere_goes_on_with_no_repeat(client, store):
    with SimulatedProvider(charging(2, parallel=2)) as provider:
        with embed.run("r", store=store):
            agent(provider, client, Till().charge)
        records = list(store.read("r"))
        for length in range(1, len(records)):
            cut, till, before = MemoryStore(), Till(), len(provider.requests)
            writer = cut.open("r")
            writer.append(1, records[:length], sync=False)
            writer.close()
            with embed.run("r", store=cut):
                agent(provider, client, till.charge)
            kinds = [json.loads(record)["type"] for record in records[:length]]
            assert len(till.charged) == 4 - kinds.count("ToolStarted")
            assert len(provider.requests) - before == 3 - kinds.count("ResponseAccepted")


def test_a_changed_request_is_an_error_with_a_diff_unless_normalized(client, store):
    def without_day(body):
        return json.loads(json.dumps(body).replace("Tuesday", "Monday"))

    with SimulatedProvider() as provider:
        with embed.run("r", store=store):
            ask(provider, client, "It is Monday")
        with pytest.raises(ReplayMismatch, match=r"-.*Monday.*\n\+.*Tuesday"):  # noqa: SIM117
            with embed.run("r", store=store, patience=0), suppress(ReplayMismatch):
                ask(provider, client, "It is Tuesday")
        with embed.run("r", store=store, normalize=without_day):
            assert ask(provider, client, "It is Tuesday")["content"] == "You said: It is Monday"
    assert len(provider.requests) == 1


def test_an_unguarded_tool_is_named_and_not_run_again(client, store, caplog):
    ran = []

    def transfer_to_savings():
        ran.append(1)

    with SimulatedProvider() as provider:
        with embed.run("r", store=store):
            agent(provider, client, transfer_to_savings)
        assert "cannot be run again" in caplog.text
        with pytest.raises(UsageError, match="'transfer_to_savings'"), embed.run("r", store=store):
            agent(provider, client, transfer_to_savings)
        assert len(ran) == 1
        with embed.run("r", store=store, repeatable=["transfer_to_savings"]):
            agent(provider, client, transfer_to_savings)
    assert (len(ran), len(provider.requests)) == (2, 2)


def test_a_request_that_ended_the_program_is_made_again(client, store):
    with SimulatedProvider(charging(1), faults=[None, Error("insufficient_quota")]) as provider:
        with pytest.raises(httpx2.HTTPStatusError), embed.run("r", store=store):
            agent(provider, client, (till := Till()).charge)
        with embed.run("r", store=store):
            assert "receipt-1" in agent(provider, client, till.charge)
    assert len(provider.requests) == 3


@pytest.mark.parametrize("offline", [False, True])
def test_an_error_that_the_program_went_on_from_comes_again(client, store, offline):
    def program():
        with pytest.raises(httpx2.HTTPStatusError) as raised:
            ask(provider, client, "Long")
        return raised.value.response.json(), ask(provider, client, "Short")

    with SimulatedProvider(faults=[Error("context_length_exceeded")]) as provider:
        with embed.run("r", store=store):
            first = program()
        with embed.run("r", store=store, offline=offline, patience=0):
            assert program() == first
    assert len(provider.requests) == 2


def test_one_client_serves_many_runs_at_once(client, tmp_path):
    till = Till()

    def work(number):
        with embed.run(f"r{number}", store=tmp_path / "runs.db"):
            return number, agent(provider, client, till.charge)

    with SimulatedProvider(charging(3)) as provider:
        assert dict(in_threads(work, range(8))) == dict(in_threads(work, range(8)))
    assert (len(till.charged), len(provider.requests)) == (24, 32)


def by_prompt(request):
    cents = 100 * int(request.user_texts[0]) + len(request.results)
    return Call("charge", {"cents": cents}) if len(request.results) < 3 else Say("Done")


def test_concurrent_agents_get_side_sessions_and_go_on_after_a_crash(client, store):
    till = Till(crash_at=5)

    def branch(number):
        return agent(provider, client, till.charge, prompt=str(number))

    with SimulatedProvider(by_prompt, pace=0.005) as provider:
        for _ in range(3):
            with suppress(Crash), embed.run("r", store=store):
                said = in_threads(branch, range(4))
    assert said == ["Done"] * 4
    assert sorted(till.charged) == [100 * n + step for n in range(4) for step in range(3)]
    assert len(provider.requests) == 16
    assert store.sessions()[:2] == ["r", "r.side-1"]


def test_a_branch_that_is_ahead_waits_for_the_log_to_be_used_up(client, store):
    with SimulatedProvider() as provider:
        with embed.run("r", store=store):
            ask(provider, client, "Old")

        def branch(prompt):
            if prompt == "Old":
                assert not went_live.wait(0.2)
            ask(provider, client, prompt)
            went_live.set()

        went_live = threading.Event()
        with embed.run("r", store=store, patience=60):
            in_threads(branch, ["New", "Old"])
    assert [request.user_texts for request in provider.requests] == [["Old"], ["New"]]


@pytest.mark.parametrize("idempotent", [False, True])
def test_a_sub_agent_inside_a_guarded_tool(client, store, idempotent):
    till = Till(crash_at=5)

    @embed.once(idempotent=idempotent)
    def delegate(task):
        return agent(provider, client, till.charge, prompt=task)

    def script(request):
        if "charge" in request.tools:
            return by_prompt(request)
        done = len(request.results)
        return Call("delegate", {"task": str(done)}) if done < 2 else Say(request.results[1].output)

    with SimulatedProvider(script) as provider:
        for _ in range(3):
            with suppress(Crash), embed.run("r", store=store):
                said = agent(provider, client, delegate)
    assert said == ("Done" if idempotent else UNKNOWN_OUTCOME)
    assert till.charged == [0, 1, 2, 100, 101, *[102] * idempotent]
    assert store.sessions() == ["r", "r.side-1"]


def test_equal_calls_may_swap_their_results_and_their_order(client, store):
    till = Till()
    with SimulatedProvider(charging(2, parallel=3)) as provider:
        for each in (map, lambda answer, calls: map(answer, reversed(calls)), in_threads):
            with embed.run("r", store=store, patience=0):
                agent(provider, client, till.charge, each=each)
    assert (len(till.charged), len(provider.requests)) == (6, 3)


def test_agents_that_make_equal_calls_each_get_their_own_result(client, store):
    till, both_asked = Till(), threading.Barrier(2)

    def branch(prompt):
        [call] = ask(provider, client, prompt)["tool_calls"]
        both_asked.wait()
        if prompt == late:
            assert charged.wait(30)
        receipt = till.charge(1)
        charged.set()
        return call["id"], receipt

    receipts = []
    with SimulatedProvider(charging(1)) as provider:
        for late in "ab":  # noqa: B007
            charged = threading.Event()
            with embed.run("r", store=store):
                receipts.append(dict(in_threads(branch, "ab")))
    assert (receipts[0], till.charged) == (receipts[1], [1, 1])


def test_a_tool_that_the_host_timed_out_does_not_stop_a_second_run(client, store):
    ran = []

    @embed.once
    async def hang(scope):
        ran.append(1)
        scope.cancel()
        await anyio.sleep_forever()

    async def impatiently():
        with anyio.CancelScope() as scope:
            return await hang(scope)
        return "Timed out"

    def tool():
        return anyio.run(impatiently)

    tool.__name__ = "hang"
    with SimulatedProvider() as provider:
        for _ in range(2):
            with embed.run("r", store=store, patience=0):
                assert "Timed out" in agent(provider, client, tool)
    assert (len(ran), len(provider.requests)) == (1, 2)


def test_a_store_that_fails_stops_the_run_before_the_effect(client, store, monkeypatch):
    till, append = Till(), CheckedWriter.append

    def failing(writer, first, records, *, sync):
        if any("ToolStarted" in record for record in records):
            raise StoreError("the disk is full")
        append(writer, first, records, sync=sync)

    monkeypatch.setattr(CheckedWriter, "append", failing)
    with SimulatedProvider(charging(1)) as provider:  # noqa: SIM117
        with pytest.raises(StoreError, match="full"), embed.run("r", store=store):
            with suppress(StoreError):
                agent(provider, client, till.charge)
    assert till.charged == []


def test_a_side_session_of_a_deleted_run_is_not_taken_for_the_new_ones(client, store):
    till = Till()
    with SimulatedProvider(charging(1)) as provider:

        def program():
            with embed.run("r", store=store):
                ask(provider, client, "One"), ask(provider, client, "Two"), till.charge(1)

        program()
        store.delete("r")
        with pytest.raises(UsageError, match=r"'r\.side-1' is left from another run"):
            program()


@pytest.mark.parametrize("window", [None, 6])
def test_the_log_grows_with_what_is_new(client, store, window):
    tools = [{"type": "function", "function": {"name": "f", "description": "TOOLS " * 50}}]
    history = []
    with SimulatedProvider(lambda _: Say("Yes")) as provider, embed.run("r", store=store):
        for turn in range(20):
            history.append(f"PROMPT{turn}." * 200)
            system, recent = {"role": "system", "content": "RULES " * 50}, history[-(window or 0) :]
            history.append(ask(provider, client, system, *recent, tools=tools, seed=turn))
    log = "".join(record for name in store.sessions() for record in store.read(name))
    assert (log.count("TOOLS"), log.count("RULES"), log.count("PROMPT")) == (50, 50, 20 * 200)


def test_offline_dials_nothing_runs_nothing_and_writes_nothing(client, store):
    till = Till()
    with SimulatedProvider(charging(1)) as provider, embed.run("r", store=store):
        said = agent(provider, client, till.charge)
    records = list(store.read("r"))
    with embed.run("r", store=store, offline=True):
        assert agent(provider, client, till.charge) == said
    programs = {
        "never made": lambda: None,
        "differs": lambda: ask(provider, client, "Other"),
        "no answer to GET": lambda: client.get(provider.base_url),
    }
    for problem, program in programs.items():
        with pytest.raises(ReplayMismatch, match=problem):  # noqa: SIM117
            with embed.run("r", store=store, offline=True):
                program()
    assert (till.charged, list(store.read("r"))) == ([1], records)
    with pytest.raises(SessionNotFound), embed.run("other", store=store, offline=True):
        pass


def test_a_run_has_one_owner_and_ends_with_its_block(client, store):
    with SimulatedProvider() as provider:
        with embed.run("r", store=store):
            inside = copy_context()
            with pytest.raises(SessionBusy), embed.run("r", store=store):
                pass
        with pytest.raises(SessionClosed):
            inside.run(ask, provider, client, "Late")


def test_a_run_and_an_ordinary_session_cannot_share_an_id(client, store):
    async def chat(session_id):
        async with open_session(session_id, model="m", url=provider.url, store=store) as session:
            await session.send("Hi")

    with SimulatedProvider() as provider:
        anyio.run(chat, "ours")
        with pytest.raises(UsageError, match="another id"), embed.run("ours", store=store):
            pass
        with embed.run("theirs", store=store):
            ask(provider, client, "Hi")
        with pytest.raises(UsageError, match=r"embed\.run"):
            anyio.run(chat, "theirs")


def test_the_commands_work_on_a_run(client, turnfold):
    till, refusal = Till(), Rule(Error("server_error"), times=1)
    with SimulatedProvider(charging(2), rules=[refusal]) as provider:
        with embed.run("r", store="runs"):
            agent(provider, client, till.charge, prompt="Charge twice")
        assert "idle" in turnfold("ls", "runs").output
        shown = turnfold("show", "runs", "r").output
        assert all(part in shown for part in ("Charge twice", "server_error", "receipt-2"))
        assert "receipt-2" in turnfold("show", "runs", "r", "--html").output
        assert "receipt-2" in turnfold("export", "runs", "r").output
        turnfold("verify", "runs", "r")
        turnfold("prune", "runs", "r")
        turnfold("verify", "runs", "r")
        assert turnfold("show", "runs", "r").output == shown
        with pytest.raises(UsageError, match="pruned"), embed.run("r", store="runs"):
            agent(provider, client, till.charge, prompt="Charge twice")
    assert till.charged == [1, 2]


@pytest.mark.parametrize(
    "options", [{"run_id": "a.side-1"}, {"repeatable": "f"}, {"patience": -1}, {"store": True}]
)
def test_bad_options_are_refused(options, store):
    with pytest.raises(UsageError):
        embed.run(**{"run_id": "r", "store": store, **options})


def test_a_run_on_postgresql(client):
    till = Till(crash_at=2)
    with fresh_schema() as postgres_url, SimulatedProvider(charging(3)) as provider:
        for _ in range(2):
            with suppress(Crash), embed.run("r", store=postgres_url):
                agent(provider, client, till.charge)
    assert (till.charged, len(provider.requests)) == ([1, 2, 3], 4)
