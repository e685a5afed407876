"""Spans, as the OpenTelemetry SDK exports them."""

import json

import anyio
import pytest
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from turnfold import ProviderError, RetryPolicy, StoreError, TextDelta, open_session, tool
from turnfold.engine import decode, events
from turnfold.otel import SpanListener
from turnfold.stores import MemoryStore
from turnfold.testing import (
    Answer,
    Call,
    Drop,
    Error,
    Refuse,
    Say,
    SimulatedProvider,
    Stall,
    Tokens,
)

pytestmark = pytest.mark.anyio


class Spans(SpanProcessor):
    """Every span from its start, so that one left open shows."""

    def __init__(self):
        self.all = []
        self.provider = TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(self)
        self.listener = SpanListener(self.provider)
        self.inside = self.provider.get_tracer("host").start_as_current_span

    def on_start(self, span, parent_context=None):
        self.all.append(span)

    def session(self, script, name=None, *, handshakes=(), **options):
        transport = SimulatedProvider(script, handshakes=handshakes).transport()
        options |= {"listeners": [self.listener], "retry": RetryPolicy(delays=(0,))}
        return open_session(name, model="m", transport=transport, **options)

    def named(self, name):
        return [span for span in self.all if span.name == name]

    def outcomes(self):
        return [(span.name, span.attributes.get("error.type")) for span in self.all]

    def open(self):
        return [span.name for span in self.all if span.end_time is None]


@pytest.fixture
def spans(caplog):
    spans = Spans()
    yield spans
    assert not caplog.get_records("call")  # the listener never raised, and the SDK never objected


async def echo(text: str) -> str:
    return text


async def test_a_turn_holds_its_attempts_and_calls_at_the_events_own_times(spans):
    store = MemoryStore()
    script = [Call("echo", {"text": "x"}, id="call_1"), Drop("text"), Say("Done.")]
    async with spans.session(script, "s", tools=[echo], store=store, temperature=0.5) as session:
        with spans.inside("host"):
            reply = await session.send("Go")
    assert spans.outcomes() == [
        ("host", None),
        ("invoke_agent", None),
        ("chat m", None),
        ("execute_tool echo", None),
        ("chat m", "connection"),
        ("chat m", None),
    ]
    host, turn, first, call, dropped, last = spans.all
    assert turn.parent == host.context
    assert all(span.parent == turn.context for span in (first, call, dropped, last))
    assert (first.kind, dropped.status.status_code) == (SpanKind.CLIENT, StatusCode.ERROR)
    assert first.attributes["gen_ai.request.temperature"] == 0.5
    assert first.attributes["gen_ai.response.finish_reasons"] == ("tool_call",)
    assert call.attributes["gen_ai.tool.call.id"] == "call_1"
    assert last.attributes["turnfold.retries"] == 1
    tokens = [span.attributes["gen_ai.usage.input_tokens"] for span in (turn, first, last)]
    assert tokens == [reply.usage.input_tokens, 10, 30]
    at = {type(event): round(event.at * 1e9) for event in map(decode, store.read("s"))}
    assert (turn.start_time, turn.end_time) == (at[events.InputAdded], at[events.TurnEnded])
    assert (call.start_time, call.end_time) == (at[events.ToolStarted], at[events.ToolFinished])
    assert not spans.open()


async def talk_in_private(spans):
    calls = Answer(Call("echo", {"text": "PRIVATE"}), Call("PRIVATE"))
    script = [calls, Error("server_error", message="PRIVATE"), Say("PRIVATE answer")]
    async with spans.session(script, tools=[echo], instructions="PRIVATE rules") as session:
        await session.send("PRIVATE \udce9")


async def test_spans_hold_no_content_by_default(spans):
    await talk_in_private(spans)
    assert len(spans.all) == 6
    assert not [span.name for span in spans.all if "PRIVATE" in span.to_json()]


async def test_content_is_captured_on_request_under_the_conventions_names(spans):
    spans.listener = SpanListener(spans.provider, capture_content=True)
    await talk_in_private(spans)
    turn, call = spans.all[0].attributes, spans.named("execute_tool echo")[0].attributes
    assert json.loads(turn["gen_ai.input.messages"]) == [
        {"role": "user", "parts": [{"type": "text", "content": "PRIVATE \udce9"}]}
    ]
    assert json.loads(turn["gen_ai.output.messages"])[0]["parts"][0]["content"] == "PRIVATE answer"
    assert json.loads(call["gen_ai.tool.call.arguments"]) == {"text": "PRIVATE"}
    assert call["gen_ai.tool.call.result"] == "PRIVATE"
    assert "\udce9" not in turn["gen_ai.input.messages"]  # no exporter could encode it


