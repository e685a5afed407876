"""Reading what turnfold wrote in real sessions with the loopback server."""

import json
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any, Literal

from benchmarks.contenders.ours import settings
from benchmarks.rounds import Round, expect
from benchmarks.script import CHAT, KEY
from turnfold import State, open_session
from turnfold.engine import fold
from turnfold.engine.checksum import is_whole
from turnfold.engine.events import Received
from turnfold.engine.log.codec import EVENT_TYPES, converter, decode_log
from turnfold.stores import JsonlStore
from turnfold.transports import Endpoint, Link, transport_for


class _Trickle:
    """A transport that hands frames over singly, as when a model writes slower than we read."""

    route: Literal["websocket"] = "websocket"
    _link: Link

    def __init__(self, url: str) -> None:
        self._transport = transport_for(Endpoint(url, api_key=KEY))
        self._ready: deque[str] = deque()

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Link]:
        async with self._transport.connect() as self._link:
            yield self

    async def send(self, text: str) -> None:
        await self._link.send(text)

    async def receive(self) -> Sequence[str]:
        if not self._ready:
            self._ready += await self._link.receive()
        return [self._ready.popleft()]

    async def aclose(self) -> None:
        await self._transport.aclose()


async def converse(this: Round, turns: int, *, singly: bool = False, **where: Any) -> None:
    """Hold a conversation, and leave it in the store."""
    options = settings(this, CHAT, **where)
    if singly:
        options["transport"] = _Trickle(options.pop("url"))
    async with open_session("bench", **options) as session:
        for turn in range(turns):
            await session.send(CHAT.prompt(turn))


async def written(this: Round, turns: int, *, singly: bool = False) -> Path:
    """A JSONL folder that holds such a conversation. It is written once for the whole run."""
    folder = this.shared / f"turnfold-{turns}-{singly}"
    if not folder.exists():
        await converse(this, turns, singly=singly, store=folder)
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


async def fold_log(this: Round, turns: int, singly: bool) -> None:
    """Read, verify, decode and fold every record, with no snapshot.

    The unit is an event if each holds one frame, and otherwise a frame.
    """
    with closing(JsonlStore(await written(this, turns, singly=singly))) as store:
        log = decode_log(store.read("bench"), "bench")
        sizes = [len(event.frames) for event in log if isinstance(event, Received)]
        expect("one frame to an event", max(sizes) == 1, singly)
        with this.timed():
            state = fold(decode_log(store.read("bench"), "bench"))
            this.stop(state.seq if singly else sum(sizes))
    _check(state, turns)


async def parse_log(this: Round, turns: int) -> None:
    """The floor of `fold_log`: read the records, and parse each one and the frame in it.

    The floors skip the few frames that are kept in pieces around an echo.
    """
    with closing(JsonlStore(await written(this, turns, singly=True))) as store, this.timed():
        count = 0
        for record in store.read("bench"):
            count += 1
            for frame in json.loads(record).get("frames", ()):
                if isinstance(frame, str):
                    json.loads(frame)
        this.stop(count)


async def structure_log(this: Round, turns: int) -> None:
    """A plain fold with no reducer: the checksum, `json`, cattrs and one frozen state an event."""
    parse, state = json.JSONDecoder().raw_decode, State()
    parts = state.settings, state.connection, state.conversation, state.turn
    hooks = {name: converter.get_structure_hook(kind) for name, kind in EVENT_TYPES.items()}
    with closing(JsonlStore(await written(this, turns, singly=True))) as store, this.timed():
        for record in filter(is_whole, store.read("bench")):
            data = parse(record)[0]
            if "frames" in data:
                data["frames"] = [f for f in data["frames"] if isinstance(f, str) and parse(f)]
            event = hooks[data["type"]](data, None)
            state = State(event.seq, event.at, *parts)
        this.stop(state.seq)


async def parse_items(this: Round, turns: int) -> None:
    """The floor of `reopen` with dicts: one `json.loads` of a history that is in memory."""
    options = settings(this, CHAT, store=await written(this, turns))
    async with open_session("bench", **options) as session:
        text = f"[{','.join(session.state.history.texts)}]"
    with this.timed():
        items = json.loads(text)
    expect("items", len(items), 4 * turns)
