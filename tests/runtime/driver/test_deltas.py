"""Deltas that come one at a time are shown at once, and logged together."""

import pytest
import trio

from support.scenes import DIALECTS, converse
from turnfold import Discard, TextDelta, replay
from turnfold.engine import events, fold
from turnfold.testing import Drop, Say, SimulatedProvider

TEXT = "word " * 100


def streamed(dialect, watch, **options):
    async def act(session):
        async with session.stream("Go") as updates:
            async for update in updates:
                await watch(session, update)

    provider = SimulatedProvider([Say(TEXT, deltas=100)], pace=0.02, **options)
    return converse(provider.transport(dialect), act)[1]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_each_is_shown_when_it_comes_and_the_state_has_it(dialect):
    times, shown = [], []

    async def watch(session, update):
        if isinstance(update, TextDelta):
            times.append(trio.current_time())
            shown.append(update.text)
            assert session.state.draft.text == "".join(shown)

    log = streamed(dialect, watch)
    assert (len(set(times)), "".join(shown)) == (100, TEXT)
    assert sum(isinstance(event, events.Received) for event in log) < 12
    played = replay.play(log, speed=float("inf"))
    assert [update.text for update in played if isinstance(update, TextDelta)] == shown


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_drop_takes_back_all_that_was_shown(dialect):
    screen = []

    async def watch(_, update):
        if isinstance(update, TextDelta):
            screen.append(update.text)
        elif isinstance(update, Discard):
            assert update.text == "".join(screen) != ""
            screen.clear()

    streamed(dialect, watch, faults=[Drop(40)])
    assert "".join(screen) == TEXT


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_stop_keeps_all_that_was_shown(dialect):
    shown = []

    async def watch(session, update):
        if isinstance(update, TextDelta):
            shown.append(update.text)
            if len(shown) == 37:
                await session.stop()

    assert fold(streamed(dialect, watch)).turn.response.text == "".join(shown) == "word " * 37
