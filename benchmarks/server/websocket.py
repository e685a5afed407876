"""Answers over a WebSocket: all at once, or paced for a crowd."""

import asyncio
import time
from functools import lru_cache

from websockets.frames import Frame, Opcode

from benchmarks.script import STAMP_WIDTH, Script
from benchmarks.server.responses import compact, events

_BEFORE_DELTAS = 4
_GROUPS = 20  # a crowd's deltas are spread over each interval, not sent in step


def framed(opcode: Opcode, payload: bytes) -> bytes:
    """One frame from the server."""
    return Frame(opcode, payload).serialize(mask=False)


@lru_cache(maxsize=1024)
def answer(script: Script, cue: int) -> bytes:
    """Every frame of a response."""
    return b"".join(_frames(script, cue))


def _frames(script: Script, cue: int) -> list[bytes]:
    return [framed(Opcode.TEXT, compact(event)) for event in events(script, cue)]


async def pace(script: Script, crowd: list[asyncio.Transport]) -> None:
    """Send each socket its deltas on schedule. A delta's text is the time when it left."""
    frames = _frames(script, 0)
    after_deltas = _BEFORE_DELTAS + script.deltas
    for socket in crowd:
        socket.write(b"".join(frames[:_BEFORE_DELTAS]))
    # Clients get time to finish opening, so that delays are those of steady streaming.
    due = time.monotonic() + 0.1 + len(crowd) / 500
    for frame in frames[_BEFORE_DELTAS:after_deltas]:
        before, _, after = frame.partition(b"~" * STAMP_WIDTH)
        for group in range(_GROUPS):
            await asyncio.sleep(due - time.monotonic())
            due += 1 / script.rate / _GROUPS
            for socket in crowd[group::_GROUPS]:
                if not socket.is_closing():
                    socket.write(b"%s%0*d%s" % (before, STAMP_WIDTH, time.monotonic_ns(), after))
    await asyncio.sleep(0.5)
    for socket in crowd:
        socket.write(b"".join(frames[after_deltas:]))
