"""A program to kill, interrupt and race. It prints what it does, a line at a time."""

import asyncio
import os
import resource
import signal
import sys
import time
from pathlib import Path

import anyio
import trio

from turnfold import TextDelta, TurnfoldError, blocking, current_call, open_session

runtime, url, store, mode = sys.argv[1:]


def say(*words):
    # In one write, or another thread or Ctrl-C could cut the line in two.
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


async def step(n: int) -> str:
    """Do step n."""
    say("step", n, current_call().key)
    if mode == "hang":
        await anyio.sleep_forever()
    while mode == "busy":
        time.sleep(0.01)
    if mode == "fill":  # No file may grow from here on, as on a full disk.
        size = min(path.stat().st_size for path in Path(store).parent.rglob("*") if is_log(path))
        resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, resource.RLIM_INFINITY))
    return f"did {n}"


def is_log(path):
    return path.name.endswith((".jsonl", "-wal"))


options = {"model": "any", "tools": [step], "url": url, "store": store}


def show(update):
    if isinstance(update, TextDelta):
        say("text")


def wait_for_the_word(state):
    if mode == "race":
        say(state)
        input()


async def main():
    async with open_session("trial", **options) as session:
        wait_for_the_word("owner")
        async with session.stream("Go") as updates:
            async for update in updates:
                show(update)


def main_blocking():
    with blocking.open_session("trial", **options) as session, session.stream("Go") as updates:
        for update in updates:
            show(update)


signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
wait_for_the_word("ready")
try:
    if runtime == "trio":
        trio.run(main)
    elif runtime == "asyncio":
        asyncio.run(main())
    else:
        main_blocking()
except (KeyboardInterrupt, TurnfoldError) as error:
    say(type(error).__name__, error)
else:
    say("finished")
