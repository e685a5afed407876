"""A program with a sub-agent, which kills itself at the point that its last argument names."""

import os
import signal
import sys

import anyio

from turnfold import current_call, open_session, tool

runtime, url, store, point = sys.argv[1:]
options = {"model": "any", "url": url, "store": store}


def reach(here):
    print(here, flush=True)
    if here == point:
        os.kill(os.getpid(), signal.SIGKILL)


def deploy() -> str:
    reach("deploy")
    return "deployed"


@tool(idempotent=True)
async def delegate(task: str) -> str:
    reach("before")
    async with open_session(current_call().key, tools=[deploy], **options) as agent:
        reply = await agent.send(task, key="task")
    reach("after")
    return reply.text


async def main():
    async with open_session("trial", tools=[delegate], **options) as session:
        print((await session.send("Go", key="job")).text)


anyio.run(main, backend=runtime)
