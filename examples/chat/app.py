"""A chat application on `turnfold.service`. It needs `fastapi` and `uvicorn`.

    python examples/chat/app.py                                     # a simulated model
    PROVIDER_URL=https://api.openai.com/v1/responses MODEL=gpt-5.4 python examples/chat/app.py

API_KEY, STORE, PORT and HOSTS are optional. Start as many as you like on one STORE: each serves any
request, and finishes the turns of one that dies.
"""

import hashlib
import logging
import os
import secrets
from asyncio import CancelledError
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Annotated, Any

import uvicorn
from fastapi import Body, Cookie, Depends, FastAPI, Header, HTTPException, Request, params
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import FileResponse, JSONResponse
from fastapi.sse import EventSourceResponse
from fastapi.staticfiles import StaticFiles
from model import options

from turnfold import ConnectionChanged, SessionNotFound, UsageError
from turnfold.frontends import ag_ui, read_chat
from turnfold.service import open_service
from turnfold.stores import open_store

PAGE = Path(__file__).parent / "page"
POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, Any]]:
    """Makes this process a worker, and gives each request the service and its store."""
    with closing(open_store(os.environ.get("STORE", "chat.db"))) as store:
        async with open_service(store, options()) as service:
            yield {"service": service, "store": store}


def refuse_other_sites(request: Request, x_chat: Annotated[str, Header()] = "") -> None:
    """Refuses a POST that lacks our header, which no other site can make a browser send."""
    if request.method != "GET" and not x_chat:
        raise HTTPException(403, "This request did not come from the chat's page.")


app = FastAPI(lifespan=lifespan, dependencies=[Depends(refuse_other_sites)], openapi_url=None)
hosts = os.environ.get("HOSTS", "localhost,127.0.0.1").split(",")
app.add_middleware(TrustedHostMiddleware, allowed_hosts=hosts)
app.mount("/page", StaticFiles(directory=PAGE))


def user_of(visitor: Annotated[str, Cookie()] = "") -> str:
    """Returns the user's id. Here each browser is a user: put your own login in its place."""
    if not visitor:
        raise HTTPException(401, "Reload the page, with cookies allowed.")
    return hashlib.sha256(visitor.encode()).hexdigest()[:32]  # so the database holds no cookie


User = Annotated[str, Depends(user_of)]


def session_of(user: User, chat: Annotated[str, params.Path(pattern=r"^[a-z0-9-]{1,40}$")]) -> str:
    """Returns the session's id. The user's is part of it, so no request can name another's."""
    return f"{user}/{chat}"


Session = Annotated[str, Depends(session_of)]


@app.get("/")
def page(request: Request, visitor: Annotated[str, Cookie()] = "") -> FileResponse:
    """Serves the page, and gives a new browser its cookie."""
    headers = {"content-security-policy": POLICY, "cache-control": "no-store"}
    response = FileResponse(PAGE / "index.html", headers=headers)
    visitor, secure = visitor or secrets.token_urlsafe(32), request.url.scheme == "https"
    response.set_cookie("visitor", visitor, 365 * 86400, httponly=True, secure=secure)
    return response


@app.get("/chats")
async def chats(request: Request, user: User) -> list[dict[str, str]]:
    """Lists the user's chats, newest activity first."""
    found = await request.state.service.sessions(where={"user": user})
    return [{"id": s.session.partition("/")[2], "title": s.metadata["title"]} for s in found]


@app.get("/chats/{chat}/events", response_class=EventSourceResponse)
async def events(request: Request, session: Session) -> AsyncIterator[dict[str, Any]]:
    """Sends AG-UI events: a run for each turn, which opens with a snapshot of the whole chat."""
    while True:
        chat = await read_chat(request.state.store, session)
        async with request.state.service.watch(session, after=chat.cursor) as updates:
            async for event in ag_ui.rejoin(chat, session, secrets.token_hex(8)).events(updates):
                yield event
            async for _, update in updates:  # Wait until something new begins.
                if not isinstance(update, ConnectionChanged) or update.connection.status == "open":
                    break


@app.post("/chats/{chat}/send")
async def send(
    request: Request,
    user: User,
    session: Session,
    key: Annotated[str, Body(max_length=40)],
    text: Annotated[str, Body(max_length=100_000)],
) -> None:
    """Adds a message once, however often its key comes. The turn goes on if the browser leaves."""
    metadata = {"user": user, "title": text[:60]}
    await request.state.service.submit(session, text, key=key, metadata=metadata)


@app.post("/chats/{chat}/stop")
async def stop(request: Request, session: Session) -> None:
    """Ends the turn, on whichever worker it runs."""
    await request.state.service.stop(session)


@app.post("/chats/{chat}/answer")
async def answer(
    request: Request,
    session: Session,
    key: Annotated[str, Body()],
    approved: Annotated[bool, Body()],
) -> None:
    """Approves or denies a call."""
    service = request.state.service
    await (service.approve if approved else service.deny)(session, key)


@app.exception_handler(SessionNotFound)
@app.exception_handler(UsageError)
def refuse(request: Request, error: Exception) -> JSONResponse:
    """Answers a request that cannot be carried out."""
    if isinstance(error, SessionNotFound):
        return JSONResponse({"detail": "There is no such chat."}, 404)
    return JSONResponse({"detail": str(error)}, 400)


if __name__ == "__main__":
    # An event stream never ends by itself, so a shutdown cancels it. That needs no traceback.
    logging.getLogger("uvicorn.error").addFilter(
        lambda record: not (record.exc_info and record.exc_info[0] is CancelledError)
    )
    uvicorn.run(app, port=int(os.environ.get("PORT", 8000)), timeout_graceful_shutdown=1)
