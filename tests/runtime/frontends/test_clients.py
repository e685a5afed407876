"""The official clients make the right messages of the encoders' output."""

import json

import pytest
import trio

from support.scenes import DIALECTS, converse, step
from support.windows import Worker
from turnfold import (
    Image,
    Target,
    TextDelta,
    UsageError,
    current_call,
    external_tool,
    tool,
)
from turnfold.engine.serving.watching import Position, Watcher
from turnfold.frontends import chat_of
from turnfold.testing import (
    Answer,
    Call,
    Drop,
    Error,
    Incomplete,
    Say,
    SimulatedProvider,
    Stall,
)

GO = ("user", "Go")
SECRET = "org-4711 at 10.0.0.7"
TWO_STEPS = [
    Answer(Say("Let me see.", reasoning="First a step."), Call("step", {"n": 1})),
    Say("All is done.", reasoning="That was it."),
]
TWO_STEPS_SHOWN = [
    GO,
    ("reasoning", "First a step."),
    ("text", "Let me see."),
    ("step", {"n": 1}, "did 1"),
    ("reasoning", "That was it."),
    ("text", "All is done."),
]


@tool(needs_approval=True)
async def refund(cents: int) -> str:
    """Refund the customer."""
    return "refunded"


def talk(client, script, faults=(), act=None, dialect="responses", **options):
    """Returns the log, having checked that a reloaded page would show what the client does."""
    transport = SimulatedProvider(script, faults=faults).transport(dialect)
    log = converse(transport, act or client.send, **options)[1]
    assert client.another(client.protocol.messages(chat_of(log))).shown == client.shown
    return log


async def after(cursor, log):
    watcher, events = Watcher(Position.parse(cursor)), iter(log)
    watcher.seek(events, watcher.state)
    for pair in watcher.tell(events):
        yield pair


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("fault", [None, Drop("text"), Drop("terminal"), Error("server_error")])
def test_faults_leave_no_trace_in_the_messages(client, dialect, fault):
    log = talk(client, TWO_STEPS, [fault, None, fault], dialect=dialect)
    assert client.shown == TWO_STEPS_SHOWN
    assert client.notices == [{"kind": "retrying"}] * (2 if fault else 0)
    assert (client.error, client.to_run) == (None, [])
    assert client.ending in ("stop", "success")
    assert client.messages == client.protocol.messages(chat_of(log))


def test_lost_reasoning_is_taken_back_when_the_retry_has_none(client):
    steps = iter([(Drop("text"), Say("Lost text", reasoning="Lost thought")), Say("Kept.")])
    talk(client, lambda request: next(steps))
    assert "Lost" in client.body
    assert client.shown == [GO, ("text", "Kept.")]


def test_a_discard_leaves_earlier_turns_alone(client):
    async def act(session):
        await client.send(session)
        await client.send(session, "More", "m2")

    talk(client, [*TWO_STEPS, Drop("text"), Say("No more.")], act=act)
    assert client.shown == [*TWO_STEPS_SHOWN, ("user", "More"), ("text", "No more.")]


def test_a_client_can_rejoin_after_any_event(client):
    log = talk(client, TWO_STEPS, [Drop("terminal"), None, Drop("text")])
    lines = client.body.splitlines(keepends=True)
    for count in range(len(log)):
        if not (chat := chat_of(log[:count])).turns:
            continue
        reloaded = client.another(client.protocol.messages(chat))
        cut_off = client.another()
        cut_off.act("send", "".join(lines[: 2 * count]), key="m1", text="Go")
        for late in (reloaded, cut_off):
            trio.run(late.read, "rejoin", late.rejoiner(chat), after(chat.cursor, log))
            assert late.shown == TWO_STEPS_SHOWN


@pytest.mark.parametrize("approved", [True, False])
def test_an_approval_pauses_the_message_and_its_answer_continues_it(client, approved):
    async def act(session):
        await client.send(session)
        assert client.shown[1:] == [("text", "One moment."), ("refund", {"cents": 5}, None)]
        assert client.ending in ("tool-calls", "interrupt")
        (call,) = session.pending
        await (session.approve(call.key) if approved else session.deny(call.key, "Too much."))
        await session.resume()

    script = [Answer(Say("One moment."), Call("refund", {"cents": 5})), Drop("text"), Say("Done.")]
    log = converse(SimulatedProvider(script).transport(), act, tools=[refund])[1]
    paused = next(
        chat for n in range(len(log)) if (chat := chat_of(log[:n])).turns and not chat.running
    )
    answer = {"answers": {paused.turns[0].outcome.pending[0].key: approved}}
    reloaded = client.another(client.protocol.messages(paused))
    result = "refunded" if approved else "The call was denied."
    for each in (client, reloaded):
        trio.run(
            lambda c: c.read("answer", c.encoder("m1"), after(paused.cursor, log), **answer), each
        )
        assert each.shown[2:] == [("refund", {"cents": 5}, result), ("text", "Done.")]
    assert client.another(client.protocol.messages(chat_of(log))).shown == client.shown


def test_only_an_external_call_that_waits_is_left_to_the_client(client):
    async def act(session):
        await client.send(session)
        assert client.to_run == [session.pending[0].key]
        await session.supply(client.to_run[0], "Oslo")
        await session.resume()

    locate = external_tool("locate", "Find the user.", {"type": "object", "properties": {}})
    provider = SimulatedProvider([Answer(Call("step", {"n": 1}), Call("locate")), Say("Cold.")])
    log = converse(provider.transport(), act, tools=[step, locate])[1]
    trio.run(client.read, "rejoin", client.rejoiner(chat := chat_of(log)), after(chat.cursor, log))
    assert (client.to_run, client.shown[2]) == ([], ("locate", {}, "Oslo"))


