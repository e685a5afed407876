"""Many sessions that stream at once: their delays, CPU time and memory."""

import re
import time
from array import array
from collections.abc import Awaitable, Callable
from pathlib import Path

import anyio

from benchmarks.rounds import Round, expect
from benchmarks.script import Script

KEPT_UP = 0.1
"""A reader has kept up if 99 deltas in 100 reached it within this many seconds."""

Hear = Callable[[str], None]
Speaker = Callable[[Script, str, Hear], Awaitable[None]]
"""Runs the session of this name, and passes each delta on as it comes."""


class Crowd:
    """One run of many sessions. Each delta's text says when the server sent it."""

    def __init__(self, sessions: int, deltas: int) -> None:
        self.script = Script(deltas=deltas, crowd=sessions)
        self._delays = array("f")
        self._longest = 0.0
        self._cpu_at_first = self._cpu_at_last = 0.0

    async def measure(self, this: Round, speak: Speaker) -> None:
        """Warm up with a few sessions, then run them all."""
        await Crowd(sessions=4, deltas=5)._run(speak)
        script, before = self.script, memory("VmRSS")
        total = script.crowd * script.deltas
        with this.timed(total):
            await self._run(speak)
        peak = memory("VmHWM")
        this.sample |= {
            "memory": peak,
            "growth": peak - before,
            "p99": sorted(self._delays)[total * 99 // 100],
            "steady": (self._cpu_at_last - self._cpu_at_first) / total,
            "pace": (script.deltas - 1) / script.rate / self._longest,
        }

    async def _run(self, speak: Speaker) -> None:
        async with anyio.create_task_group() as tasks:
            for number in range(self.script.crowd):
                tasks.start_soon(self._listen, speak, f"{number}-of-{self.script.crowd}")

    async def _listen(self, speak: Speaker, name: str) -> None:
        first = last = heard = 0

        def hear(delta: str) -> None:
            nonlocal first, last, heard
            sent = int(delta)
            self._delays.append((time.monotonic_ns() - sent) / 1e9)
            heard += sent > last
            first, last = first or sent, sent
            if heard == 1:
                self._cpu_at_first = self._cpu_at_first or time.process_time()
            elif heard == self.script.deltas:
                self._cpu_at_last = time.process_time()

        await speak(self.script, name, hear)
        expect("deltas in order", heard, self.script.deltas)
        self._longest = max(self._longest, (last - first) / 1e9)


def memory(field: str) -> int:
    # Not `getrusage`, whose peak a process inherits from the one that started it.
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024
