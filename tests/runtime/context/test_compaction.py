from contextlib import suppress

import pytest

from support.scenes import DIALECTS, converse, save, upto
from support.windows import Worker, asks_for_summary, tokens_of, window_of
from turnfold import CompactionFinished, CompactionStarted, Image, ProviderError, replay, tool
from turnfold.engine import events, fold
from turnfold.stores import MemoryStore
from turnfold.testing import Call, Drop, Error, Rule, Say, SimulatedProvider, Tokens

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
TASK = "Read every part, and mind the teapots."
WINDOW = 4000


def work(worker, dialect="responses", rules=None, act=None, **options):
    rules = [window_of(options.get("context_window") or WINDOW)] if rules is None else rules
    provider = SimulatedProvider(worker, rules=rules)
    options = {"tools": [worker.read], "max_steps": None, "instructions": "Be exact."} | options
    result, log = converse(provider.transport(dialect), act or (lambda s: s.send(TASK)), **options)
    assert not provider.rejections
    return result, log, provider


def of(log, kind):
    return [event for event in log if isinstance(event, kind)]


@every_dialect
def test_a_thousand_steps_with_a_huge_result_fit_a_small_window(dialect):
    worker = Worker(1000, lambda n: "x" * 5_000_000 if n == 500 else "line\n" * 60)
    reply, log, provider = work(worker, dialect, context_window=16_000)
    assert (reply.text, worker.ran) == ("All read.", list(range(1, 1001)))
    assert not of(log, events.AttemptFailed) and worker.largest <= 16_000
    assert 0 < worker.summaries < 25
    assert all(TASK in request.user_texts for request in provider.requests[::20])
    assert len(of(log, events.ToolFinished)[499].result.text) > 5_000_000


@every_dialect
def test_old_results_are_shortened_before_anything_is_summarised(dialect):
    worker = Worker(12, lambda n: "line\n" * 1000)
    _, log, provider = work(worker, dialect, context_window=16_000)
    first, *_, last = (result.output for result in provider.requests[-1].results)
    assert [event.reason for event in of(log, events.HistoryRewritten)] == ["shortened"]
    assert first.startswith("1: line") and "characters were cut here" in first
    assert (last, worker.summaries) == ("12: " + "line\n" * 1000, 0)


@every_dialect
@pytest.mark.parametrize("message", ["Too long.", "The maximum context length is 4,000 tokens."])
def test_an_unknown_window_is_learnt_from_the_first_overflow(dialect, message):
    worker = Worker(80, lambda n: "x" * 400_000 if n == 2 else "line\n" * 100, reasoning="Hm.")
    reply, log, _ = work(worker, dialect, [window_of(WINDOW, message)])
    assert (reply.text, reply.set_aside, worker.ran) == ("All read.", (), list(range(1, 81)))
    assert len(of(log, events.AttemptFailed)) <= (1 if "4,000" in message else 6)
    assert WINDOW / 2 < fold(log).conversation.window < WINDOW * 1.3


