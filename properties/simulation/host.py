"""Plays the host application in a simulation, and records what the session tells it."""

import inspect
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

import anyio
from attrs import Factory, define, evolve

from turnfold.driver.readers import Stream
from turnfold.driver.tools.runner import current_call
from turnfold.engine.errors import UsageError
from turnfold.engine.results import Result
from turnfold.engine.updates import CallFinished, Discard, Reply, ResponseFinished, TextDelta
from turnfold.errors import TurnFailed
from turnfold.properties.simulation.schedules import REFUSAL, Act, Chore, Idle, Resume, Send
from turnfold.session import Session
from turnfold.tools.definitions import Tool, external_tool, tool


@define
class Observations:
    """What the host saw during a simulation, to be compared with the log afterwards."""

    prompts: int = 0
    acknowledged: list[str] = Factory(list)
    results: list[tuple[str, Result | None]] = Factory(list)
    replies: list[str] = Factory(list)
    runs: Counter[str] = Factory(Counter)
    """How often each call's tool began, for tools that are not idempotent."""
    approved: set[str] = Factory(set)
    waived: set[str] = Factory(set)
    keyed: dict[str, Reply | None] = Factory(dict)
    """For each prompt that has a key, its final reply once that has been given."""
    stopped: set[int] = Factory(set)
    """The turns whose stop was acknowledged."""
    violations: list[str] = Factory(list)

    def watch(self, watched: Tool) -> Tool:
        """Wraps a tool to count its runs. A plain function runs inline, to be deterministic."""
        if (function := watched.function) is None:
            return watched

        @wraps(function)
        async def counted(*arguments: Any, **keywords: Any) -> Any:
            key = current_call().key
            self.runs[key] += not watched.idempotent
            if watched.gate and key not in self.approved | self.waived:
                self.violations.append(f"call {key} ran without approval")
            value = function(*arguments, **keywords)
            return await value if inspect.isawaitable(value) else value

        if (rule := watched.needs_approval) is None:
            return evolve(watched, function=counted)

        @wraps(rule)
        async def noted(**arguments: Any) -> Any:
            answer = rule(**arguments)
            if not (answer := await answer if inspect.isawaitable(answer) else answer):
                self.waived.add(current_call().key)
            return answer

        return evolve(watched, function=counted, needs_approval=noted)


async def _work(seconds: float, fails: bool = False, stubborn: bool = False) -> str:
    current_call().report_progress("Working.")
    with anyio.CancelScope(shield=stubborn):
        await anyio.sleep(seconds)
    if fails:
        raise RuntimeError("the tool failed")
    return f"done by {current_call().key}."


async def _is_large(seconds: float) -> bool:
    await anyio.sleep(0.02)
    return seconds > 0.05


DEFAULT_TOOLS = (
    tool(_work, name="charge", timeout=30),
    tool(_work, name="look_up", idempotent=True, concurrent=True),
    tool(_work, name="read", concurrent=True),
    tool(_work, name="transfer", needs_approval=_is_large, concurrent=True),
    tool(_work, name="refund", needs_approval=True),
    external_tool("ask_person"),
)


