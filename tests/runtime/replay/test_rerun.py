import socket
from pathlib import Path

import pytest
import trio
from attrs import evolve
from pydantic import BaseModel, field_validator

from support.scenes import (
    DIALECTS,
    GATED,
    SCENES,
    STEADY,
    approve,
    converse,
    record,
    restarted,
    step,
)
from support.windows import Worker
from turnfold import Budget, RetryPolicy, Target, UsageError, replay, tool
from turnfold.engine import events
from turnfold.engine.dialects import dialect_named
from turnfold.engine.inspection.pruning import pruned
from turnfold.properties.simulation.host import DEFAULT_TOOLS
from turnfold.replay import ReplayMismatch, rerun
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Drop, Error, Say, SimulatedProvider

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
FORMAT_1 = Path(__file__).parents[2] / "engine/log/samples/format-1/jsonl"
# It changes no step, but makes today's settings differ, so that each step is decided again.
HARMLESS = {"max_steps": 499}


def texts(replies):
    return [reply.text for reply in replies]


def stand_in(**options):
    async def step(n: int) -> str:
        """Do a step."""
        pytest.fail("the tool ran")

    return tool(step, **options)


def test_a_recorded_refund_is_not_made_again(monkeypatch):
    effects = []

    def is_large(cents):
        effects.append("asked")
        return True

    @tool(needs_approval=is_large)
    async def refund(cents: int) -> str:
        effects.append("refunded")
        return f"receipt {len(effects)}"

    async def hook(session):
        effects.append("hook")

    options = {"model": "m", "tools": [refund], "before_step": hook}
    provider = SimulatedProvider([Call("refund", {"cents": 5}), Say("Refunded.")])
    reply, log = converse(provider.transport(), approve, **options)
    effects.clear()
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: effects.append("dial"), raising=False)
    paused, last = rerun(log, url="wss://api.openai.com/v1/responses", **options)
    assert (paused.status, last, effects) == ("paused", reply, [])


@every_dialect
@pytest.mark.parametrize("scene", SCENES)
def test_a_session_passes_as_it_stands_and_pruned(scene, dialect):
    log = record(**SCENES[scene], dialect=dialect)
    options = {"tools": [stand_in(needs_approval=scene == "approval")], "retry": STEADY}
    options |= {"max_steps": 1} if scene == "step limit" else HARMLESS
    assert rerun(log, model="m", **options) == rerun(pruned(log), **options) == rerun(log)


CHANGES = {
    "instructions": ({"instructions": "Be rude."}, r"(?s)\n-.*Be kind.*\n\+.*Be rude"),
    "no instructions": ({"instructions": None}, r"\n-.*Be kind"),
    "model": ({"model": "other"}, r'\+  "model": "other"'),
    "description": ({"tools": [stand_in(description="Leap.")]}, r"\+.*Leap"),
    "schema": ({"tools": [stand_in(parameters={"type": "object"})]}, r'\n-.*"integer"'),
    "no tools": ({"tools": []}, r"\n-.*Do a step"),
    "field": ({"temperature": 0.5}, r'\+  "temperature": 0.5'),
    "output": ({"output": list[bool]}, r"\+.*boolean"),
    "approval": ({"tools": [stand_in(needs_approval=True)]}, r'\+  "step": "approval"'),
    "max_output": ({"tools": [stand_in(max_output=2)]}, "next step"),
    "max_steps": ({"max_steps": 1}, r'\+.*"steps"'),
    "budget": ({"budget": Budget(tokens=1)}, r'\+.*"budget"'),
    "retries": ({"retry": RetryPolicy(max_retries=0)}, r"\+.*give_up"),
}


@every_dialect
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_a_mismatch_with_a_diff(change, dialect):
    log = record(faults=[Drop()], dialect=dialect, instructions="Be kind.")
    options, diff = CHANGES[change]
    for stored in (log, pruned(log)):
        with pytest.raises(ReplayMismatch, match=diff):
            rerun(stored, **options)


def test_another_api_is_a_mismatch():
    with pytest.raises(ReplayMismatch, match=r'\+  "dialect": "anthropic"'):
        rerun(record(), url="https://api.anthropic.com/v1/messages")


def test_an_approval_that_is_no_longer_asked_for_is_a_mismatch():
    with pytest.raises(ReplayMismatch, match='-  "step": "approval"'):
        rerun(record(act=approve, **GATED), tools=[step])


def test_a_crash_inside_a_tool():
    log = restarted(events.ToolStarted)
    assert texts(rerun(log, tools=[stand_in()], **HARMLESS)) == ["All is done."]
    with pytest.raises(ReplayMismatch, match=r"\+.*ToolStarted"):
        rerun(log, tools=[stand_in(idempotent=True)])


