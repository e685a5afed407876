"""Reading what turnfold wrote in real sessions with the loopback server."""

import json
from contextlib import closing
from pathlib import Path
from typing import Any

from benchmarks.contenders.ours import settings
from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT
from turnfold import State, open_session
from turnfold.engine import fold
from turnfold.engine.events import Received
from turnfold.engine.log.codec import decode_log
from turnfold.stores import JsonlStore


async def converse(this: Round, turns: int, **where: Any) -> None:
    """Hold a conversation, and leave it in the store."""
    options = settings(this, CHAT, **where)
    async with open_session("bench", **options) as session:
        for turn in range(turns):
            await session.send(CHAT.prompt(turn))


async def written(this: Round, turns: int) -> Path:
    """A JSONL folder that holds such a conversation. It is written once for the whole run."""
    folder = this.shared / f"turnfold-{turns}"
    if not folder.exists():
        await converse(this, turns, store=folder)
    return folder


def _check(state: State, turns: int) -> None:
    found = len(state.history), state.history[-1]["content"][0]["text"]
    expect("items and last text", found, (4 * turns, CHAT.text()))


async def reopen(this: Round, turns: int, as_dicts: bool, store: str | Path | None = None) -> None:
    """Open a stored session as its writer, and perhaps parse every item."""
    options = settings(this, CHAT, store=store or await written(this, turns))
    with this.timed():
        async with open_session("bench", **options) as session:
            items = list(session.state.history) if as_dicts else session.state.history
            this.stop()
    expect("items", len(items), 4 * turns)
    _check(session.state, turns)


async def fold_log(this: Round, turns: int) -> None:
    """Read, verify, decode and fold every record, with no snapshot. The unit is a frame."""
    with closing(JsonlStore(await written(this, turns))) as store:
        log = decode_log(store.read("bench"), "bench")
        sizes = [len(event.frames) for event in log if isinstance(event, Received)]
        with this.timed():
            state = fold(decode_log(store.read("bench"), "bench"))
            this.stop(sum(sizes))
    _check(state, turns)


async def parse_items(this: Round, turns: int) -> None:
    """The floor of `reopen` with dicts: one `json.loads` of a history that is in memory."""
    options = settings(this, CHAT, store=await written(this, turns))
    async with open_session("bench", **options) as session:
        text = f"[{','.join(session.state.history.texts)}]"
    with this.timed():
        items = json.loads(text)
    expect("items", len(items), 4 * turns)