def test_progress_is_sent_and_the_result_replaces_it(client):
    async def build() -> str:
        """Build."""
        current_call().report_progress("halfway")
        await trio.sleep(1)
        return "built"

    talk(client, [Call("build"), Say("Done.")], tools=[build])
    assert "halfway" in client.body
    assert client.shown[1] == ("build", {}, "built")


@pytest.mark.parametrize(
    ("script", "left"),
    [
        ([Stall("text"), Say("One two three")], [("text", "One ")]),
        ([Stall("before_call"), Call("step", {"n": 1}, reasoning="Hm.")], []),
        (
            [Call("step", {"n": 60})],
            [("step", {"n": 60}, "The call was cut off, and its outcome is unknown.")],
        ),
    ],
)
def test_a_stop_leaves_what_the_history_keeps(client, script, left):
    async def act(session):
        async with trio.open_nursery() as tasks:
            tasks.start_soon(client.send, session)
            await trio.sleep(5)
            await session.stop()

    talk(client, script, act=act)
    assert client.shown == [GO, *left]
    assert client.ending == "cancelled" or client.messages[1]["metadata"] == {"status": "stopped"}


def test_an_answer_that_was_cut_short_says_so(client):
    talk(client, [Incomplete(Say("As I was"))])
    assert client.shown == [GO, ("text", "As I was")]
    assert '"status":"incomplete"' in client.body and client.ending in ("length", "success")


def test_errors_are_hidden_unless_they_are_asked_for(client):
    async def crash() -> str:
        """Crash."""
        raise OSError(SECRET)

    script = [Call("crash"), Error("insufficient_quota", message=SECRET, at="text"), Say("Lost.")]
    log = talk(client, script, tools=[crash])
    assert client.shown == [GO, ("crash", {}, "The call ended in an error.")]
    assert client.error == "The model's provider refused the request."
    assert SECRET not in client.body + json.dumps(client.protocol.messages(chat_of(log)))

    other = client.another()
    transport = SimulatedProvider(script).transport()
    converse(transport, lambda session: other.send(session, reveal_errors=True), tools=[crash])
    assert SECRET in other.error and SECRET in other.shown[1][2]


@pytest.mark.parametrize("error", [UsageError(SECRET), None])
def test_a_stream_that_breaks_off_ends_in_an_error(client, error):
    async def updates():
        yield TextDelta("Half")
        if error:
            raise error

    trio.run(
        lambda: client.read("send", client.encoder("m1", "Go"), updates(), key="m1", text="Go")
    )
    assert (client.shown, client.error) == ([GO], "The answer could not be finished.")


def test_a_failover_names_only_the_model(client):
    spare = Target(model="spare", transport=SimulatedProvider([Say("Here.")]).transport("chat"))
    down = Error("billing_hard_limit_reached", status=402, message=SECRET)
    talk(client, lambda request: down, fallbacks=[spare])
    assert {"kind": "provider-changed", "model": "spare"} in client.notices
    assert client.shown == [GO, ("text", "Here.")] and SECRET not in client.body


def test_compaction_is_announced_and_takes_nothing_from_the_chat(client):
    worker = Worker(30, lambda n: "line\n" * 60)
    talk(client, worker, tools=[worker.read], context_window=2000, max_steps=None)
    assert {"kind": "compacting"} in client.notices
    assert {"kind": "compacted", "summarised": True} in client.notices
    assert [call[1]["n"] for call in client.shown[1:-1]] == list(range(1, 31))
    assert "Summary" not in client.body


@pytest.mark.parametrize(
    "text",
    [
        '{"__proto__": {"a": 1}}',
        '{"constructor": {"prototype": {}}}',
        "[NaN, 1e999]",
        "[" * 100_000,
        "\n\ndata: [DONE]\r\n\r\n\u2028 😀",
    ],
    ids=["proto", "prototype", "nan", "deep", "lines"],
)
def test_awkward_text_stays_text(client, text):
    async def echo() -> str:
        """Echo."""
        return text

    talk(client, [Call("echo"), Say(text)], tools=[echo])
    assert client.shown == [GO, ("echo", {}, text), ("text", text)]


def test_arguments_that_are_not_json_are_shown_as_written(client):
    talk(client, [Call("step", '{"n": '), Say("Sorry.")])
    assert client.shown[1][:2] == ("step", '{"n": ')


def test_a_chat_has_imported_turns_and_pictures_but_no_system_message(client):
    history = [
        {"role": "system", "content": SECRET},
        {"role": "user", "content": "Old"},
        {"type": "function_call", "call_id": "c", "name": "step", "arguments": '{"n": 2}'},
        {"type": "function_call_output", "call_id": "c", "output": "did 2"},
        {"role": "assistant", "content": "Older"},
    ]
    said = [{"role": "system", "content": SECRET}, "Look", Image("image/png", "AAAA")]
    transport = SimulatedProvider([Say("Nice.")]).transport()
    log = converse(transport, lambda session: session.send(said), history=history)[1]
    chat = chat_of(log)
    client = client.another(client.protocol.messages(chat))
    trio.run(client.read, "rejoin", client.rejoiner(chat), after(chat.cursor, log))
    assert client.shown[:3] == [("user", "Old"), ("step", {"n": 2}, "did 2"), ("text", "Older")]
    assert client.shown[-1] == ("text", "Nice.")
    assert "AAAA" in json.dumps(client.messages) and SECRET not in json.dumps(client.messages)
