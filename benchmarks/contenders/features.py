"""turnfold's work on long sessions, at a usual size and at ten times that. Times are totals."""

from shutil import copytree
from typing import Any

from benchmarks import format1, histories
from benchmarks.contenders import our_logs
from benchmarks.contenders.ours import settings
from benchmarks.contenders.survey import MESSAGES, TURNS, both_sizes
from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT, KEY, MODEL, Script
from turnfold import State, Target, open_session, replay, translate

_ANSWER = Script(deltas=50)


async def open_format1(this: Round) -> None:
    """Opens a log that release 0.1.0 could have written, with one frame to an event."""
    for scale, part in both_sizes(this):
        format1.write(part.folder, TURNS * scale)
        await our_logs.reopen(part, TURNS * scale, as_dicts=True, store=part.folder)


async def prune(this: Round) -> None:
    """Drops the frames of a stored session."""
    for scale, part in both_sizes(this):
        store = copytree(await our_logs.written(part, TURNS * scale), part.folder / "store")
        with part.timed():
            [done] = replay.prune(store, "bench")
        expect("a much smaller log", done.size_after < done.size_before / 2, True)


async def page(this: Round) -> None:
    """Draws a stored session as a web page."""
    for scale, part in both_sizes(this):
        store = await our_logs.written(part, TURNS * scale)
        with part.timed():
            html = replay.to_html(replay.read_log(store, "bench"))
        expect("the last prompt shown", CHAT.prompt(TURNS * scale - 1) in html, True)


def translation(this: Round) -> None:
    """Translates a Responses history in memory for Anthropic."""
    for scale, part in both_sizes(this):
        history = histories.responses(MESSAGES * scale)
        with part.timed():
            translated = translate(history, "anthropic", "responses")
        expect("messages", len(translated.messages), len(history))


async def export(this: Round) -> None:
    """Reads a stored Responses session, and gives its history for Chat Completions."""
    for scale, part in both_sizes(this):
        await _store_history(part, MESSAGES * scale)
        with part.timed():
            messages = replay.export(replay.read_log(part.folder, "bench"), "chat")
        expect("messages", len(messages), MESSAGES * scale)


async def compaction(this: Round, items: int = MESSAGES, grows: bool = True) -> None:
    """Runs a turn that must first summarise a history which nearly fills the window."""
    for scale, part in both_sizes(this):
        tokens = await _store_history(part, items * scale) // 4
        window = tokens * 11 // 10 if grows else tokens // scale // 2
        state = await _turn(part, _ANSWER, context_window=window)
        expect("a shorter history", len(state.history) < items * scale / 2, True)


async def compaction_in_parts(this: Round) -> None:
    """The same for a shorter history that takes 2 windows, and 20 at ten times the size."""
    await compaction(this, items=200, grows=False)


async def failover(this: Round) -> None:
    """Runs a turn that Anthropic's API takes over from a Responses server with no quota."""
    url = _ANSWER.url("http", this.port, "/messages")
    for scale, part in both_sizes(this):
        await _store_history(part, MESSAGES * scale)
        fallbacks = [Target(model=MODEL, url=url, api_key=KEY)]
        state = await _turn(part, Script(down=1), fallbacks=fallbacks, auto_compact=False)
        found = state.settings.dialect, len(state.history)
        expect("dialect and messages", found, ("anthropic", MESSAGES * scale + 2))


async def _store_history(this: Round, items: int) -> int:
    """Stores a session of this many items, and returns their size."""
    history = histories.responses(items)
    for question in history[::4]:  # so that the server finds a cue in any part that is summarised
        question["content"] += _ANSWER.prompt()
    async with open_session("bench", history=history, **settings(this, _ANSWER, "http")) as session:
        return session.state.history.size


async def _turn(this: Round, script: Script, **options: Any) -> State:
    options = settings(this, script, "http", **options)
    with this.timed():
        async with open_session("bench", **options) as session:
            reply = await session.send(_ANSWER.prompt())
    this.check(_ANSWER, reply.text)
    return session.state
