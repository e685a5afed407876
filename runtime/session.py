"""The methods of an open session."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

import anyio.lowlevel
from attrs import evolve

from turnfold.driver.listeners import Listener, subscribe
from turnfold.driver.readers import Outcome, Reader, Stream
from turnfold.driver.sessions import SessionDriver
from turnfold.engine import asking
from turnfold.engine.errors import UsageError
from turnfold.engine.policy.calls import pending as pending_calls
from turnfold.engine.policy.input import UserInput
from turnfold.engine.results import Failure
from turnfold.engine.state import Call, State
from turnfold.engine.updates import Reply
from turnfold.errors import OutputInvalid, error_for
from turnfold.options import Setup
from turnfold.tools.results import to_result


class Session:
    """One conversation, owned by this process until its `async with` block ends."""

    def __init__(self, driver: SessionDriver) -> None:
        self.id = driver.session_id
        """The session's id in its store."""
        self._driver = driver

    def __repr__(self) -> str:
        return f"<Session {self.id!r}, {self.state.turn.status}>"

    @property
    def state(self) -> State:
        """The current state. It is immutable, so it is safe to keep or to hand to a thread."""
        return self._driver.latest_state

    @property
    def pending(self) -> tuple[Call, ...]:
        """The calls that wait for `approve`, `deny` or `supply`."""
        return pending_calls(self.state)

    async def send(self, input: UserInput, *, steer: bool = False, key: str | None = None) -> Reply:
        """Sends input, runs the tools that the model calls, and returns its reply.

        Input that comes during a turn is logged at once, and the model sees it at its next step.
        With `steer` it enters the response in flight, where the provider allows that. The same
        `key` again adds nothing: it gives that input's reply, and finishes its turn if need be.
        """
        await self._open_state()
        async with self._sending(input, steer, key, keep_updates=False) as reader:
            return self._to_reply(await reader.wait_for_outcome())

    @asynccontextmanager
    async def stream(
        self,
        input: UserInput | None = None,
        *,
        steer: bool = False,
        key: str | None = None,
        run_open_calls: bool = False,
    ) -> AsyncIterator[Stream]:
        """Sends input, and gives the turn's updates as they come.

        The input is on disk when the block begins. With no input, this streams `resume`. Leaving
        early stops the turn, and an exception interrupts it, unless another caller waits for it.
        """
        state = await self._open_state()
        async with AsyncExitStack() as stack:
            if input is not None:
                sending = self._sending(input, steer, key, keep_updates=True)
                reader = await stack.enter_async_context(sending)
            elif key is not None:
                raise UsageError("a key names an input: give that input too")
            elif event := asking.resume(state, run_open_calls=run_open_calls):
                reader = stack.enter_context(self._driver.follow_turn(event, keep_updates=True))
            else:
                raise UsageError("there is no unfinished turn to stream: give some input")
            await self._driver.commit()
            yield (stream := Stream(reader, self._to_reply))
            if not stream.finished:
                await self._driver.stop_unless_shared(reader)

    async def stop(self) -> None:
        """Ends the turn for good, if one is running or could be resumed.

        The text so far stays in the history, running tools are cancelled, and whoever waits gets a
        reply whose status is "stopped". The stop is on disk when this returns.
        """
        event = asking.stop(await self._open_state())
        await self._driver.commit(*filter(None, [event]))

    async def resume(self, *, run_open_calls: bool = False) -> Reply | None:
        """Finishes a turn that was interrupted, paused or failed. Returns `None` if none was.

        Open calls from a fork, an import or `history=` may have run elsewhere, so the model is
        told that their outcome is unknown. `run_open_calls` runs them.
        """
        event = asking.resume(await self._open_state(), run_open_calls=run_open_calls)
        if event is None:
            return None
        with self._driver.follow_turn(event, keep_updates=False) as reader:
            return self._to_reply(await reader.wait_for_outcome())

    async def approve(self, key: str) -> None:
        """Allows a call that waits for approval. It runs when the turn is resumed."""
        await self._driver.commit(asking.approve(await self._open_state(), key))

    async def deny(self, key: str, reason: str = "") -> None:
        """Refuses a waiting call. The model is told so, with `reason`."""
        await self._driver.commit(asking.deny(await self._open_state(), key, reason))

    async def supply(self, key: str, result: object) -> None:
        """Gives a call its result: anything that a tool could return."""
        await self._driver.commit(asking.supply(await self._open_state(), key, to_result(result)))

    async def compact(self, replacement: str | Iterable[object]) -> None:
        """Replaces the history with a summary, or with these items. The log keeps everything.

        During a turn, the step that is under way is added after them.
        """
        await self._driver.commit(asking.compact(await self._open_state(), replacement))

    async def configure(self, /, **options: Any) -> None:
        """Changes `model`, `instructions`, `tools`, `output`, limits or fields.

        During a turn, the change holds from its next step.
        """
        state = await self._open_state()
        setup = self._driver.setup.with_options(options)
        events = asking.configure(state, setup.settings)
        # The step that is under way may still call a tool that is going.
        self._driver.setup = evolve(setup, tools={**self._driver.setup.tools, **setup.tools})
        await self._driver.commit(*events)

    async def warm_up(self) -> bool:
        """Opens the socket and loads the prompt before the next turn. Says whether that worked."""
        self._driver.submit(asking.warm_up(await self._open_state()))
        try:
            await self._driver.until(lambda state: not state.warming_up)
        finally:
            if self.state.warming_up:
                self._driver.cancel_unless_awaited()
        return self.state.conversation.chain is not None

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Calls `listener(event, state)` for each event once it is logged.

        Returns a function that unsubscribes.
        """
        return subscribe(self._driver.listeners, listener)

    async def _open_state(self) -> State:
        """Returns the state, or raises if the session is closed or the caller is cancelled."""
        await anyio.lowlevel.checkpoint_if_cancelled()
        self._driver.check()
        return self.state

    @asynccontextmanager
    async def _sending(
        self, input: UserInput, steer: bool, key: str | None, *, keep_updates: bool
    ) -> AsyncIterator[Reader]:
        """Adds the input unless its key is known, and gives a reader of its turn."""
        state = self.state
        known = asking.already_sent(state, input, key)
        if known and known.final:
            assert isinstance(known.outcome, Reply)
            await self._driver.commit()  # the reply may still be on its way to the disk
            yield Reader.of_past(known.outcome)
            return
        event = (known and asking.resume(state)) or asking.add_input(
            state, input, steer=steer, key=key
        )
        seq = known.ticket.seq if known else None
        with self._driver.follow_turn(event, keep_updates=keep_updates, input_seq=seq) as reader:
            yield reader

    def _to_reply(self, outcome: Outcome) -> Reply:
        """Returns the reply with its `output` parsed, or raises the turn's error."""
        if isinstance(outcome, Exception):
            self._driver.check()
            raise outcome
        return to_reply(outcome, self._driver.setup)


def to_reply(outcome: Reply | Failure, setup: Setup) -> Reply:
    """Returns the reply with its `output` parsed, or raises the turn's error."""
    if isinstance(outcome, Failure):
        raise error_for(outcome)
    if setup.output is None or outcome.status != "completed" or outcome.reason:
        return outcome
    try:
        return evolve(outcome, output=setup.parse_reply(outcome.text))
    except ValueError as error:
        raise OutputInvalid(f"the reply does not fit the output type: {error}", outcome) from None
