"""Overflows in each provider's words, and summaries at awkward moments."""

import json
from contextlib import suppress

import pytest
import trio

from support.scenes import DIALECTS, converse
from support.windows import Worker, asks_for_summary, tokens_of, window_of
from turnfold import Budget, BudgetExceeded, Image, ProviderError, Result
from turnfold.engine import events, fold
from turnfold.testing import Answer, Error, Hold, Rule, Say, SimulatedProvider

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
WINDOW = 4000


def work(worker, rules, act=lambda session: session.send("Go"), dialect="responses", **options):
    provider = SimulatedProvider(worker, rules=rules)
    result, log = converse(provider.transport(dialect), act, **{"tools": [worker.read]} | options)
    assert not provider.rejections
    return result, log, provider


def remedies(log):
    return [event.remedy for event in log if isinstance(event, events.AttemptFailed)]


@pytest.mark.parametrize("status", [400, None])
@pytest.mark.parametrize(
    "message",
    [
        "Your input exceeds the context window of this model.",
        "Input tokens exceed the configured limit of 4000 tokens.",
        "prompt is too long: 4210 tokens > 4000 maximum",
        "input length and `max_tokens` exceed context limit: 3900 + 300 > 4000",
        "Input is too long for requested model.",
        "The input token count (4210) exceeds the maximum number of tokens allowed (4000).",
        "This model's maximum prompt length is 4000 but the request contains 4210 tokens.",
        "Please reduce the length of the messages or completion.",
        "request (4210 tokens) exceeds the available context size (4000 tokens)",
        "prompt token count of 4210 exceeds the limit of 4000",
        "Your request exceeded model token limit: 4000 (requested: 4210)",
        "Invalid 'messages': array too long. Expected an array with maximum length 600.",
    ],
)
def test_an_overflow_is_known_by_its_words_alone(message, status):
    overflow = Error(None, status=status, message=message)
    rules = [Rule(overflow, when=lambda request: tokens_of(request) > WINDOW)]
    reply, log, _ = work(Worker(16), rules, dialect="chat")
    assert (reply.text, reply.set_aside, set(remedies(log))) == ("All read.", (), {"compact"})
    assert fold(log).conversation.window > 0.9 * WINDOW


@pytest.mark.parametrize(
    "message",
    [
        "Invalid 'tools[0].description': string too long. Expected maximum length 1024",
        "Invalid 'tools': array too long. Expected an array with maximum length 128.",
        "max_tokens is too large: 9000. This model supports at most 4096 completion tokens.",
        "The image is too large.",
    ],
)
def test_one_part_that_is_too_long_costs_no_history(message):
    async def act(session):
        await session.send("Go")
        before = list(session.state.history)
        await session.configure(top_p=1)
        with pytest.raises(ProviderError, match=r"is too large|too long"):
            await session.send("Go on")
        assert session.state.history[: len(before)] == before

    refusal = Error(None, status=400, message=message)
    work(Worker(12), [Rule(refusal, when=lambda request: "top_p" in request.body)], act)


@every_dialect
@pytest.mark.parametrize(
    "refusal",
    [
        None,
        Error("request_too_large", status=413, message="Request exceeds the maximum size"),
        Error(None, status=400, message="too much media: 0 document pages + 11 images > 10"),
    ],
)
def test_old_screenshots_give_way_to_new_ones(dialect, refusal):
    async def read(n: int):
        return Result(f"{n}: the screen", images=(Image("image/png", f"{n:04}" * 5000),))

    def pictures(request):
        return sum(request.holds(f"{n:04}" * 9) for n in range(1, 31))

    rules = [Rule(refusal, when=lambda request: pictures(request) > 10)] if refusal else []
    window = None if refusal else 16_000
    reply, _, provider = work(
        Worker(30), rules, dialect=dialect, tools=[read], context_window=window
    )
    assert (reply.text, reply.set_aside) == ("All read.", ())
    assert provider.requests[-1].holds("0030" * 9) and pictures(provider.requests[-1]) <= 10


def test_thinking_that_is_bound_to_what_came_before_it_does_not_stop_a_compaction():
    prefixes = {}

    def has_moved(request):
        for position, message in enumerate(request.history):
            for block in message["content"] if message["role"] == "assistant" else ():
                before = json.dumps(request.history[:position])
                if "signature" in block and prefixes.setdefault(str(message), before) != before:
                    return True
        return False

    bound = Error(None, status=400, message="thinking block is bound to a different conversation")
    worker, rules = Worker(60, reasoning="Hm."), [Rule(bound, when=has_moved), window_of(WINDOW)]
    reply, log, _ = work(worker, rules, dialect="anthropic", context_window=WINDOW)
    assert (reply.text, worker.ran) == ("All read.", list(range(1, 61)))
    assert worker.summaries and set(remedies(log)) == {"drop_reasoning"}


@every_dialect
@pytest.mark.parametrize("move", ["queue", "steer", "stop", "configure"])
def test_the_host_acts_during_a_summary(dialect, move):
    hold, worker = Hold(), Worker(40)

    async def act(session):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.send, "Go")
            await hold.wait()
            if move == "stop":
                await session.stop()
            elif move == "configure":
                await session.configure(context_window=2 * WINDOW)
            else:
                nursery.start_soon(lambda: session.send("Mind the teapots", steer=move == "steer"))
                await trio.sleep(1)
            hold.release()
        return await session.send("Go on")

    rules = [Rule(hold, when=asks_for_summary, times=1)]
    reply, log, provider = work(worker, rules, act, dialect, context_window=WINDOW)
    assert (reply.text, worker.ran) == ("All read.", list(range(1, 41)))
    assert provider.requests[-1].user_texts.count("Mind the teapots") == (
        move in ("queue", "steer")
    )
    assert not any("Summary" in e.response.text for e in log if type(e) is events.ResponseAccepted)


def test_a_summary_that_crosses_the_budget_is_kept_and_nothing_follows_it():
    _, log, _ = work(Worker(40), [], context_window=WINDOW)
    done = next(event.seq for event in log if isinstance(event, events.Summarised))
    budget = Budget(tokens=fold(log[:done]).usage.total_tokens)

    async def act(session):
        with pytest.raises(BudgetExceeded):
            await session.send("Go")
        assert (session.state.usage.total_tokens, worker.summaries) == (budget.tokens, 1)
        assert "Summary 1." in str(session.state.history)
        while True:
            with suppress(BudgetExceeded):
                return await session.resume()

    reply, *_ = work(worker := Worker(40), [], act, context_window=WINDOW, budget=budget)
    assert (reply.text, worker.ran) == ("All read.", list(range(1, 41)))


@every_dialect
@pytest.mark.parametrize("answer", [Answer(), Say(" ", reasoning="Hm.")])
def test_an_empty_summary_replaces_nothing_and_is_paid_for(dialect, answer):
    rules = [Rule(answer, when=asks_for_summary)]
    worker = Worker(30, lambda n: "line\n" * 45)
    reply, log, provider = work(worker, rules, dialect=dialect, context_window=3000)
    assert "skip_summary" in remedies(log) and len(provider.requests[-1].results) == 30
    answers = [event.response for event in log if isinstance(event, events.ResponseAccepted)]
    assert reply.usage.input_tokens > sum(answer.usage.input_tokens for answer in answers)
