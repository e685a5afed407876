"""A worker with the usual agent. It runs until its input closes."""

import sys
from typing import Any

import anyio

from benchmarks import agent
from benchmarks.script import KEY, MODEL, result_of
from turnfold import tool
from turnfold.service import open_service


async def step(n: int) -> str:
    """Do step n."""
    return result_of(n)


def options(url: str) -> dict[str, Any]:
    """Returns the keywords of the usual agent."""
    tools = [tool(function) for function in (step, *agent.SPARE_TOOLS)]
    usual = {"model": MODEL, "api_key": KEY, "instructions": agent.INSTRUCTIONS}
    return usual | {"url": url, "tools": tools}


async def work(place: str, url: str, max_turns: str = "100") -> None:
    """Serves the sessions in `place`."""
    async with open_service(place, options(url), max_turns=int(max_turns)):
        print("ready", flush=True)
        await anyio.to_thread.run_sync(sys.stdin.read)


if __name__ == "__main__":
    anyio.run(work, *sys.argv[1:])
