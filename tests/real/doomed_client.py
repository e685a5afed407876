"""Sends a prompt, and kills its own process in the tool or at the first text of the answer."""

import json
import os
import signal
import sys

import trio

from turnfold import TextDelta, open_session


def count(fruit: str) -> int:
    """Count the fruit in the bowl."""
    print("counting", fruit, flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


async def main(prompt, with_tool, options):
    async with (
        open_session("s", tools=[count] if with_tool else [], **options) as session,
        session.stream(prompt) as updates,
    ):
        async for update in updates:
            if isinstance(update, TextDelta) and not with_tool:
                os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    trio.run(main, *json.load(sys.stdin))
