"""Plays the host application in a simulation, and records what the session tells it."""

import inspect
from collections import Counter, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import wraps
from typing import Any

import anyio
from attrs import Factory, define, evolve

from turnfold.driver.tools.runner import current_call
from turnfold.engine.errors import UsageError
from turnfold.engine.results import Result
from turnfold.engine.updates import CallFinished, Discard, ResponseFinished, TextDelta
from turnfold.errors import TurnFailed
from turnfold.properties.simulation.schedules import Act, Chore, Idle, Resume, Send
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
    violations: list[str] = Factory(list)

    def watch(self, given: Tool | Callable[..., Any]) -> Tool:
        """Wraps a tool to count its runs. A plain function runs inline, to be deterministic."""
        watched = given if isinstance(given, Tool) else tool(given)
        if (function := watched.function) is None:
            return watched

        @wraps(function)
        async def counted(*arguments: Any, **keywords: Any) -> Any:
            key = current_call().key
            self.runs[key] += not watched.idempotent
            if watched.gate and key not in self.approved:
                self.violations.append(f"call {key} ran without approval")
            value = function(*arguments, **keywords)
            return await value if inspect.isawaitable(value) else value

        return evolve(watched, function=counted)


async def _work(seconds: float, fails: bool = False, stubborn: bool = False) -> str:
    with anyio.CancelScope(shield=stubborn):
        await anyio.sleep(seconds)
    if fails:
        raise RuntimeError("the tool failed")
    return f"done by {current_call().key}."


DEFAULT_TOOLS = (
    tool(_work, name="charge", timeout=30),
    tool(_work, name="look_up", idempotent=True),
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
            match self._acts.popleft():
                case Send(cancel_after, interject_after, steer):
                    async with anyio.create_task_group() as tasks:
                        if interject_after is not None:
                            tasks.start_soon(self._interject, session, interject_after, steer)
                        with anyio.move_on_after(cancel_after):
                            await self._stream(session, self._prompt())
                case Resume(cancel_after, deny):
                    with anyio.move_on_after(cancel_after):
                        await self._resume(session, deny=deny)
                case Idle(seconds):
                    await anyio.sleep(seconds)
                case Chore("reopen"):
                    return False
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
        return True

    async def _finish(self, session: Session) -> None:
        while session.state.turn.status != "idle":
            self._resumes_left -= 1
            assert self._resumes_left > 0, f"the turn does not end: {session.state.turn}"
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
        if session.state.turn.status != "idle":
            await self._stream(session, None)

    async def _interject(self, session: Session, after: float, steer: bool) -> None:
        await anyio.sleep(after)
        await self._stream(session, self._prompt(), steer=steer)

    async def _stream(self, session: Session, prompt: str | None, *, steer: bool = False) -> None:
        observed, shown = self._observed, ""
        with suppress(TurnFailed):
            async with session.stream(prompt, steer=steer) as updates:
                observed.acknowledged += [prompt] if prompt else []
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
                observed.replies.append((await updates.reply()).text)

    def _prompt(self) -> str:
        self._observed.prompts += 1
        return f"Prompt {self._observed.prompts}."
