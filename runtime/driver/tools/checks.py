"""Looks at a call before a person is asked about it."""

import asyncio
import inspect
from functools import partial

import anyio.lowlevel
import anyio.to_thread

from turnfold.driver.logs import logger
from turnfold.engine.events import CallChecked, ToolFinished
from turnfold.engine.state import Call
from turnfold.tools.definitions import Function, PreparedTool
from turnfold.tools.results import invalid_arguments


async def check(tool: PreparedTool | None, call: Call) -> CallChecked | ToolFinished:
    """Refuses invalid arguments, and asks the tool's rule whether valid ones need approval."""
    if tool is None:  # it has been configured away since the call was made
        return CallChecked(call.key)
    try:
        arguments = tool.read(call.arguments)
    except Exception as error:  # a validator of the host's own may raise anything
        return ToolFinished(call.key, invalid_arguments(error))
    if tool.needs_approval is None:
        return CallChecked(call.key)
    try:
        ask = partial(tool.needs_approval, **_taken_by(tool.needs_approval, arguments))
        if inspect.iscoroutinefunction(ask):
            answer = ask()
        else:
            answer = await anyio.to_thread.run_sync(ask, abandon_on_cancel=True)
        while inspect.isawaitable(answer):
            answer = await answer
        return CallChecked(call.key, waived=not answer)
    except (Exception, SystemExit, asyncio.CancelledError) as error:
        await anyio.lowlevel.checkpoint_if_cancelled()  # if not, the rule cancelled itself
        kind = type(error).__name__  # its message may quote the arguments
        logger.warning("needs_approval of tool %r raised %s, so the call waits", call.name, kind)
        return CallChecked(call.key, error=kind)


def _taken_by(rule: Function, arguments: dict[str, object]) -> dict[str, object]:
    """Returns the arguments that a rule names, or all of them if it takes any keyword."""
    parameters = inspect.signature(rule).parameters
    if any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}
