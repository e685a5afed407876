"""A session played by hand through the pure engine, and the frames to play it with."""

import json

from turnfold.engine import (
    FORMAT,
    Close,
    Settings,
    State,
    ToolSpec,
    advance,
    asking,
    decide,
    events,
    stamp,
)
from turnfold.engine.commands import Send, Wake
from turnfold.engine.results import Result
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.updates import TurnFinished

START = 100.0
STEADY = RetryPolicy(max_retries=3, delays=(1, 2), jitter=0)
TOOLS = (
    ToolSpec("plain"),
    ToolSpec("slow", timeout=30),
    ToolSpec("safe", idempotent=True),
    ToolSpec("gated", gate="approval"),
    ToolSpec("outside", gate="result"),
)


class Play:
    """Takes a fact, then every decision that follows. See `concluded`, `did` and `told`."""

    def __init__(self, seed=7, format=FORMAT, **settings):
        self.state, self.log, self.sent = State(), [], []
        self.take(events.Started("u", seed, format), at=START)
        defaults = {"model": "m", "tools": TOOLS, "retry": STEADY}
        self.take(events.Configured(Settings(**defaults | settings)))

    def take(self, fact, at=0.0):
        self.commands, self.concluded, self.told = [], [], []
        self.add(fact, at)
        while (due := decide(self.state)) and not isinstance(due[0], Wake):
            assert len(self.commands) + len(self.concluded) < 50, "the engine never stops deciding"
            for command in due:
                if isinstance(command.intent, events.Conclusion):
                    self.concluded.append(command.intent)
                else:
                    self.commands.append(command)
                self.add(command.intent)
                if isinstance(command, Send):
                    self.sent.append(json.loads(command.text))
        self.wake = due[0].at if due else None
        return self

    def add(self, event, at=0.0):
        """Reduce one event, and decide nothing."""
        self.log.append(stamp(self.state, event, at))
        self.state, updates = advance(self.state, self.log[-1])
        self.told += updates
        return self

    def say(self, text="Go", steer=False, at=0.0):
        return self.take(events.InputAdded((user(text),), steer), at)

    def imports(self, *items):
        return self.take(asking.imported(self.state, self.state.settings, items, "u"))

    def open(self, at=0.0):
        return self.take(events.Opened(self.link.attempt), at)

    def hear(self, *frames, at=0.0):
        return self.take(events.Received(self.link.attempt, texts(*frames)), at)

    def drop(self, *close, at=0.0, **details):
        return self.take(events.Closed(self.link.attempt, Close(*close, **details)), at)

    def finish(self, position=0, text="ok", at=0.0):
        return self.take(events.ToolFinished(self.calls[position].key, Result(text)), at)

    def wait(self):
        return self.take(events.Woke(), self.wake)

    def resume(self, **options):
        return self.take(events.TurnResumed(**options))

    def cancel(self):
        return self.take(events.Cancelled())

    def crash(self):
        return self.take(events.Resumed(9))

    def hears_of(self, kind):
        return [update for update in self.told if isinstance(update, kind)]

    @property
    def did(self):
        return [command.intent for command in self.commands]

    @property
    def kinds(self):
        return [type(intent).__name__ for intent in self.did]

    @property
    def outcome(self):
        [finished] = self.hears_of(TurnFinished)
        return finished.outcome

    @property
    def request(self):
        """The parent and the input of the latest request."""
        assert self.sent[-1].get("type") != "response.steer"
        return self.sent[-1].get("previous_response_id"), self.sent[-1]["input"]

    @property
    def link(self):
        return self.state.connection

    @property
    def turn(self):
        return self.state.turn

    @property
    def calls(self):
        return self.state.conversation.calls

    @property
    def stages(self):
        return [entry.stage for entry in self.state.conversation.inbox]

    @property
    def history(self):
        return list(self.state.history)


def asked(**settings):
    """The first request is in flight."""
    return Play(**settings).say().open()


def answered(**settings):
    """One turn is over, and the socket remembers it as r1."""
    return asked(**settings).hear(completed("r1", said("Hi")))


def calling(*names, **settings):
    """Response r1 has called these tools, as c0, c1 and so on."""
    calls = (call(name, f"c{position}") for position, name in enumerate(names))
    return asked(**settings).hear(completed("r1", *calls))


def texts(*frames):
    return tuple(frame if isinstance(frame, str) else json.dumps(frame) for frame in frames)


def user(text="Go"):
    return {"role": "user", "content": text}


def said(text):
    content = [{"type": "output_text", "text": text}]
    return {"type": "message", "role": "assistant", "content": content}


def call(name="plain", call_id="c0", **more):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": "{}", **more}


def output(text="ok", call_id="c0"):
    return {"type": "function_call_output", "call_id": call_id, "output": text}


def created(response_id="r1"):
    return {"type": "response.created", "response": {"id": response_id}}


def delta(text):
    return {"type": "response.output_text.delta", "delta": text}


def completed(response_id, *items, **more):
    usage = {"input_tokens": 10, "output_tokens": 3}
    response = {"id": response_id, "output": list(items), "usage": usage, **more}
    return {"type": "response.completed", "response": response}


def incomplete(response_id, *items, reason="max_output_tokens"):
    frame = completed(response_id, *items, incomplete_details={"reason": reason})
    return frame | {"type": "response.incomplete"}


def error(code=None, message="No.", **more):
    return {"type": "error", "error": {"code": code, "message": message, **more}}


GO, HI = user(), said("Hi")
THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "sealed"}
