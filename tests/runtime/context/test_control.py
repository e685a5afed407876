"""What a host can do between the steps of a turn."""

from dataclasses import dataclass

import pytest
import trio

from support.scenes import DIALECTS, converse, save, upto
from support.windows import Worker
from turnfold import Budget, BudgetExceeded, OutputInvalid, Price, UsageError, blocking, trim
from turnfold.engine import events, fold
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Drop, Hold, Rule, Say, SimulatedProvider, Tokens

every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


def talk(
    script,
    act=lambda session: session.send("Go"),
    dialect="responses",
    rules=(),
    faults=(),
    **options,
):
    provider = SimulatedProvider(script, rules=rules, faults=faults)
    result, log = converse(provider.transport(dialect), act, **options)
    assert not provider.rejections
    return result, log, provider.requests


@every_dialect
def test_configure_holds_from_the_next_step(dialect):
    sessions = []

    async def switch() -> str:
        await sessions[0].configure(model="other", tools=[])
        return "switched"

    async def sibling() -> str:
        return "ran"

    async def act(session):
        sessions.append(session)
        return await session.send("Go")

    script = [Answer(Call("switch"), Call("sibling")), Say("Done.")]
    _, _, (first, second) = talk(script, act, dialect, tools=[switch, sibling])
    assert (first.body["model"], second.body["model"], second.tools) == ("m", "other", {})
    assert [result.output for result in second.results] == ["switched", "ran"]


@every_dialect
@pytest.mark.parametrize("moment", ["answering", "calling"])
@pytest.mark.parametrize("how", ["summary", "trim"])
def test_compact_keeps_the_step_that_is_under_way(dialect, moment, how):
    hold, calling, ran = Hold("created"), trio.Event(), []

    async def step() -> str:
        ran.append(calling.set())
        await trio.sleep(1)
        return "did it"

    async def act(session):
        await session.send("Old")
        async with session.stream("Go") as updates:
            await (hold.wait() if moment == "answering" else calling.wait())
            await session.compact("Short." if how == "summary" else trim(session.state.history, 2))
            hold.release()
            return await updates.reply()

    faults = [None, hold if moment == "answering" else None]
    reply, _, requests = talk(
        [Say("Hi."), Call("step"), Say("Done.")], act, dialect, faults=faults, tools=[step]
    )
    assert (reply.text, len(ran), len(requests)) == ("Done.", 1, 3)
    assert not requests[-1].holds("Old") and requests[-1].results[0].output == "did it"


def test_the_hook_runs_once_before_each_step_and_may_change_it():
    seen = []

    async def hook(session):
        seen.append(session.state.turn.steps)
        await session.configure(instructions=f"Step {seen[-1]}.")
        if len(seen) == 3:
            await session.compact("So far, two parts.")

    script = [Call("read", {"n": 1}), Drop("start"), Call("read", {"n": 2}), Say("Done.")]
    _, _, requests = talk(script, tools=[Worker(0).read], before_step=hook)
    assert seen == [0, 1, 2]
    assert [r.body["instructions"] for r in requests] == [f"Step {n}." for n in (0, 1, 1, 2)]
    assert len(requests[-1].history) == 1


def test_a_hook_that_raises_interrupts_the_turn():
    faults = [None, KeyError("mine")]

    async def hook(session):
        with pytest.raises(UsageError, match="its own session's turn"):
            await session.send("More")
        if fault := faults.pop():
            raise fault

    async def act(session):
        with pytest.raises(KeyError, match="mine"):
            await session.send("Go")
        assert session.state.turn.status == "interrupted"
        return await session.resume()

    assert talk([Say("Done.")], act, before_step=hook)[0].text == "Done."


def test_a_hook_is_cancelled_with_its_turn():
    ended = []

    async def hook(_):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(trio.current_time())

    async def act(session):
        with trio.move_on_after(1):
            await session.send("Go")
        await trio.sleep(5)

    talk([], act, before_step=hook)
    assert ended == [1]


def test_a_blocking_hook_gets_a_blocking_session():
    with (
        SimulatedProvider([Say("Done.")]) as provider,
        blocking.open_session(
            model="m", url=provider.url, before_step=lambda s: s.configure(model="other")
        ) as session,
    ):
        session.send("Go")
    assert provider.requests[0].body["model"] == "other"


COUNTED = [Rule(Tokens(input=600, cache_read=300, cache_write=100, output=50))]


@pytest.mark.parametrize("budget", [Budget(tokens=3000), Budget(cost=0.005)])
def test_a_budget_ends_the_turn_and_resuming_renews_it(budget):
    async def act(session):
        with pytest.raises(BudgetExceeded, match="of a budget of"):
            await session.send("Go")
        assert worker.ran == [1, 2, 3]
        return await session.resume()

    worker, price = Worker(5), Price(input=2, output=10, cache_read=0.2, cache_write=2.5)
    reply, *_ = talk(
        worker, act, "anthropic", COUNTED, tools=[worker.read], budget=budget, price=price
    )
    assert reply.usage.cost == pytest.approx(6 * (1200 + 60 + 250 + 500) / 1e6)


@pytest.mark.parametrize("model", ["gpt-5.4", "claude-opus-5"])
@pytest.mark.parametrize("tokens", [600, 300_000])
def test_the_cost_and_the_window_are_those_of_genai_prices(model, tokens):
    import genai_prices

    rules = [Rule(Tokens(input=tokens, cache_read=300, cache_write=100, output=50))]
    reply, log, _ = talk([Say("Hi.")], dialect="anthropic", rules=rules, model=model)
    counts = {"cache_read_tokens": 300, "cache_write_tokens": 100, "output_tokens": 50}
    theirs = genai_prices.calc_price(genai_prices.Usage(input_tokens=tokens + 400, **counts), model)
    assert reply.usage.cost == pytest.approx(float(theirs.total_price))
    assert fold(log).settings.context_window == theirs.model.context_window


def test_an_unknown_model_has_no_cost_and_no_budget_for_it():
    assert talk([Say("Hi.")])[0].usage.cost is None
    with pytest.raises(UsageError, match="the price of 'm' is not known"):
        talk([], budget=Budget(cost=1))


@dataclass
class Cat:
    lives: int


@dataclass
class Dog:
    tricks: list[str]


@every_dialect
@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (list[Cat], '{"value":[{"lives":9}]}', [Cat(9)]),
        (Cat | Dog, '{"value":{"tricks":["sit"]}}', Dog(["sit"])),
        (int | None, '{"value":null}', None),
    ],
)
def test_output_may_be_a_list_or_a_union(dialect, kind, text, value):
    assert talk([Say(text)], dialect=dialect, output=kind)[0].output == value


@every_dialect
def test_a_reply_that_does_not_fit_is_asked_for_again_also_after_a_crash(dialect):
    script = [Say('{"lives":"many"}'), Say('{"lives":9}')]
    reply, log, requests = talk(script, dialect=dialect, output=Cat)
    assert reply.output == Cat(9) and requests[1].holds("lives: Input should be a valid integer")
    store = save(upto(log, events.Consulting), MemoryStore())
    assert talk(script[1:], lambda s: s.resume(), dialect, output=Cat, store=store)[
        0
    ].output == Cat(9)


@pytest.mark.parametrize(("options", "requests"), [({}, 3), ({"output_retries": 0}, 1)])
def test_it_is_asked_for_only_so_often(options, requests):
    async def act(session):
        with pytest.raises(OutputInvalid):
            await session.send("Go")

    assert len(talk(lambda _: Say("No."), act, output=Cat, **options)[2]) == requests
