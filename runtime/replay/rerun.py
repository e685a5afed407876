"""Runs a stored session again under today's settings, with no effect of any kind."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

from attrs import evolve

from turnfold.engine.errors import UsageError
from turnfold.engine.events import Consulted, Event, Received
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.moments import Moment, moments
from turnfold.engine.inspection.rerunning import (
    REQUEST,
    Difference,
    differences,
    opening_settings,
    reconfigured,
)
from turnfold.engine.settings import Settings, ToolSpec
from turnfold.engine.updates import Reply, TurnFinished
from turnfold.options import Setup, ToolLike
from turnfold.options.keywords import ENDPOINT_OPTIONS
from turnfold.options.targets import NO_KEY, reach, with_fallbacks
from turnfold.transports.replay import ReplayMismatch, ReplayTransport, diff

# Options that only carry a session, or whose doings are facts in the log.
_UNUSED = ENDPOINT_OPTIONS | {
    *("session_id", "store", "transport", "http_fallback", "log_seed"),
    *("listeners", "before_step", "history"),
}
# For each option, the settings that it decides. All others, such as timeouts, stay as recorded.
_DECIDES = {
    "tools": ("tools", "hosted_tools"),
    "output": ("output_schema",),
    **{name: (name,) for name in ("model", "instructions", "max_steps", "budget", "fallbacks")},
    **{name: (name,) for name in ("auto_compact", "context_window")},
}


def rerun(
    log: Iterable[Event],
    tools: Iterable[ToolLike] | None = None,
    *,
    normalize: Callable[[Item], Item] | None = None,
    **options: Any,
) -> list[Reply]:
    """Returns a session's replies, or raises `ReplayMismatch` if today's options would change it.

    It takes the keywords of `open_session`, and one that is left out stays as it was recorded.
    All else comes from the log: input, approvals, responses, results, faults and time. So nothing
    is dialled, and no tool, approval rule, hook or listener is called. `normalize` gets both
    requests, and removes what may differ, such as a date.
    """
    if isinstance(log, (str, PathLike)):
        raise UsageError("rerun takes a session's events: pass replay.read_log(store, session)")
    log = list(log)
    if (opening := opening_settings(log)).embedded:
        raise UsageError("another runtime drove this session: use embed.run(..., offline=True)")
    setup = _setup(opening, options if tools is None else options | {"tools": tools})
    today = reconfigured(opening, setup.settings)
    replies: list[Reply] = []
    for moment in moments(log):
        if isinstance(moment.event, Received):
            continue
        typed = today(moment.before.settings).output_schema == setup.settings.output_schema
        reader = setup if typed else Setup(opening)
        for found in (*differences(moment, today), *_misfits(moment, reader)):
            _refuse(found, moment.event.seq, normalize)
        outcomes = (u.outcome for u in moment.updates if isinstance(u, TurnFinished))
        replies += (_parsed(reply, reader) for reply in outcomes if isinstance(reply, Reply))
    return replies


def _refuse(found: Difference, seq: int, normalize: Callable[[Item], Item] | None) -> None:
    recorded, today = found.recorded, found.today
    if normalize and found.subject == REQUEST:
        recorded, today = normalize(recorded), normalize(today)
    if recorded != today:
        raise ReplayMismatch(
            f"{found.subject} would differ at event {seq} of the recording:\n"
            f"{diff(recorded, today, 'today')}\nIf the change is meant, record the session again."
        )


def _setup(recorded: Settings, options: Mapping[str, Any]) -> Setup:
    """Returns the recorded settings, with those that the options decide in their place."""
    given = {name: value for name, value in options.items() if name not in _UNUSED}
    for name in ("model", "context_window"):  # for which `None` asks for a default
        if given.get(name) is None:
            given.pop(name, None)
    decided = [setting for name in given for setting in _DECIDES.get(name, ())]
    fallbacks, nowhere = given.pop("fallbacks", ()), ReplayTransport((), dict, 0)
    setup, _ = with_fallbacks(Setup(Settings()).with_options(given), fallbacks, nowhere)
    made = setup.settings
    settings = evolve(recorded, **{name: getattr(made, name) for name in decided})

    dialect = options.get("dialect")
    if url := options.get("url"):
        endpoint = {"dialect": dialect, **NO_KEY}
        dialect = reach(recorded, url, None, endpoint, http_fallback=False)[0].dialect
    retries = (made if "retry" in given else recorded).retry.max_retries
    # What was looked up for a fallback, such as its window, holds while it is the same model.
    same = {(old.model, old.dialect): old for old in recorded.fallbacks}
    settings = evolve(
        settings,
        dialect=dialect or recorded.dialect,
        fields=recorded.fields | made.fields,
        output_retries=(
            made if {"output", "output_retries"} <= given.keys() else recorded
        ).output_retries,
        retry=evolve(recorded.retry, max_retries=retries),
        tools=tuple(_timed_as(recorded.tool(tool.name), tool) for tool in settings.tools),
        fallbacks=tuple(
            evolve(same.get((new.model, new.dialect), new), fields=new.fields)
            for new in settings.fallbacks
        ),
    )
    return evolve(setup, settings=settings)


def _timed_as(recorded: ToolSpec | None, tool: ToolSpec) -> ToolSpec:
    """Gives a tool its recorded timing, since the log says when each call began and ended."""
    names = ("timeout", "concurrent", "reports_beginning")
    return evolve(tool, **{name: getattr(recorded or tool, name) for name in names})


def _misfits(moment: Moment, setup: Setup) -> Iterable[Difference]:
    """Yields a difference if today's output type judges a reply otherwise than the recorded one."""
    turn, event = moment.before.turn, moment.event
    if not (setup.output and isinstance(event, Consulted) and turn.question and turn.response):
        return
    if turn.question.about == "reply":
        objection = None
        try:
            setup.parse_reply(turn.response.text)
        except ValueError as error:
            objection = str(error)
        if (objection is None) != (event.objection is None):
            verdicts = ({"objection": text} for text in (event.objection, objection))
            yield Difference("the verdict on a reply", *verdicts)


def _parsed(reply: Reply, setup: Setup) -> Reply:
    if reply.status == "completed" and not reply.reason:
        with suppress(ValueError):  # the recorded session raised `OutputInvalid`
            return evolve(reply, output=setup.parse_reply(reply.text))
    return reply
