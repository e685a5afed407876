"""A web service that streams each turn to its client, and finishes its turns after a restart.

    STORE=sessions.db PROVIDER_URL=ws://... uvicorn fastapi_service:app

Run as a script, it starts a simulated provider and the service, kills the service in the middle
of an answer, and starts it again. It needs `fastapi` and `uvicorn`. It has no authentication: a
real service must check that the caller owns the session.
"""

import asyncio
import json
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated
from urllib.request import ProxyHandler, Request, build_opener

from fastapi import Body, FastAPI
from fastapi.responses import StreamingResponse

from turnfold import CallFinished, Discard, Session, TextDelta, TurnfoldError, open_session
from turnfold.engine import decode, fold
from turnfold.stores import open_store
from turnfold.testing import Call, Say, SimulatedProvider, Stall

turns: set[asyncio.Task[None]] = set()


def charge(order: int) -> str:
    """Charge the customer for an order."""
    print(f"service: charged order {order}", flush=True)
    return "charged"


def session_for(name: str) -> AbstractAsyncContextManager[Session]:
    """Open one of the service's sessions."""
    url = os.environ["PROVIDER_URL"]
    return open_session(name, store=app.state.store, model="any", url=url, tools=[charge])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    """Share one store, and finish what the last process left unfinished."""
    with closing(open_store(os.environ["STORE"])) as app.state.store:
        if Path(os.environ["STORE"]).exists():
            await asyncio.gather(*map(finish, app.state.store.sessions()))
        yield
        await asyncio.gather(*turns)


async def finish(name: str) -> None:
    """Resume a session's turn, if it has one. One that fails must not keep the service down."""
    try:
        async with session_for(name) as session:
            await session.resume()
    except TurnfoldError as error:
        print(f"service: could not finish {name!r}: {error}", file=sys.stderr)


app = FastAPI(lifespan=lifespan)


@app.post("/sessions/{name}")
async def say(name: str, text: Annotated[str, Body(embed=True)]) -> StreamingResponse:
    """Stream a turn as JSON lines. It has its own task, so it outlives a client that leaves."""
    lines: asyncio.Queue[dict[str, str] | None] = asyncio.Queue()

    async def run_turn() -> None:
        try:
            async with session_for(name) as session, session.stream(text) as updates:
                async for update in updates:
                    match update:
                        case TextDelta(delta):
                            lines.put_nowait({"text": delta})
                        case Discard(lost):
                            lines.put_nowait({"discard": lost})
                        case CallFinished(call):
                            lines.put_nowait({"tool": call.name})
        except TurnfoldError as error:
            lines.put_nowait({"error": type(error).__name__})
        finally:
            lines.put_nowait(None)

    async def body() -> AsyncIterator[str]:
        while line := await lines.get():
            yield json.dumps(line) + "\n"

    turns.add(task := asyncio.create_task(run_turn()))
    task.add_done_callback(turns.discard)
    return StreamingResponse(body(), media_type="application/x-ndjson")


@app.get("/sessions/{name}")
def look(name: str) -> dict[str, str | None]:
    """Say how the last turn stands. Reading a log needs no ownership."""
    turn = fold(map(decode, app.state.store.read(name))).turn
    return {"status": turn.status, "text": turn.response and turn.response.text}


@contextmanager
def service(listener: socket.socket, **settings: str) -> Iterator[None]:
    """Run the service in a process that is killed, with no warning, when the block ends."""
    here, fd = Path(__file__), listener.fileno()
    command = [sys.executable, "-m", "uvicorn", f"{here.stem}:app", f"--app-dir={here.parent}"]
    command += [f"--fd={fd}", "--log-level=warning"]
    with subprocess.Popen(command, env=os.environ | settings, pass_fds=[fd]) as process:
        try:
            yield
        finally:
            process.kill()


def main() -> None:
    """Be the client of a service that is killed in the middle of its answer."""
    script = [Call("charge", {"order": 17}), Stall("text"), Say("Order 17 is paid.")]
    fetch = build_opener(ProxyHandler({})).open
    with (
        SimulatedProvider(script) as provider,
        TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        settings = {"STORE": f"{folder}/sessions.db", "PROVIDER_URL": provider.url}
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/sessions/order-17"
        post = Request(url, b'{"text": "Pay order 17."}', {"content-type": "application/json"})
        with service(listener, **settings):
            answer = fetch(post, timeout=60)
            for _ in range(2):
                print("client:", answer.readline().decode().strip(), flush=True)
        answer.close()
        print("the service was killed", flush=True)
        with service(listener, **settings), fetch(url, timeout=60) as answer:
            print("client:", answer.read().decode(), flush=True)


if __name__ == "__main__":
    main()
