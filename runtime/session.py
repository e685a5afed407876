"""An open session: what a host can ask of it."""

from collections.abc import AsyncIterator, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, contextmanager
from typing import Any

import anyio.lowlevel
from attrs import evolve

from turnfold.driver.listeners import Listener
from turnfold.driver.readers import Reader, Stream
from turnfold.driver.session_host import SessionHost
from turnfold.driver.tool_runner import running_call
from turnfold.engine import asking
from turnfold.engine.asking import UserInput
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Cancelled, Event, InputAdded
from turnfold.engine.results import Failure
from turnfold.engine.state import Call, State
from turnfold.engine.transitions import calls
from turnfold.engine.updates import Reply
from turnfold.errors import OutputInvalid, error_for
from turnfold.tools.results import to_result


class Session:
    """One conversation, owned by this process until its `async with` block ends."""

    def __init__(self, session_id: str, host: SessionHost) -> None:
        self.id = session_id
        """The session's id in its store."""
        self._host = host
        self._driver = host.driver

    def __repr__(self) -> str:
        return f"<Session {self.id!r}, {self.state.turn.status}>"

    @property
    def state(self) -> State:
        """What is true now. It is immutable, so it is safe to keep or to hand to a thread."""
        return self._driver.state

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that wait for `approve`, `deny` or `supply`."""
        return calls.pending(self.state)

    async def send(self, input: UserInput, *, steer: bool = False) -> Reply:
        """Say something, run the tools that the model calls, and return its reply.

        Input that comes during a turn is logged at once, and the model sees it at its next step.
        With `steer` it enters the response in flight, where the provider allows that.
        """
        await self._ready()
        with self._turn(asking.add_input(self.state, input, steer=steer), updates=False) as turn:
            return await turn.reply()

    @asynccontextmanager
    async def stream(
        self, input: UserInput | None = None, *, steer: bool = False, run_open_calls: bool = False
    ) -> AsyncIterator[Stream]:
        """Like `send`, but give the turn's updates as they come. Leaving early cancels the turn.

        The input is on disk when the block begins. With no input, this streams `resume`.
        """
        await self._ready()
        event = (
            asking.resume(self.state, run_open_calls=run_open_calls)
            if input is None
            else asking.add_input(self.state, input, steer=steer)
        )
        if event is None:
            raise UsageError("there is no unfinished turn to stream: give some input")
        with self._turn(event, updates=True) as turn:
            await self._driver.stored()
            yield turn

    async def resume(self, *, run_open_calls: bool = False) -> Reply | None:
        """Finish a turn that was interrupted, paused or failed. `None` means that there is none.

        Open calls from a fork, an import or `history=` may have run elsewhere, so the model is
        told that their outcome is unknown. `run_open_calls` runs them.
        """
        await self._ready()
        event = asking.resume(self.state, run_open_calls=run_open_calls)
        if event is None:
            return None
        with self._turn(event, updates=False) as turn:
            return await turn.reply()

    async def approve(self, key: str) -> None:
        """Allow a call that waits for approval. It runs when the turn is resumed."""
        await self._log(lambda: [asking.approve(self.state, key)])

    async def deny(self, key: str, reason: str = "") -> None:
        """Refuse a waiting call. The model is told so, with `reason`."""
        await self._log(lambda: [asking.deny(self.state, key, reason)])

    async def supply(self, key: str, result: object) -> None:
        """Give a call its result: anything that a tool could return."""
        await self._log(lambda: [asking.supply(self.state, key, to_result(result))])

    async def compact(self, replacement: str | Iterable[object]) -> None:
        """Show the model a summary, or these items, in place of the history. The log keeps all."""
        await self._log(lambda: [asking.compact(self.state, replacement)])

    async def configure(self, /, **options: Any) -> None:
        """Change `model`, `instructions`, `tools`, `output`, limits or fields between turns."""

        def change() -> list[Event]:
            setup = self._host.setup.changed(options)
            events = asking.configure(self.state, setup.settings)
            self._host.setup = setup
            return events

        await self._log(change)

    async def warm_up(self) -> bool:
        """Open the socket and load the prompt ahead of the next turn. Says whether that worked."""
        await self._ready()
        self._driver.submit(asking.warm_up(self.state))
        try:
            await self._driver.until(lambda state: not state.warming_up)
        finally:
            if self.state.warming_up and not self._host.follow_eldest_caller():
                self._driver.submit(Cancelled())
        return self.state.conversation.chain is not None

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Call `listener(event, state)` for each event once it is logged. Returns the undoing."""
        listeners = self._host.listeners
        listeners.append(listener)
        return lambda: listeners.remove(listener) if listener in listeners else None

    async def _ready(self) -> None:
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._driver.check()

    async def _log(self, make_events: Callable[[], Iterable[Event]]) -> None:
        await self._ready()
        for event in make_events():
            self._driver.submit(event)
        await self._driver.stored()

    @contextmanager
    def _turn(self, event: Event, *, updates: bool) -> Iterator[Stream]:
        """Follow the turn that `event` starts or joins. It is cancelled when nobody follows it."""
        host, state = self._host, self.state
        if (call := running_call.get()) and any(
            c.key == call.key for c in state.conversation.calls
        ):
            raise UsageError("a tool cannot wait for its own session's turn: return a result")
        queued = isinstance(event, InputAdded) and state.turn.status == "running"
        reader = Reader(state.seq + 1, queued=queued, keeps_updates=updates)
        host.readers.append(reader)
        host.follow_eldest_caller()
        try:
            self._driver.submit(event)
            yield Stream(reader, self._conclude)
        finally:
            host.readers.remove(reader)
            reader.end(UsageError("this stream's block has ended"))
            if not host.follow_eldest_caller() and self.state.turn.status == "running":
                self._driver.submit(Cancelled())

    def _conclude(self, outcome: Reply | Failure | Exception) -> Reply:
        if isinstance(outcome, Exception):
            self._driver.check()
            raise outcome
        if isinstance(outcome, Failure):
            raise error_for(outcome)
        shape = self._host.setup.output
        if shape is None or outcome.status != "completed" or outcome.reason:
            return outcome
        try:
            return evolve(outcome, output=shape.parse(outcome.text))
        except ValueError as error:
            raise OutputInvalid(
                f"the reply does not fit the output type: {error}", outcome
            ) from None