def test_the_providers_own_count_is_believed_when_it_is_higher():
    rules = [Rule(lambda request: Tokens(input=3 * tokens_of(request))), window_of(WINDOW // 3)]
    reply, log, _ = work(Worker(40, lambda n: "line\n" * 20), rules=rules, context_window=WINDOW)
    assert reply.text == "All read." and not of(log, events.AttemptFailed)


def test_a_summary_is_an_ordinary_request_that_streams_announce():
    async def watch(session):
        async with session.stream(TASK) as updates:
            return [update async for update in updates]

    rules = [Rule(Drop("text"), when=asks_for_summary, times=1)]
    updates, log, provider = work(Worker(50), rules=rules, act=watch, context_window=WINDOW)
    kinds = [type(u) for u in updates if isinstance(u, CompactionStarted | CompactionFinished)]
    assert CompactionStarted in kinds and CompactionFinished(summarised=True) in updates
    assert "Summary" not in str(updates)
    answers = [e.response for e in of(log, events.ResponseAccepted)] + of(log, events.Summarised)
    assert updates[-1].outcome.usage.total_tokens == sum(a.usage.total_tokens for a in answers)
    asking = next(filter(asks_for_summary, provider.requests))
    assert asking.body["tool_choice"] == "none"
    assert any(entry.text.startswith("Summary 2") for entry in replay.timeline(log))


@every_dialect
def test_a_crash_anywhere_around_a_summary_loses_and_repeats_nothing(dialect):
    _, log, _ = work(Worker(30), dialect, context_window=WINDOW)
    done = upto(log, events.Summarised)[-1].seq
    for end in range(done - 7, done + 2):
        if any(call.executing for call in fold(log[:end]).conversation.calls):
            continue  # its outcome is unknown, which this model cannot read
        worker, started = Worker(30), len(of(log[:end], events.ToolStarted))
        store = save(log[:end], MemoryStore())
        reply, *_ = work(
            worker, dialect, act=lambda s: s.resume(), store=store, context_window=WINDOW
        )
        assert (reply.text, worker.ran) == ("All read.", list(range(started + 1, 31)))


@every_dialect
def test_a_compacting_session_replays_and_prunes(dialect):
    _, log, _ = work(Worker(40), dialect)
    options = {"tools": [Worker(40).read], "max_steps": None, "instructions": "Be exact."}
    transport = replay.replay_transport(log)
    assert converse(transport, lambda s: s.send(TASK), **options)[0].text == "All read."
    transport.assert_finished()
    replay.prune(store := save(log, MemoryStore()))
    assert fold(short := list(replay.read_log(store, "s"))) == fold(log)
    assert replay.verify(short) is None


@every_dialect
def test_a_history_of_many_windows_is_summarised_in_parts(dialect):
    roles = ("user", "assistant")
    history = [{"role": roles[n % 2], "content": f"Message {n}. " * 40} for n in range(400)]
    reply, log, provider = work(Worker(0), dialect, history=history, context_window=WINDOW)
    assert reply.text == "All read." and not of(log, events.AttemptFailed)
    assert all(any(r.holds(f"Message {n}.") for r in provider.requests) for n in range(400))
    assert provider.requests[-1].holds("Message 0.")


@pytest.mark.parametrize("known", [WINDOW, None])
def test_a_prompt_that_cannot_fit_is_a_clear_error_and_blocks_nothing(known):
    async def act(session):
        await session.send(TASK)
        with pytest.raises(ProviderError, match=r"cannot fit by itself.*window has 4,000"):
            await session.send("word " * 20_000)
        return await session.send("Never mind.")

    rules = [window_of(WINDOW, "maximum context length is 4000 tokens")]
    reply, _, provider = work(worker := Worker(2), rules=rules, act=act, context_window=known)
    assert (reply.text, worker.summaries) == ("All read.", 0)
    assert provider.requests[-1].user_texts[::2] == [TASK, "Never mind."]


def test_a_refused_summary_removes_nothing_until_the_window_really_overflows():
    rules = [Rule(Error("invalid_prompt"), when=asks_for_summary), window_of(WINDOW)]
    reply, log, _ = work(Worker(200, lambda n: "ok"), rules=rules, context_window=WINDOW)
    remedies = [event.remedy for event in of(log, events.AttemptFailed)]
    assert remedies[0] == "skip_summary" and "compact" in remedies
    assert (reply.text, set(reply.set_aside)) == ("All read.", {"the earlier steps"})


def test_a_limit_on_output_that_fills_the_window_is_not_blamed_on_the_history():
    async def act(session):
        await session.send(TASK)
        await session.configure(max_output_tokens=9000)
        with suppress(ProviderError):
            await session.send("Go on")

    refusal = Error(None, status=400, message="This model's maximum context length is 8192 tokens.")
    rules = [Rule(refusal, when=lambda request: "max_output_tokens" in request.body)]
    _, log, _ = work(Worker(10), rules=rules, act=act)
    assert len(fold(log).history) == 23 and not of(log, events.HistoryRewritten)


def test_pictures_do_not_count_by_their_length():
    ask = [TASK, Image("image/png", "A" * 2_000_000)]
    _, log, _ = work(Worker(3), rules=[], act=lambda s: s.send(ask), context_window=16_000)
    assert not of(log, events.HistoryRewritten | events.Summarised)


def test_it_can_all_be_turned_off():
    worker = Worker(40, lambda n: "x" * 20_000)
    _, log, provider = work(worker, rules=[], context_window=WINDOW, auto_compact=False)
    assert len(fold(log).history) == 82 and not provider.requests[-1].holds("were cut")


@pytest.mark.parametrize("letter", ["x", "茶", "🫖"])
def test_max_output_cuts_the_middle_and_says_so(letter):
    read = tool(lambda: f"start{letter * 1000}end", name="read", max_output=20)
    provider = SimulatedProvider([Call("read"), Say("Done.")])
    converse(provider.transport(), tools=[read], auto_compact=False)
    note = "\n[... 988 of 1,008 characters were cut here ...]\n"
    assert provider.requests[-1].results[0].output == f"start{letter * 5}{note}{letter * 7}end"
