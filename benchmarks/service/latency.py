"""How soon a dead worker's turn goes on, and how soon a delta reaches another process."""

import time
from random import Random

import anyio
from anyio.to_thread import run_sync

from benchmarks.script import STAMP_WIDTH, Script
from benchmarks.service.processes import Child
from turnfold import Discard, TextDelta, TurnFinished
from turnfold.service import open_service


async def takeovers(place: str, port: int, kills: int) -> list[float]:
    """Returns the seconds from each kill in mid-answer until a watcher has the next `Discard`."""
    script, times, chance = Script(deltas=1000, crowd=1, rate=20), [], Random(0)
    url = script.url("ws", port, "/responses")
    workers = [Child("service.worker", place, url)]
    try:
        async with open_service(place) as service:
            for number in range(kills):
                ticket = await service.submit(f"takeover{number}", script.prompt())
                async with service.watch(ticket.session) as updates:
                    while not isinstance((await anext(updates))[1], TextDelta):
                        pass
                    workers.append(await run_sync(Child, "service.worker", place, url))
                    await anyio.sleep(chance.random() / 2)
                    if (await service.info(ticket.session)).status != "running":
                        raise RuntimeError("the answer ended before the second worker had started")
                    killed = time.monotonic()
                    workers.pop(0).kill()
                    while not isinstance((await anext(updates))[1], Discard):
                        pass
                    times.append(time.monotonic() - killed)
                await service.delete(ticket.session)
    finally:
        for worker in workers:
            worker.kill()
    return times


async def delays(place: str, port: int, sessions: int, seconds: int, rate: int) -> list[float]:
    """Returns the seconds from the provider's write of each delta until its watcher has it."""
    script, found = Script(deltas=seconds * rate, crowd=sessions, rate=rate), []

    async def chat(session: str) -> None:
        async with service.watch(session) as updates:
            await service.submit(session, script.prompt())
            async for _, update in updates:
                if isinstance(update, TextDelta):
                    found.append((time.monotonic_ns() - int(update.text[:STAMP_WIDTH])) / 1e9)
                elif isinstance(update, TurnFinished):
                    break

    with Child("service.worker", place, script.url("ws", port, "/responses"), sessions):
        async with open_service(place) as service, anyio.create_task_group() as chats:
            for number in range(sessions):
                chats.start_soon(chat, f"delay{rate}-{number}")
    assert len(found) == sessions * script.deltas
    return found
