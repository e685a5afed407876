"""The log grows with what is new."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import DIALECTS, converse
from turnfold import external_tool, replay, tool, trim
from turnfold.engine import decode, encode, events, fold
from turnfold.engine.log.codec import decode_log
from turnfold.engine.log.echoes import Echoes
from turnfold.stores import JsonlStore, MemoryStore
from turnfold.testing import Call, Rewrite, Rule, Say, SimulatedProvider

INSTRUCTIONS = "Be exact. " * 1000
TOOLS = [external_tool(f"tool_{n}", description=f"Does job {n}. " * 60) for n in range(50)]


def size(store):
    return sum(map(len, store.read("s")))


def echoing(request):
    """Repeats the request's instructions and tools in each frame of the whole response."""
    echo = {name: request.body[name] for name in ("instructions", "tools")}
    return Rewrite(lambda e: [e | {"response": e["response"] | echo} if "response" in e else e])


def ask(text="Go"):
    return lambda session: session.send(text)


@pytest.mark.parametrize("from_snapshot", [False, True])
def test_echoed_instructions_and_tools_are_logged_once_and_read_back_whole(from_snapshot, tmp_path):
    store, heard = JsonlStore(tmp_path), []
    options = {"store": store, "instructions": INSTRUCTIONS, "tools": TOOLS}
    options["listeners"] = [lambda event, _: heard.append(event)]
    transport = SimulatedProvider(lambda _: Say("Done."), rules=[Rule(echoing)]).transport()
    converse(transport, ask("x" * 200_000 if from_snapshot else "Go"), **options)
    with closing(store.open("s")) as writer:
        assert from_snapshot <= (writer.load_snapshot() is not None)
    before = size(store)
    _, log = converse(transport, ask(), **options)
    assert size(store) - before < 10_000 < len(INSTRUCTIONS) * str(log[-8:]).count("instructions")
    assert log == heard
    assert fold(map(decode, store.read("s"))) == fold(log)


VALUES = st.sampled_from([json.dumps(f"{n}\ud83d" * 200) for n in range(40)] + ["[", "1", '"'])
FRAMES = st.lists(st.sampled_from(['"tools":', '"instructions": ', "\ude00", "}"]) | VALUES)


@given(st.lists(st.lists(FRAMES.map("".join), max_size=3), max_size=30))
def test_any_frames_come_back_as_they_do_with_no_echoes(batches):
    log = [events.Received(1, tuple(frames), seq=seq) for seq, frames in enumerate(batches, 1)]
    echoes = Echoes()
    records = [encode(event, echoes) for event in log]
    assert list(decode_log(records, "s")) == [decode(encode(event)) for event in log]


def test_more_echoes_than_are_remembered_come_back_too():
    frames = [json.dumps({"tools": [n % 50] * 200}) for n in range(200)]
    log = [events.Received(1, (frame, frame), seq=seq) for seq, frame in enumerate(frames, 1)]
    echoes = Echoes()
    assert list(decode_log([encode(event, echoes) for event in log], "s")) == log


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_sliding_window_logs_only_the_new_turn(dialect):
    history = [
        {"role": role, "content": f"{n} " * 300}
        for n in range(120)
        for role in ("user", "assistant")
    ]
    store, sizes = MemoryStore(), []

    async def slide(session):
        for _ in range(3):
            await session.send("y" * 600)
            await session.compact(trim(session.state.history, 240, dialect=dialect))
            sizes.append(size(store))

    provider = SimulatedProvider(lambda _: Say("z" * 600))
    _, log = converse(provider.transport(dialect), slide, store=store, history=history)
    assert fold(log).history.size > 200_000
    assert sizes[2] - sizes[1] < 10_000


@pytest.mark.parametrize("dialect", DIALECTS)
def test_after_pruning_each_text_stands_once(dialect):
    async def read(path: str) -> str:
        return "result " * 500

    steps = [Call("read", {"path": "argument " * 500}), Say("answer " * 500, deltas=500)]
    store = MemoryStore()
    converse(SimulatedProvider(steps).transport(dialect), store=store, tools=[tool(read)])
    replay.prune(store)
    text = "".join(store.read("s"))
    assert [text.count(word) for word in ("result result", "answer answer")] == [250, 250]
    assert text.count("argument argument") <= 500  # Anthropic's items hold them as an object
