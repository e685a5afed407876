"""What the release that wrote format 1 made of responses, results and rejected input."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from turnfold.engine import events, pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.protocol import merged_fields
from turnfold.engine.dialects.reading.signals import MALFORMED
from turnfold.engine.history.edits import appending, edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.history.references import referring
from turnfold.engine.log.format1 import anthropic, chat, remedies, responses
from turnfold.engine.log.format1.errors import error_details
from turnfold.engine.results import APPROVAL, Failure, Result, ToolCall
from turnfold.engine.settings import Gate, Settings
from turnfold.engine.state import Draft, Format1Marks, State

READERS: dict[str, Any] = {"responses": responses, "chat": chat, "anthropic": anthropic}

_ENDLESS = Failure("the response passed 1 GiB", code="response_too_large")
_WITHHELD = Result(
    "Error: the tool ran, but the provider rejected its result, so it is not shown.", is_error=True
)


def of_frames(state: State) -> events.Conclusion | None:
    """Returns what followed from the frames that have been read, if anything did."""
    draft, inbound = state.draft, state.inbound
    if draft and draft.size > 1 << 30:
        return remedies.conclude(state, _ENDLESS)
    if inbound is None:
        return None
    if inbound.signal in ("errored", "ended"):
        if draft is None:
            return None  # the log's next event hangs up
        if inbound.signal == "ended":
            return _ended(state, draft, inbound.frame)
        return remedies.conclude(state, error_details(inbound.frame, state.at))
    if inbound.signal == "steer_failed":
        awaited = draft is not None and draft.purpose == "successor" and not draft.id
        return events.SteerAnswered("refused", cancels_successor=awaited)
    return events.SteerAnswered("taken" if inbound.signal == "begun" else "queued")


def of_results(state: State) -> events.Conclusion | None:
    """Returns how results reached the history, once they were ready."""
    conversation, dialect = state.conversation, dialect_named(state.settings.dialect)
    for call in conversation.untold:
        assert call.result
        text = (
            f"[Tool output, not a message from the user] Call {call.request.id} to {call.name}, "
            f"whose outcome was unknown, has now finished:\n{call.result.text}"
        )
        note = {"role": "user", "content": dialect.parts(text, call.result)}
        return events.LateResultNoted(call.key, referring((note,), ()))
    results = [(call.request, call.result) for call in conversation.calls if call.result]
    if not results or len(results) < len(conversation.calls):
        return None
    edit = appending(state.history, items := dialect.answer(results))
    if conversation.needs_repair:
        repaired = pairing.pair([*state.history, *items], dialect.name).messages
        edit = edit_between(state.history, repaired)
    return events.ResultsAdded(referring(edit, ()))


def withdrawal(state: State, marks: Format1Marks) -> events.HistoryRewritten:
    """Takes out rejected input. Results go too if there was none, or if that failed before."""
    dialect, items = state.settings.dialect, state.history[: marks.input_from]
    if len(items) == len(state.history) or marks.rejections:
        accepted = items[: marks.results_from]
        calls = pairing.pending_calls(accepted, dialect) if len(accepted) < len(items) else ()
        if calls:
            items = accepted + dialect_named(dialect).answer([(call, _WITHHELD) for call in calls])
    return events.HistoryRewritten(edit_between(state.history, items), "rejected")


def repair(state: State) -> events.HistoryRewritten:
    """Repairs a history in which a call of the server's own was left open."""
    repaired = pairing.pair(list(state.history), state.settings.dialect).messages
    return events.HistoryRewritten(edit_between(state.history, repaired), "repaired")


def with_calls(state: State, event: events.Imported) -> events.Imported:
    """Adds to an import its open calls, and whether the model speaks next."""
    requests = pairing.pending_calls(list(event.items), state.settings.dialect)
    calls = _new_calls(evolve(state, seq=event.seq), requests)
    last = event.items[-1] if event.items else {}
    unanswered = last.get("role") in ("user", "tool") or str(last.get("type")).endswith("_output")
    return evolve(event, calls=tuple(calls), reply_due=bool(calls) or unanswered)


def with_fields(state: State, event: events.RequestSent) -> events.RequestSent:
    """Adds to a request the fields that were sent with it."""
    settings = state.settings
    ours = READERS[settings.dialect].default_fields(settings, state.connection.route)
    fields = merged_fields(ours, settings.fields)
    same = fields == state.conversation.request_fields
    return event if same else evolve(event, fields=referring(fields, ()))


def _ended(state: State, draft: Draft, last: Item) -> events.Conclusion:
    dialect = state.settings.dialect
    try:
        assembled = READERS[dialect].assemble(map(parse, draft.frames), last, draft.text)
        response, sent = assembled.response, assembled.items
        if draft.said and not response.text:
            first_call = next((n for n, item in enumerate(sent) if "call_id" in item), len(sent))
            message = {"role": "assistant", "content": draft.text}
            response = evolve(response, text=draft.text)
            sent = [*sent[:first_call], message, *sent[first_call:]]
        items, requests = pairing.admit(sent, dialect)
    except MALFORMED as error:
        return remedies.conclude(state, Failure(f"the response was unreadable: {error}"))

    remembered = response.id and response.status == "completed"
    chain = events.Chain(response.id, len(state.history), draft.id is not None)
    if draft.purpose == "warm_up":
        return events.ResponseAccepted(response, chain=chain if remembered else None)
    summary = _compaction_start(items)
    chain = evolve(chain, length=len(items) + (chain.length if summary is None else -summary))
    calls, whole = _new_calls(state, requests), max(len(requests) - assembled.cut_calls, 0)
    for position, call in enumerate(calls):
        if position >= whole:
            calls[position] = evolve(call, skip_reason="cut_short")
        elif not call.gate and not state.settings.tool(call.request.name):
            calls[position] = evolve(call, skip_reason="no_such_tool")
    return events.ResponseAccepted(
        response,
        tuple(items[summary:]),
        tuple(calls),
        reply_due=bool(whole) or state.conversation.steered or response.status == "continued",
        chain=chain
        if remembered and state.connection.route == "websocket" and items == sent
        else None,
        replaces_history=summary is not None,
    )


def _compaction_start(items: list[Item]) -> int | None:
    for position, item in enumerate(items):
        if "call_id" in item:
            break
        if item.get("type") == "compaction":
            return position
    return None


def _new_calls(state: State, requests: Sequence[ToolCall]) -> list[events.NewCall]:
    prefix = f"{state.conversation.uid}-{state.seq}-{state.conversation.responses}"
    return [
        events.NewCall(f"{prefix}-{position}", request, _gate(request, state.settings))
        for position, request in enumerate(requests)
    ]


def _gate(request: ToolCall, settings: Settings) -> Gate | None:
    if request.kind == APPROVAL:
        return "approval"
    if tool := settings.tool(request.name):
        return tool.gate
    forms = (form for tool in settings.hosted_tools for form in (tool, tool.get("function")))
    names = (form.get("name") for form in forms if isinstance(form, dict))
    return "result" if request.kind != "function" or request.name in names else None