async def test_attributes_follow_the_conventions(spans):
    spans.listener = SpanListener(spans.provider, capture_content=True)
    await talk_in_private(spans)
    used = {name for span in spans.all for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {name for name in vars(gen_ai_attributes).values() if isinstance(name, str)}


async def test_failures_are_named(spans):
    @tool(timeout=0.01)
    async def slow() -> None:
        await anyio.sleep_forever()

    script = [Call("echo"), Call("slow"), Call("absent"), Error("insufficient_quota")]
    async with spans.session(script, tools=[echo, slow], handshakes=[Refuse(503)]) as session:
        with pytest.raises(ProviderError):
            await session.send("Go")
        assert not spans.open()
    assert [outcome for outcome in spans.outcomes() if outcome[1]] == [
        ("invoke_agent", "insufficient_quota"),
        ("chat m", "503"),
        ("execute_tool echo", "tool_error"),
        ("execute_tool slow", "timeout"),
        ("execute_tool unknown", "no_such_tool"),
        ("chat m", "insufficient_quota"),
    ]


async def test_a_cancelled_turn_ends_its_spans_and_a_resumed_one_has_its_own(spans):
    async with spans.session([Stall("text"), Say("Done.")]) as session:
        with anyio.CancelScope() as scope:
            async with session.stream("Go") as updates:
                async for update in updates:
                    if isinstance(update, TextDelta):
                        scope.cancel()
        await session.resume()
        assert not spans.open()
    assert [error for _, error in spans.outcomes()] == ["cancelled", "cancelled", None, None]


async def test_closing_during_a_tool_ends_its_span(spans):
    async def hang() -> None:
        scope.cancel()
        await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        async with spans.session([Call("hang")], tools=[hang]) as session:
            await session.send("Go")
    assert spans.outcomes()[-1] == ("execute_tool hang", "cancelled")
    assert not spans.open()


async def test_a_paused_turn_holds_no_span_open_and_counts_its_tokens_once(spans):
    script = [Call("echo", {"text": "x"}), Say("Done.")]
    async with spans.session(script, tools=[tool(echo, needs_approval=True)]) as session:
        (call,) = (await session.send("Go")).pending
        assert not spans.open()
        await session.approve(call.key)
        await session.resume()
    turns = [span.attributes for span in spans.named("invoke_agent")]
    assert [turn["turnfold.turn.status"] for turn in turns] == ["paused", "completed"]
    assert sum(t["gen_ai.usage.input_tokens"] for t in turns) == session.state.usage.input_tokens


async def test_a_failed_store_leaves_no_span_open(spans):
    class Store(MemoryStore):
        def open(self, session):
            self.writer = super().open(session)
            return self.writer

    async def sabotage() -> None:
        store.writer.close()

    store = Store()
    with pytest.raises(StoreError):
        async with spans.session([Call("sabotage")], tools=[sabotage], store=store) as session:
            await session.send("Go")
    assert not spans.open()
    assert spans.outcomes()[0] == ("invoke_agent", "session_failed")


async def test_one_listener_keeps_concurrent_sessions_apart(spans):
    async def talk(name):
        async with spans.session([Call("echo", {"text": name}), Say("Done.")], tools=[echo]) as s:
            with spans.inside(name):
                await s.send("Go")

    async with anyio.create_task_group() as tasks:
        for name in "abcde":
            tasks.start_soon(talk, name)
    for name in "abcde":
        host = spans.named(name)[0]
        _, *ours = [span for span in spans.all if span.context.trace_id == host.context.trace_id]
        assert len(ours) == 4
        assert len({span.attributes["gen_ai.conversation.id"] for span in ours}) == 1
    assert not spans.open()


async def test_a_turn_belongs_to_the_send_that_began_it(spans):
    async def send(name):
        with spans.inside(name):
            await session.send(name)

    store = MemoryStore()
    async with (
        spans.session(lambda request: Say("Done."), "s", store=store) as session,
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(send, "a")
        tasks.start_soon(send, "b")
    inputs = (e for e in map(decode, store.read("s")) if isinstance(e, events.InputAdded))
    first = next(inputs).items[0]["content"]
    assert spans.named("invoke_agent")[0].parent == spans.named(first)[0].context


async def test_an_attempt_names_the_model_that_answered_and_its_cache_writes(spans):
    async with spans.session([Tokens(cache_write=5000), Say("Hi.")]) as session:
        await session.send("Go")
    [attempt] = spans.named("chat m")
    assert attempt.attributes["gen_ai.request.stream"] is True
    assert attempt.attributes["gen_ai.response.model"] == "m"
    assert attempt.attributes["gen_ai.usage.cache_creation.input_tokens"] == 5000


async def test_a_probe_is_no_error(spans):
    def script(request):
        if request.holds({"output": "poison"}):
            return Error("invalid_prompt")
        return Say("Oh.") if request.results else Call("echo", {"text": "poison"})

    async with spans.session(script, tools=[echo]) as session:
        await session.send("Go")
    probes = [span.attributes for span in spans.all if "turnfold.probe" in span.attributes]
    assert [probe["turnfold.probe"] for probe in probes] == ["accepted", "refused"]
    assert not any("error.type" in probe for probe in probes)
    assert ("chat m", "cancelled") not in spans.outcomes()


async def test_a_summary_is_a_request_with_tokens_of_its_own(spans):
    history = [{"role": role, "content": "Word. " * 100} for role in ["user", "assistant"] * 6]
    script = [Say("In short."), Say("Yes.")]
    async with spans.session(script, history=history, context_window=2000) as session:
        reply = await session.send("Go")
    assert spans.outcomes() == [("invoke_agent", None), ("chat m", None), ("chat m", None)]
    summary, answer = (span.attributes for span in spans.named("chat m"))
    counted = sum(each["gen_ai.usage.input_tokens"] for each in (summary, answer))
    assert (summary["turnfold.summary"], counted) == (True, reply.usage.input_tokens)
