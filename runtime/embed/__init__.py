"""Puts the engine under an agent that another framework, or a bare SDK, drives.

    client = AsyncOpenAI(http_client=embed.AsyncClient())      retries and history repair

    @embed.once                                                a tool that runs once for each call
    async def charge(cents: int) -> str: ...

    async with embed.run("order-17", store="sessions.db"):     a log, from which a second run
        await Runner.run(agent, "Charge 5 dollars")            gets all that the first finished

The program that does this is called the host. Its own threads and tasks do all the network I/O,
with its own settings, and run its tools: see `http` and `tools`. They report to
ordinary sessions, whose drivers live on the event loops in `background`: see `runs` and `sessions`.
"""

from turnfold.embed.blocks import run
from turnfold.embed.http.clients import AsyncClient, Client
from turnfold.embed.tools.guards import once

__all__ = ["AsyncClient", "Client", "once", "run"]
