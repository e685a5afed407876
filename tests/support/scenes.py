"""Sessions to look back on, recorded in memory under a mock clock."""

from contextlib import closing, suppress

import trio
import trio.testing
from attrs import evolve

from turnfold import RetryPolicy, TurnFailed, open_session, tool
from turnfold.engine import events
from turnfold.engine.log.codec import encode
from turnfold.replay import read_log
from turnfold.stores import MemoryStore, open_store
from turnfold.testing import Answer, Call, Drop, Error, Hold, Rule, Say, SimulatedProvider, Stall

DIALECTS = ("responses", "chat", "anthropic")
STEADY = RetryPolicy(max_retries=3, delays=(1, 2), jitter=0)
LOOP = [Call("step", {"n": 1}, id="c1"), Say("All is done.")]


async def step(n: int) -> str:
    """Do a step."""
    await trio.sleep(n)
    return f"did {n}"


async def go(session):
    return await session.send("Go")


async def fail(session):
    with suppress(TurnFailed):
        await go(session)


def run(main, *arguments):
    return trio.run(main, *arguments, clock=trio.testing.MockClock(autojump_threshold=0))


def converse(transport, act=go, *, store=None, **options):
    """What `act` returns, and the whole log."""
    store = store or MemoryStore()
    options = {"model": "m", "tools": [step], "retry": STEADY, "log_seed": 1} | options

    async def main():
        async with open_session(
            "s", store=store, transport=transport, dialect=transport.dialect, **options
        ) as session:
            return await act(session)

    return run(main), list(read_log(store, "s"))


def record(script=LOOP, faults=(), act=go, dialect="responses", handshakes=(), rules=(), **options):
    provider = SimulatedProvider(script, faults=faults, handshakes=handshakes, rules=rules)
    return converse(provider.transport(dialect), act, **options)[1]


def save(log, place, session="s"):
    store = place if isinstance(place, MemoryStore) else open_store(place)
    with closing(store), closing(store.open(session)) as writer:
        writer.append(1, list(map(encode, log)), sync=False)
    return place


def first(log, kind):
    return next(event for event in log if isinstance(event, kind))


def upto(log, kind):
    return log[: first(log, kind).seq]


def then(log, *more):
    """`log`, and further events at the same time."""
    last = log[-1]
    return log + [evolve(e, seq=last.seq + n, at=last.at) for n, e in enumerate(more, 1)]


def changed(log, kind, **changes):
    target = first(log, kind)
    return [evolve(event, **changes) if event is target else event for event in log]


def dropped():
    return record(faults=[None, Drop("text")])


def restarted(kind, act=lambda session: session.resume(), script=LOOP, **options):
    """The tool loop, whose writer died just after its first event of this kind."""
    crashed = upto(record(**options), kind)
    answered = any(isinstance(event, events.ResponseAccepted) for event in crashed)
    return record(script[answered:], act=act, store=save(crashed, MemoryStore()), **options)


async def approve(session):
    reply = await go(session)
    await session.approve(reply.pending[0].key)
    return await session.resume()


async def cancel_then_go(session):
    with trio.move_on_after(0.5):
        await go(session)
    return await session.send("Never mind")


def interject(steer):
    async def act(session):
        async with trio.open_nursery() as tasks:
            tasks.start_soon(go, session)
            await trio.sleep(0.5)
            return await session.send("Also this", steer=steer)

    return act


async def warm(session):
    await session.warm_up()
    return await go(session)


async def fail_then_go(session):
    await fail(session)
    return await session.send("Shorter")


async def compact(session):
    await go(session)
    await session.compact("Steps were done.")
    return await go(session)


GATED = {"tools": [tool(step, needs_approval=True)]}
TWO = [Say("One two three."), Say("Second.")]
PARALLEL = [Answer(Call("step", {"n": 1}, id="c1"), Call("step", {"n": 2}, id="c2")), Say("Both.")]

# Each is the arguments of `record`.
SCENES = {
    "plain": {},
    "parallel": {"script": PARALLEL},
    "faults": {"faults": [Drop("call"), None, Error("rate_limit_exceeded"), Stall("text")]},
    "approval": {"act": approve, **GATED},
    "cancelled": {"script": TWO, "faults": [Hold()], "act": cancel_then_go},
    "cancelled tool": {"act": cancel_then_go},
    "queued": {"script": TWO, "faults": [Stall("text", seconds=1)], "act": interject(False)},
    "steered": {"script": TWO, "faults": [Stall("text", seconds=1)], "act": interject(True)},
    "warmed": {"act": warm},
    "exhausted": {"faults": [Drop()] * 4, "act": fail},
    "set aside": {
        "rules": [
            Rule(Error("invalid_prompt"), when=lambda request: request.user_texts[0] == "Go")
        ],
        "act": fail_then_go,
    },
    "step limit": {"max_steps": 1, "act": fail},
    "compacted": {"script": [*LOOP, Say("Again.")], "act": compact},
    "reasoning dropped": {
        "script": [Call("step", {"n": 1}, id="c1", reasoning="Hm."), Say("Done.")],
        "faults": [None, Error("invalid_encrypted_content", message="Invalid `signature`")],
    },
    "history": {"history": [{"role": "user", "content": "Earlier"}]},
}