def test_timing_is_the_recordings():
    options = {"retry": RetryPolicy(delays=[9]), "idle_timeout": 0.001, "rotate_after": 0.001}
    tools = [stand_in(timeout=0.001, concurrent=True)]
    assert texts(rerun(record(**SCENES["parallel"], faults=[Drop()]), tools, **options)) == [
        "Both."
    ]


def test_our_own_defaults_may_change(monkeypatch):
    log = record(model="gpt-5.4")
    dialect = type(dialect_named("responses"))
    fields = dialect.fields
    monkeypatch.setattr(dialect, "fields", lambda *given: fields(*given) | {"novel": 1})
    assert replay.verify(log) is not None
    assert texts(rerun(log, [step], model="gpt-5.4", **HARMLESS)) == ["All is done."]


def test_normalize_removes_what_may_differ():
    def undated(request):
        return request | {"instructions": request["instructions"].split(".")[0]}

    log = record(instructions="Be kind. It is Monday.")
    assert rerun(log, instructions="Be kind. It is Friday.", normalize=undated)
    with pytest.raises(ReplayMismatch):
        rerun(log, instructions="Be rude. It is Friday.", normalize=undated)


def test_credentials_in_fields_are_not_needed_or_shown():
    def server(token):
        return {"type": "mcp", "server_label": "shop", "authorization": token}

    log = record(tools=[step, server("first-secret")])
    assert rerun(log, **HARMLESS) == rerun(log, [step, server("second-secret")])
    with pytest.raises(ReplayMismatch) as raised:
        rerun(log, [server("second-secret")])
    assert "second-secret" not in str(raised.value)


def test_a_reconfiguration_is_repeated_on_todays_settings():
    async def act(session):
        await session.configure(model="later", top_p=1)
        return await session.send("Go")

    log = record(act=act, instructions="Be kind.")
    assert rerun(log, [step], model="m", instructions="Be kind.", **HARMLESS)
    with pytest.raises(ReplayMismatch, match="Be rude"):
        rerun(log, instructions="Be rude.")


def test_the_options_stand_for_the_first_writer_that_ran_a_turn():
    store = MemoryStore()
    record(act=lambda session: trio.sleep(0), store=store, tools=[])
    log = record(store=store)
    assert rerun(log, [step], **HARMLESS)
    with pytest.raises(ReplayMismatch, match="Leap"):
        rerun(log, [stand_in(description="Leap.")])


@every_dialect
def test_automatic_compaction(dialect):
    worker = Worker(40, lambda n: "line\n" * 100)
    log = record(worker, dialect=dialect, tools=[worker.read], context_window=4000)
    assert worker.summaries
    for stored in (log, pruned(log)):
        assert texts(rerun(stored, [worker.read], model="m", **HARMLESS)) == ["All read."]
    with pytest.raises(ReplayMismatch):
        rerun(log, auto_compact=False)


def test_failover_and_the_return_after_the_cool_down():
    async def act(session):
        first = await session.send("Go")
        await trio.sleep(61)
        return [first, await session.send("And now?")]

    own = SimulatedProvider(faults=[Error("server_is_overloaded")] * 2).transport()
    spare = Target(model="spare", transport=SimulatedProvider().transport("anthropic"))
    replies, log = converse(own, act, fallbacks=[spare])
    assert events.WentBack in map(type, log)
    url = "https://api.anthropic.com/v1/messages"
    assert rerun(log, fallbacks=[Target(model="spare", url=url)], **HARMLESS) == replies
    with pytest.raises(ReplayMismatch, match="cheaper"):
        rerun(log, fallbacks=[Target(model="cheaper", url=url)])
    with pytest.raises(ReplayMismatch, match="fail_over"):
        rerun(log, fallbacks=[])


def test_replies_are_read_by_todays_output_type():
    least = 0

    class Count(BaseModel):
        n: int

        @field_validator("n")
        @classmethod
        def large_enough(cls, n):
            assert n >= least
            return n

    log = record([Say("Three."), Say('{"n": 3}')], output=Count)
    assert [reply.output for reply in rerun(log, output=Count)] == [Count(n=3)]
    least = 4
    with pytest.raises(ReplayMismatch, match="verdict"):
        rerun(log, output=Count)


@every_dialect
def test_a_log_of_format_1(dialect):
    log = list(replay.read_log(FORMAT_1, dialect))
    today = {each.name: each for each in DEFAULT_TOOLS}
    tools = [today[spec.name] for spec in log[1].settings.tools]
    replies = rerun(log, tools, model="simulated", **HARMLESS)
    endings = [event.status for event in log if isinstance(event, events.TurnEnded)]
    assert [reply.status for reply in replies] == [each for each in endings if each != "failed"]
    with pytest.raises(ReplayMismatch, match="Leap"):
        rerun(log, [evolve(tools[0], description="Leap."), *tools[1:]])


@pytest.mark.parametrize("log", [[], "sessions.db"])
def test_what_is_no_log_is_refused(log):
    with pytest.raises(UsageError, match="read_log"):
        rerun(log)
