"""Judges how far a response can be trusted, whatever its provider says of it."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from turnfold.engine.dialects import DIALECTS, Dialect, dialect_named
from turnfold.engine.dialects.reading.endings import allows_calls
from turnfold.engine.dialects.reading.repeats import is_object
from turnfold.engine.dialects.reading.signals import MALFORMED, Assembled, Mark
from turnfold.engine.dialects.writing.names import own_name
from turnfold.engine.history.jsontext import parse
from turnfold.engine.results import Failure, ToolCall, Usage
from turnfold.engine.settings import Settings
from turnfold.engine.state import Draft, State

_QUOTED_LENGTH = 300


def judged(state: State, assembled: Assembled, calls: Sequence[ToolCall]) -> Assembled:
    """Returns the response with its true status, and with every call that must not run as cut."""
    response, cut = assembled.response, assembled.cut_calls
    field = dialect_named(state.settings.dialect).unreported_limit
    limit = (state.conversation.request_fields or {}).get(field) if field else None
    if response.status == "completed" and _reaches(response.usage, limit):
        response = evolve(response, status="incomplete", reason=response.reason or field)
    if not allows_calls(response):
        cut = len(calls)
    elif response.status == "incomplete" or not assembled.has_ending:
        whole = [_is_whole(call, state.settings) for call in calls]
        cut = max(cut, len(calls) - [*whole, False].index(False))
        response = evolve(response, status="incomplete") if cut else response
    return evolve(assembled, response=response, cut_calls=cut)


def no_answer(draft: Draft, dialect: Dialect) -> Failure | None:
    """Returns the failure for a finished body that holds something other than this API's answer."""
    if draft.id is not None or draft.said or draft.reasoned or draft.frames:
        return None
    try:
        value = parse(draft.stray)
    except ValueError:
        return None  # nothing came, or a frame that was cut off
    other = next((each.name for each in DIALECTS.values() if _knows(each, draft.stray)), None)
    if not other and isinstance(value, dict) and "type" in value:
        return None  # an event of the host's own, after which the stream broke off
    advice = f"It looks like the {other} API: check url= and dialect=" if other else "Check url="
    quoted = " ".join(draft.stray[:_QUOTED_LENGTH].split())
    message = f"the answer is neither a stream nor a response of the {dialect.name} API"
    return Failure(f"{message}. {advice}. It begins: {quoted}", code="not_an_answer", final=True)


def _reaches(usage: Usage, limit: object) -> bool:
    if not isinstance(limit, int) or limit < 1:
        return False
    # Some hosts let reasoning go past the limit, and then finish the answer.
    return usage.output_tokens == limit or usage.output_tokens - usage.reasoning_tokens >= limit


def _is_whole(call: ToolCall, settings: Settings) -> bool:
    if call.kind != "function" or is_object(call.arguments):
        return True
    tool = settings.tool(own_name(call.name, settings))
    return not call.arguments and tool is not None and tool.parameters.get("properties") == {}


def _knows(dialect: Dialect, frame: str) -> bool:
    with suppress(*MALFORMED):
        return any(signal is not Mark.UNKNOWN for signal in dialect.read(frame))
    return False
