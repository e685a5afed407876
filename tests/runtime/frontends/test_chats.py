"""A log reads as the chat that its user saw."""

import pytest
import trio

from support.scenes import LOOP, record, save
from turnfold import ProviderError, UsageError, replay
from turnfold.engine.events import Pruned
from turnfold.frontends import ag_ui, ai_sdk, chat_of, read_chat
from turnfold.stores import MemoryStore
from turnfold.testing import Drop, Error, Say


def texts(chat):
    return [(message["role"], message.get("content")) for message in ag_ui.messages(chat)]


def test_input_during_a_turn_stands_where_the_model_saw_it():
    async def act(session):
        async with trio.open_nursery() as tasks:
            tasks.start_soon(session.send, "Go")
            await trio.sleep(0.5)
            await session.send("Hurry", key="m2")

    chat = chat_of(record(act=act))
    assert texts(chat)[2:] == [("tool", "did 1"), ("user", "Hurry"), ("assistant", "All is done.")]
    assert chat.turns[1].key == "m2" and not chat.running


def test_a_failure_that_was_resumed_is_not_shown():
    async def act(session):
        with pytest.raises(ProviderError):
            await session.send("Go")
        await session.resume()
        await session.send("More")

    chat = chat_of(record([Error("insufficient_quota"), Say("One."), Say("Two.")], act=act))
    assert [turn.outcome.text for turn in chat.turns] == ["One.", "Two."]


def test_a_pruned_log_gives_the_same_chat(tmp_path):
    log, place = record(LOOP, [None, Drop("text")]), str(tmp_path / "sessions.db")
    save(log, place)
    replay.prune(place, "s")
    assert Pruned in map(type, replay.read_log(place, "s"))
    assert texts(trio.run(read_chat, place, "s")) == texts(chat_of(log))


def test_a_session_with_no_log_has_no_turns():
    chat = trio.run(read_chat, MemoryStore(), "s")
    assert (chat.running, ai_sdk.messages(chat), ag_ui.messages(chat)) == (False, [], [])
    kinds = [event["type"] for event in ag_ui.rejoin(chat, "s", "run").start()]
    assert kinds == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    with pytest.raises(UsageError, match="204"):
        ai_sdk.rejoin(chat)


@pytest.mark.parametrize("messages", [None, [1], [{}], [{"id": 1, "role": "user"}], "text"])
def test_malformed_messages_are_refused(messages):
    with pytest.raises(UsageError, match="messages must be"):
        ag_ui.Encoder("s", "run", messages)
