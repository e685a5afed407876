"""Draws conclusions from the frames that end a response or answer a steer."""

from collections.abc import Sequence
from contextlib import suppress

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.commands import Action, Record
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.reading.errors import error_details
from turnfold.engine.dialects.reading.signals import MALFORMED, Assembled
from turnfold.engine.events import (
    Chain,
    Conclusion,
    NewCall,
    ProbeAnswered,
    ResponseAccepted,
    SteerAnswered,
)
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.policy import embedded, soundness
from turnfold.engine.policy.calls import new_calls
from turnfold.engine.policy.context import compaction, server_summaries
from turnfold.engine.policy.recovery import attempts, search
from turnfold.engine.policy.spending import priced
from turnfold.engine.results import Failure, ToolCall
from turnfold.engine.state import Draft, State

MAX_RESPONSE_SIZE = 256 << 20
"""Characters in all the frames of one response."""
MAX_RESPONSE_FRAMES = 1_000_000
"""Frames and keep-alives in one response. Each costs memory, however short it is."""
MAX_RESPONSE_TEXT = 32 << 20
"""Characters of text in one response. The frames, the draft and the readers each hold a copy."""

_TOO_LARGE = Failure(
    "the response passed 32 MiB of text, 256 MiB in all, or a million frames",
    code="response_too_large",
    final=True,
)


def conclude_frames(state: State) -> Action | None:
    """Returns what follows from the frames that have been read, if anything does yet."""
    draft, inbound = state.draft, state.inbound
    if draft and _is_too_large(draft):
        return Record(attempts.failed(state, _TOO_LARGE))
    if draft and draft.purpose == "probe" and (draft.said or draft.reasoned):
        return Record(ProbeAnswered(accepted=True))
    if inbound is None:
        return _after_body(state, draft) if draft and state.connection.ended else None
    if inbound.signal == "errored":
        return attempts.after_error(state, error_details(inbound.frame, state.at))
    if inbound.signal == "ended" and draft:
        return Record(_ended(state, draft, inbound.frame))
    if inbound.signal == "steer_failed":
        awaited = draft is not None and draft.purpose == "successor" and not draft.id
        return Record(SteerAnswered("refused", cancels_successor=awaited))
    return Record(SteerAnswered("taken" if inbound.signal == "begun" else "queued"))


def _is_too_large(draft: Draft) -> bool:
    return (
        draft.heard > MAX_RESPONSE_FRAMES
        or draft.size > MAX_RESPONSE_SIZE
        or (draft.size > MAX_RESPONSE_TEXT and len(draft.said) > MAX_RESPONSE_TEXT)
    )


def _after_body(state: State, draft: Draft) -> Action | None:
    """Concludes a response whose HTTP body has ended cleanly, unless that left it unfinished."""
    connection, dialect = state.connection, dialect_named(state.settings.dialect)
    close = connection.last_close
    if connection.route != "http" or not close or (close.code, close.cause) != (1000, "peer"):
        return None
    with suppress(*MALFORMED):
        if any(dialect.is_last(parse(frame)) for frame in reversed(list(draft.frames))):
            return Record(_ended(state, draft, {}))
    failure = soundness.no_answer(draft, dialect)
    return Record(attempts.failed(state, failure)) if failure else None


def _ended(state: State, draft: Draft, last: Item) -> Conclusion:
    dialect = dialect_named(state.settings.dialect)
    try:
        assembled = dialect.assemble(map(parse, draft.frames), last, draft.text)
        items, requests = pairing.admit(dialect.without_repeats(assembled.items), dialect.name)
    except MALFORMED as error:
        unreadable = Failure(f"the response was unreadable: {error}")
        return attempts.failed(state, soundness.no_answer(draft, dialect) or unreadable)
    assembled = soundness.judged(state, assembled, requests)
    response = evolve(assembled.response, usage=priced(assembled.response.usage, state.settings))
    if draft.purpose == "summary":
        return compaction.after_answer(state, response)
    steered = state.conversation.steered
    refused = not items and response.reason in ("refusal", "content_filter") and not steered
    if draft.purpose == "probe":
        return ProbeAnswered(not refused, response.usage)
    if draft.purpose == "warm_up":
        # A proxy that only pretends to warm up has read nothing, and one that answers holds more.
        loaded = (response.usage.input_tokens or not state.history) and not items
        chain = _chain(state, assembled, len(state.history)) if loaded else None
        return ResponseAccepted(response, chain=chain)
    if refused:
        return ResponseAccepted(response, reply_due=search.may_help(state, None), refused=True)

    summary = dialect.compaction_start(items)
    length = len(items) + (len(state.history) if summary is None else -summary)
    calls = _new_calls(state, dialect.with_toolsets(requests, items), assembled.cut_calls)
    runs_calls = any(call.skip_reason != "cut_short" for call in calls)
    accepted = ResponseAccepted(
        response,
        tuple(items[summary:]),
        calls,
        reply_due=runs_calls or steered or response.status == "continued",
        # The server's copy is ours only if the response needed no mending.
        chain=_chain(state, assembled, length) if items == assembled.items else None,
        replaces_history=summary is not None,
        carried=assembled.carried,
        covered=() if summary is None else server_summaries.covered(state, items[:summary]),
    )
    return embedded.handed_over(accepted) if state.settings.embedded else accepted


def _chain(state: State, assembled: Assembled, length: int) -> Chain | None:
    response = assembled.response
    if state.conversation.changed_in_flight:
        return None
    if state.connection.route != "websocket" or response.status != "completed" or not response.id:
        return None
    return Chain(response.id, length, announced=bool(state.draft and state.draft.id is not None))


def _new_calls(state: State, requests: Sequence[ToolCall], cut: int) -> tuple[NewCall, ...]:
    prefix = f"{state.conversation.uid}-{state.seq}-{state.conversation.responses}"
    calls = new_calls(requests, state.settings, prefix)
    for position, call in enumerate(calls):
        if position >= len(calls) - cut:
            calls[position] = evolve(call, skip_reason="cut_short")
        elif not call.gate and not state.settings.tool(call.request.name):
            calls[position] = evolve(call, skip_reason="no_such_tool")
    return tuple(calls)
