"""A program whose plain tool runs until a line comes on standard input. It prints what it does.

A "!" there is a Ctrl-C that lands in the tool's thread.
"""

import asyncio
import os
import signal
import sys
import threading

import anyio
import trio

from turnfold import CallStarted, blocking, open_session
from turnfold.cli import main as cli

began = threading.Event()


def step(n: int) -> str:
    """Do step n."""
    os.write(2, b"began\n")
    began.set()
    while os.read(0, 1) == b"!":
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
    return f"did {n}"


async def main():
    async with open_session("trial", **options) as session, session.stream("Go") as updates:
        async for update in updates:
            if leaves and isinstance(update, CallStarted):
                await anyio.to_thread.run_sync(began.wait)
                break
        session.subscribe(say_when_stopped)


async def in_a_child_task():
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(main)


def main_blocking():
    with blocking.open_session("trial", **options) as session, session.stream("Go") as updates:
        for update in updates:
            if leaves and isinstance(update, CallStarted):
                began.wait()
                break
        session.subscribe(say_when_stopped)


def say_when_stopped(event, state):
    if state.connection.stopped:
        os.write(2, b"closing\n")


def main_cli():
    with open(f"{store}/tools.py", "w") as file:  # noqa: PTH123
        file.write("import __main__\ndef step(n: int): return __main__.step(n)")
    cli(["run", "Go", "-m", "any", "-s", "trial", "--url", url, "--store", store, "-t", file.name])


runtime, url, store, mode = sys.argv[1:]
leaves = mode == "leave"
options = {"model": "any", "tools": [step], "url": url, "store": store}
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
try:
    {
        "trio": lambda: trio.run(main),
        "trio task": lambda: trio.run(in_a_child_task),
        "asyncio": lambda: asyncio.run(main()),
        "asyncio task": lambda: asyncio.run(in_a_child_task()),
        "blocking": main_blocking,
        "cli": main_cli,
    }[runtime]()
except* KeyboardInterrupt:
    sys.exit(130)
