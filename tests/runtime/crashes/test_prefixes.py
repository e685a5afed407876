"""A crash may leave any prefix of a log. Each one must go on soundly."""

import json
from contextlib import closing

import pytest

from support.trials import ANY_OBJECT, QUICK, ROUTES, in_memory, log_of
from turnfold import current_call, open_session, tool
from turnfold.engine import events
from turnfold.engine.inspection.verification import verify
from turnfold.stores import MemoryStore
from turnfold.testing import Answer, Call, Drop, Say, SimulatedProvider

pytestmark = pytest.mark.anyio


def script(request):
    turn, done = request.user_texts[-1], request.results_since_user
    if done >= 4 or turn == "Never mind":
        return Say(f"Finished: {turn}")
    first, second = ({"name": f"{turn} {done + n}"} for n in (0, 1))
    return Answer(Say("Working.", reasoning="Hm."), Call("pay", first), Call("read", second))


class Life:
    """One writer of a log that starts with `records`."""

    def __init__(self, route, records=(), faults=()):
        self.provider = SimulatedProvider(script, faults=faults)
        self.store = MemoryStore()
        self.runs = []
        if records:
            with closing(self.store.open("trial")) as writer:
                writer.append(1, records, sync=True)

        async def pay(name: str) -> str:
            self.runs.append((current_call().key, "pay", name))
            return f"result of {name}"

        async def read(name: str) -> str:
            self.runs.append((current_call().key, "read", name))
            return f"result of {name}"

        options = {"model": "any", "store": self.store, "retry": QUICK}
        tools = [
            tool(pay, parameters=ANY_OBJECT),
            tool(read, parameters=ANY_OBJECT, idempotent=True),
        ]
        self.opening = open_session(
            "trial", tools=tools, **options, **in_memory(self.provider, route)
        )


def keys(log, kind):
    return {event.key for event in log if isinstance(event, kind)}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("how", ["resume", "send"])
async def test_every_prefix(how, route):
    first = Life(route, faults=[None, Drop("after_call")])
    async with first.opening as session:
        await session.send("One")
        await session.send("Two")
    records, log = list(first.store.read("trial")), log_of(first.store)
    assert len(first.runs) == 8

    for length in range(1, len(log) + 1):
        prefix, life = log[:length], Life(route, records[:length])
        inputs = ["One", "Two"][: sum(isinstance(event, events.InputAdded) for event in prefix)]
        started, finished = keys(prefix, events.ToolStarted), keys(prefix, events.ToolFinished)
        where = f"after event {length}, {prefix[-1]!r:.80}"
        async with life.opening as session:
            if how == "resume":
                reply = await session.resume()
                is_over = sum(isinstance(e, events.TurnEnded) for e in prefix) == len(inputs)
                assert (reply and reply.text) == (None if is_over else f"Finished: {inputs[-1]}")
            assert (await session.send("Never mind")).text == "Finished: Never mind", where

        last = life.provider.requests[-1]
        outputs = [result.output for result in last.results]
        assert not life.provider.rejections, where
        assert last.user_texts == [*inputs, "Never mind"], where
        assert verify(log_of(life.store)) is None, where

        # Calls by name: those whose result was logged, and those that a crash left in doubt.
        done = [run for run in first.runs if run[0] in finished]
        in_doubt = [run for run in first.runs if run[0] in started - finished]
        again = [run for run in life.runs if run[2] in {name for *_, name in done + in_doubt}]
        assert again == [run for run in in_doubt if run[1] == "read" and how == "resume"], where
        real = sorted(f"result of {name}" for *_, name in done + life.runs)
        assert sorted(text for text in outputs if text.startswith("result")) == real, where
        assert sum("unknown" in text for text in outputs) == len(in_doubt) - len(again), where
        if how == "resume":
            assert len(outputs) == 4 * len(inputs), where
            assert json.dumps(last.history).count("Working.") == 2 * len(inputs), where
        else:
            assert life.runs == [], where
