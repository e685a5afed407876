"""One small job, on every route, for the tests that put faults and crashes in its way."""

from contextlib import closing

import anyio

from turnfold import Discard, RetryPolicy, TextDelta, open_session, tool
from turnfold.engine import decode
from turnfold.stores import open_store
from turnfold.testing import Answer, Call, Say

DIALECT_OF = {
    "socket": "responses",
    "responses": "responses",
    "chat": "chat",
    "anthropic": "anthropic",
}
"""The WebSocket, and each dialect over HTTP."""
ROUTES = list(DIALECT_OF)
HTTP_ROUTES = ROUTES[1:]

QUICK = RetryPolicy(delays=(0.001,))
"""The default policy with its waits shortened."""

ANY_OBJECT = {"type": "object"}
"""A ready schema, which is quicker than reading a signature at every opening."""

ALL_TEXT = "Starting step 1.Starting step 2.All done."


def two_steps(request):
    """A script of three responses to a turn: two that talk and call `step`, and the reply."""
    n = request.results_since_user + 1
    if n > 2:
        return Say("All done.")
    return Answer(Say(f"Starting step {n}.", reasoning="Thinking."), Call("step", {"n": n}))


def url_of(provider, route):
    return provider.url if route == "socket" else provider.url_for(route)


def in_memory(provider, route="socket"):
    """The options that reach a provider without a socket."""
    dialect = DIALECT_OF[route]
    transport = provider.transport(dialect, "websocket" if route == "socket" else "http")
    return {"transport": transport, "dialect": dialect}


def log_of(store, session="trial"):
    """A session's events, from a store or from its path or URL."""
    if hasattr(store, "sessions"):
        return [decode(record) for record in store.read(session)]
    with closing(open_store(store)) as opened:
        return log_of(opened, session)


async def until(condition):
    """Wait for something that another thread or task brings about."""
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.002)


class Trial:
    """Runs turns as a streaming host would, and keeps what its tool did and its user saw."""

    def __init__(self, provider, route="socket"):
        self.provider = provider
        self.route = route
        self.ran = []
        self.screen = ""
        self.updates = []
        self.events = []

    async def step(self, n: int) -> str:
        """Do step n."""
        self.ran.append(n)
        return f"did {n}"

    def open(self, **options):
        if "transport" not in options:
            url = options.get("url") or url_of(self.provider, self.route)
            options = {"url": url, "retry": QUICK} | options
        listeners = [lambda event, _: self.events.append(event)]
        defaults = {
            "model": "any",
            "tools": [tool(self.step, parameters=ANY_OBJECT)],
            "listeners": listeners,
        }
        return open_session("trial", **defaults | options)

    async def turn(self, session, text="Go"):
        async with session.stream(text) as updates:
            async for update in updates:
                self.updates.append(update)
                if isinstance(update, TextDelta):
                    self.screen += update.text
                elif isinstance(update, Discard):
                    assert self.screen.endswith(update.text)
                    self.screen = self.screen.removesuffix(update.text)
            return await updates.reply()

    async def run(self, **options):
        async with self.open(**options) as session:
            return await self.turn(session)

    def logged(self, kind):
        return [event for event in self.events if isinstance(event, kind)]

    def assert_whole(self, reply, turns=1):
        """The turns came out exactly as they would have with no fault."""
        assert (reply.text, reply.status) == ("All done.", "completed")
        assert self.screen == ALL_TEXT * turns
        assert self.ran == [1, 2] * turns
        assert not self.provider.rejections
        last = self.provider.requests[-1]
        assert last.user_texts == ["Go"] * turns
        assert [result.output for result in last.results] == ["did 1", "did 2"] * turns
        assert str(last.history).count("Starting step") == 2 * turns