class SimulatedHost:
    """Performs a schedule's acts in order, however often the session has to be reopened."""

    def __init__(self, acts: Iterable[Act], observed: Observations, resumes_left: int) -> None:
        self._acts = deque(acts)
        self._observed = observed
        self._resumes_left = resumes_left

    async def act(self, session: Session) -> bool:
        """Uses the session. Returns True when all is done, or False if it must be reopened."""
        while self._acts:
            for prompt, reply in self._observed.keyed.items():
                if reply is None:  # as a client does after a timeout or a crash
                    await self._stream(session, prompt)
            match self._acts.popleft():
                case Send() as send:
                    await self._send(session, send)
                case Resume(cancel_after, deny):
                    with anyio.move_on_after(cancel_after):
                        await self._resume(session, deny=deny)
                case Idle(seconds):
                    await anyio.sleep(seconds)
                case Chore("reopen"):
                    return False
                case Chore("stop"):
                    await self._stop(session, 0)
                case Chore("warm_up"):
                    await session.warm_up()
                case Chore("compact"):
                    with suppress(UsageError):  # calls may be open
                        await session.compact("We talked.")
                case Chore("configure"):
                    await session.configure(instructions=f"Rule {session.state.seq}.")
        await self._finish(session)
        await self._stream(session, self._prompt())  # the session must still accept a prompt
        await self._finish(session)
        for prompt in self._observed.keyed:
            await self._stream(session, prompt)
            await self._finish(session)
        return True

    async def _send(self, session: Session, send: Send) -> None:
        prompt = self._prompt()
        if send.keyed:
            self._observed.keyed[prompt] = None
        async with anyio.create_task_group() as tasks:
            if send.interject_after is not None:
                tasks.start_soon(self._interject, session, send.interject_after, send.steer)
            if send.stop_after is not None:
                tasks.start_soon(self._stop, session, send.stop_after)
            with anyio.move_on_after(send.cancel_after):
                await self._stream(session, prompt, leave_after=send.leave_after)

    async def _stop(self, session: Session, after: float) -> None:
        await anyio.sleep(after)
        turn = session.state.turn
        await session.stop()
        if turn.unfinished:
            self._observed.stopped.add(turn.number)

    async def _finish(self, session: Session) -> None:
        while session.state.turn.unfinished:
            self._resumes_left -= 1
            assert self._resumes_left > 0, f"the turn does not end: {session.state.turn}"
            if (failure := session.state.turn.failure) and failure.message == REFUSAL.message:
                await self._stream(session, self._prompt())  # only a new turn gives up a prompt
            else:
                await self._resume(session, deny=False)

    async def _resume(self, session: Session, *, deny: bool) -> None:
        await anyio.sleep(0)
        for call in session.pending:
            with suppress(UsageError):  # a late result may have come meanwhile
                if deny:
                    await session.deny(call.key)
                elif call.gate == "approval":
                    self._observed.approved.add(call.key)
                    await session.approve(call.key)
                else:
                    await session.supply(call.key, f"done by {call.key}.")
        if session.state.turn.unfinished:
            await self._stream(session, None)

    async def _interject(self, session: Session, after: float, steer: bool) -> None:
        await anyio.sleep(after)
        await self._stream(session, self._prompt(), steer=steer)

    async def _stream(
        self,
        session: Session,
        prompt: str | None,
        *,
        steer: bool = False,
        leave_after: float | None = None,
    ) -> None:
        observed = self._observed
        key = prompt if prompt in observed.keyed else None
        with suppress(TurnFailed):
            async with session.stream(prompt, steer=steer, key=key) as updates:
                observed.acknowledged += [prompt] if prompt else []
                with anyio.move_on_after(leave_after):
                    self._note_reply(key, await self._read(updates))

    async def _read(self, updates: Stream) -> Reply:
        observed, shown = self._observed, ""
        async for update in updates:
            if isinstance(update, TextDelta):
                shown += update.text
            elif isinstance(update, (Discard, ResponseFinished)):
                meant = update if isinstance(update, Discard) else update.response
                if shown != meant.text:
                    observed.violations.append(f"streamed {shown!r} before {update}")
                shown = ""
            elif isinstance(update, CallFinished):
                observed.results.append((update.call.key, update.call.result))
        return await updates.reply()

    def _note_reply(self, key: str | None, reply: Reply) -> None:
        observed = self._observed
        observed.replies.append(reply.text)
        if key and (earlier := observed.keyed[key]) and earlier != reply:
            observed.violations.append(f"one key gave two replies: {earlier} and {reply}")
        if key and reply.status != "paused":
            observed.keyed[key] = reply

    def _prompt(self) -> str:
        self._observed.prompts += 1
        return f"Prompt {self._observed.prompts}."
