"""The decorator that lets a tool of any framework run once for each of the model's calls."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any, TypeVar, cast, overload

from attrs import asdict, evolve

from turnfold.driver.logs import logger
from turnfold.driver.tools.runner import RunningCall, running_call
from turnfold.embed import background, blocks
from turnfold.embed.runs import Offer, Run
from turnfold.embed.tools import values
from turnfold.embed.tools.arguments import Parameters
from turnfold.embed.tools.claims import Claim
from turnfold.embed.tools.known import GUARDED
from turnfold.engine.errors import UsageError
from turnfold.engine.results import Result

F = TypeVar("F", bound=Callable[..., Any])

_may_repeat: ContextVar[bool] = ContextVar("turnfold_may_repeat", default=False)
"""Whether the innermost guarded tool that is running is idempotent."""


@overload
def once(function: F, /, *, idempotent: bool = False, name: str | None = None) -> F: ...
@overload
def once(*, idempotent: bool = False, name: str | None = None) -> Callable[[F], F]: ...
def once(
    function: F | None = None, /, *, idempotent: bool = False, name: str | None = None
) -> F | Callable[[F], F]:
    """Guards a tool: inside `run`, it runs once for each call, and later runs get its result.

    Put it beneath the framework's own decorator. If a crash has left a call's outcome unknown, the
    tool returns a text that tells the model so, unless it is `idempotent` and can run again. `name`
    is the one that the model knows, if that is not the function's. Outside a run, nothing changes.
    """
    if function is None:
        return cast("Callable[[F], F]", partial(once, idempotent=idempotent, name=name))
    if not inspect.isroutine(function):
        raise UsageError("embed.once takes a function: put it beneath the framework's decorator")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError("embed.once cannot keep what a generator yields: return a list")
    guard = _Guard(function, name or function.__name__, idempotent)
    GUARDED.add(guard.name)

    @wraps(function)
    def blocking(*arguments: Any, **keywords: Any) -> Any:
        return background.finish(guard.call(background.blocking, arguments, keywords))

    @wraps(function)
    async def awaiting(*arguments: Any, **keywords: Any) -> Any:
        return await guard.call(background.awaiting, arguments, keywords)

    return cast("F", awaiting if guard.is_async else blocking)


class _Guard:
    def __init__(self, function: Callable[..., Any], name: str, idempotent: bool) -> None:
        self.name, self.is_async = name, inspect.iscoroutinefunction(function)
        self._function, self._idempotent = function, idempotent
        self._parameters = Parameters(function)

    async def call(
        self, wait: background.Wait, arguments: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> Any:
        invoke = partial(self._invoke, arguments, keywords)
        run, within = blocks.current()
        if run is None and not blocks.active:
            return await invoke()
        given = self._parameters.bind(arguments, keywords)
        if (run := run or self._run_that_expects(given)) is None:
            return await invoke()
        offers = self._parameters.matching(self._offers(run, within), given)
        if within and not offers and (self._idempotent or not _may_repeat.get()):
            # Another guarded tool is calling it, and that one's guard covers it.
            return await invoke()
        if self._parameters.is_ambiguous(offers, given):
            problem = (
                f"{self.name!r} was not run, because agents side by side made equal calls of it, "
                "and nothing says whose this is: give it the framework's parameter with the "
                "tool_call_id, or give each agent its own run"
            )
            raise run.fail(UsageError(problem))
        claim = Claim(run, idempotent=self._idempotent, blocks=not self.is_async)
        try:
            granted = await wait(run.loop.start(claim.make(self.name, offers)))
            if isinstance(granted, Result):
                return self._again(run, granted)
            claim.began = True
            return await self._run(wait, run, claim, granted, invoke)
        finally:
            claim.leave()

    async def _invoke(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Any:
        value = self._function(*arguments, **keywords)
        return await value if self.is_async else value

    async def _run(
        self,
        wait: background.Wait,
        run: Run,
        claim: Claim,
        offer: Offer,
        invoke: Callable[[], Awaitable[Any]],
    ) -> Any:
        call = asdict(evolve(offer.call, status="running", gate=None), recurse=False)
        running = RunningCall(
            **call,
            session_id=offer.session_id,
            parent=running_call.get(),
            report_progress=claim.report_progress,
        )
        token, leave = running_call.set(running), blocks.enter(run)
        repeats = _may_repeat.set(self._idempotent)
        try:
            value = await invoke()
        except Exception as error:
            await self._finish(wait, run, claim, values.kept(error, was_raised=True))
            raise
        finally:
            _may_repeat.reset(repeats)
            running_call.reset(token)
            leave()
        await self._finish(wait, run, claim, values.kept(value))
        return value

    async def _finish(self, wait: background.Wait, run: Run, claim: Claim, result: Result) -> None:
        if result.parts == values.ONLY_DESCRIBED:
            logger.warning("a second run cannot get what %r gave: it is not data", self.name)
        claim.result = result
        await wait(run.loop.start(claim.finish()))

    def _again(self, run: Run, result: Result) -> Any:
        """Returns or raises what the tool did the first time."""
        try:
            value = values.restored(result)
        except values.Unrestorable as why:
            problem = f"{self.name!r} has run, but its result cannot be given back, since {why}"
            raise run.fail(UsageError(problem)) from None
        if result.is_error:
            raise value
        return value

    def _offers(self, run: Run, within: str | None) -> list[Offer]:
        return [each for each in run.offers if (each.call.name, each.within) == (self.name, within)]

    def _run_that_expects(self, given: dict[str, Any]) -> Run | None:
        """Finds the run by the call, for a tool in a thread that was given no context."""
        runs = [
            run
            for run in blocks.active.copy()
            if self._parameters.matching(self._offers(run, None), given)
        ]
        if len(runs) > 1:
            problem = (
                f"{self.name!r} was not run, because several runs wait for such a call, and its "
                "thread belongs to none: start it with contextvars.copy_context().run"
            )
            for run in runs:
                run.fail(UsageError(problem))
            raise UsageError(problem)
        return runs[0] if runs else None
