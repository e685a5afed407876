"""The engine with no driver: this loop owns the socket, the clock, the log and the tool."""

import json
import time
from contextlib import ExitStack
from uuid import uuid4

from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from turnfold import Result, RetryPolicy
from turnfold.engine import (
    Close,
    Event,
    Settings,
    State,
    ToolSpec,
    asking,
    decide,
    decode,
    encode,
    events,
    fold,
    reduce,
    stamp,
)
from turnfold.engine.commands import Action, Dial, HangUp, RunTool, Send, Wake
from turnfold.testing import Call, Drop, Say, SimulatedProvider


class Loop:
    """Logs facts, and does what the engine decides. Even retries are the engine's."""

    socket: ClientConnection | None = None

    def __init__(self) -> None:
        self.state = State()
        self.link = ExitStack()
        self.log: list[str] = []  # a real host writes to disk, and syncs `events.DURABLE`

    def record(self, event: Event) -> None:
        """Log an event, and fold it in."""
        event = stamp(self.state, event, time.time())
        self.log.append(encode(event))
        self.state = reduce(self.state, event)

    def run(self, fact: Event) -> None:
        """Take in a fact, and go on until the turn is over and nothing is due."""
        self.record(fact)
        while True:
            match decide(self.state):
                case [Wake(at)]:
                    self.record(self.wait(max(at - time.time(), 0)))
                case [action, *_] if not isinstance(action, Wake):
                    self.record(action.intent)  # always before the effect
                    self.perform(action)
                case _ if self.state.turn.status == "running":
                    self.record(self.wait(None))
                case _:
                    return

    def perform(self, action: Action) -> None:
        """Do one thing, and record what came of it."""
        try:
            match action:
                case Dial(intent):
                    url = self.state.settings.url
                    self.socket = self.link.enter_context(connect(url, proxy=None))
                    self.record(events.Opened(intent.attempt))
                case Send(text=text) if self.socket:
                    self.socket.send(text)
                case HangUp():
                    self.hang_up()
                case RunTool(call=call):
                    total = sum(json.loads(call.arguments).values())
                    print(f"{call.name} returned {total}")
                    self.record(events.ToolFinished(call.key, Result(str(total))))
        except (OSError, WebSocketException):
            self.record(self.lost())

    def wait(self, seconds: float | None) -> Event:
        """The next fact: a frame, the end of the socket, or the time."""
        if self.socket is None:
            time.sleep(seconds or 0)
            return events.Woke()
        try:
            frame = self.socket.recv(seconds, decode=True)
        except TimeoutError:
            return events.Woke()
        except WebSocketException:
            return self.lost()
        return events.Received(self.state.connection.attempt, (frame,))

    def hang_up(self) -> None:
        """Close the socket, if there is one."""
        self.link.close()
        self.socket = None

    def lost(self) -> Event:
        """The fact that the socket is gone."""
        print("the socket dropped")
        self.hang_up()
        return events.Closed(self.state.connection.attempt, Close(cause="network"))


script = [Call("add", {"a": 2, "b": 3}), Drop("text"), Say("It is 5.")]
numbers = {"type": "object", "properties": {"a": {"type": "number"}, "b": {"type": "number"}}}

with SimulatedProvider(script) as provider:
    add = ToolSpec("add", "Add two numbers.", numbers)
    settings = Settings("any", url=provider.url, tools=(add,), retry=RetryPolicy(delays=(0.1,)))
    loop = Loop()
    for event in asking.opening(loop.state, settings, history=None, uid=uuid4().hex, seed=1):
        loop.record(event)
    loop.run(asking.add_input(loop.state, "What is 2 + 3?"))
    loop.run(events.Stopped())

if response := loop.state.turn.response:
    print(response.text)
print("the log folds to the same state:", fold(map(decode, loop.log)) == loop.state)
