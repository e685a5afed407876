"""Makes the events for what a host asks of a session, or raises `UsageError` if it cannot work."""

from collections.abc import Iterable

from turnfold.engine import events, pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.translation import translate
from turnfold.engine.dialects.writing.names import wire_name
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event
from turnfold.engine.history.edits import edit_between
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import plain
from turnfold.engine.policy.calls import awaited, new_calls, pending
from turnfold.engine.policy.context.compaction import SUMMARY
from turnfold.engine.policy.input import UserInput, fingerprint, to_messages
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.results import APPROVAL, Result
from turnfold.engine.settings import DialectName, Gate, Settings
from turnfold.engine.state import State
from turnfold.engine.transitions import calls as tool_calls
from turnfold.engine.transitions import turns
from turnfold.engine.transitions.receipts import Receipt

_MAX_KEY = 1024
_OURS = {
    "input": "give input to send(), or earlier items as history=",
    "messages": "give input to send(), or earlier messages as history=",
    "previous_response_id": "a session chains its requests by itself",
    "conversation": "the log is the record, and the server's copy would repeat it",
    "stream": "a session always streams",
    "background": "a session always streams",
    "stream_id": "a session has a socket to itself",
    "generate": "use warm_up()",
    "type": "it is part of the protocol",
    "tools": "use tools=",
}


def opening(
    state: State, settings: Settings, history: Iterable[object] | None, uid: str, seed: int
) -> list[Event]:
    """Returns the events that a writer logs first. `history` counts only in an empty session."""
    if state.settings.embedded:
        raise UsageError("another runtime drives this session: continue it with embed.run")
    first = events.Resumed(seed) if state.seq else events.Started(uid, seed)
    pristine = not state.history and not state.turn.number
    if state.conversation.calls and settings.dialect != state.configured.dialect:
        _require_translatable_calls(state, settings.dialect)
    opened = [first, *_configuring(state, settings)]
    if pristine and history is not None and (items := _repaired(history, settings.dialect)):
        opened.append(imported(state, settings, items, uid))
    return opened


def imported(
    state: State, settings: Settings, items: tuple[Item, ...], uid: str
) -> events.Imported:
    """Returns the event that starts a session from a sound history, with its open calls."""
    prefix = f"{state.conversation.uid or uid}-{state.seq}-imported"
    dialect = dialect_named(settings.dialect)
    requests = dialect.with_toolsets(pairing.pending_calls(items, dialect.name), items)
    calls = tuple(new_calls(requests, settings, prefix))
    awaits_reply = bool(items) and dialect.awaits_reply(items[-1])
    return events.Imported(items, calls, reply_due=bool(calls) or awaits_reply)


def configure(state: State, settings: Settings) -> list[Event]:
    """Returns the events that change the settings. A running turn has them from its next step."""
    return _configuring(state, settings)


def add_input(
    state: State, given: UserInput, *, steer: bool = False, key: str | None = None
) -> events.InputAdded:
    """Returns the event that adds the user's input, as messages in the session's dialect.

    A key must be new. Ask `already_sent` first.
    """
    if already_sent(state, given, key):
        raise UsageError(f"the input with key {key!r} is in the session already")
    _require_model(state)
    if state.turn.status == "paused":
        _require_tools(state)
    items = _as_messages(state, given)
    return events.InputAdded(items, steer, key, "" if key is None else fingerprint(given))


def already_sent(state: State, given: UserInput, key: str | None) -> Receipt | None:
    """Returns the receipt of this input if its key is known. Raises if the key named another."""
    if key is None:
        return None
    if not isinstance(key, str) or not 0 < len(key) <= _MAX_KEY or not key.isprintable():
        raise UsageError(f"a key must be 1 to {_MAX_KEY} printable characters, not {key!r:.80}")
    if (found := receipt(state, key)) is None:
        return None
    _as_messages(state, given)
    if found.ticket.digest != fingerprint(given):
        raise UsageError(f"key {key!r} was used for different input: give each input its own key")
    return found


def stop(state: State) -> events.StopAsked | None:
    """Returns the event that ends an unfinished turn for good, or `None` if there is none."""
    return events.StopAsked() if state.turn.unfinished else None


def resume(state: State, *, run_open_calls: bool = False) -> events.TurnResumed | None:
    """Returns the event that makes an unfinished turn go on, or `None` if there is no such turn."""
    if not state.turn.unfinished:
        return None
    _require_model(state)
    event = events.TurnResumed(run_open_calls)
    _require_tools(turns.on_turn_resumed(state, event))
    return event


def warm_up(state: State) -> events.WarmUpAsked:
    """Returns the event that asks for a warm-up. The engine skips one that is not needed."""
    _require_model(state)
    return events.WarmUpAsked()


def approve(state: State, key: str) -> events.CallApproved:
    """Returns the event that approves a waiting call."""
    _require_gate(state, key, "approval")
    return events.CallApproved(key)


def deny(state: State, key: str, reason: str = "") -> events.CallDenied:
    """Returns the event that denies a waiting call."""
    _require_gate(state, key, "approval", "result")
    return events.CallDenied(key, str(reason))


def supply(state: State, key: str, result: Result) -> events.ToolFinished:
    """Returns the event that gives a result to a call that has none, and is not running here."""
    call = tool_calls.find(state, key)
    if call and call.request.kind == APPROVAL:
        raise UsageError(f"call {key!r} takes no result: approve() or deny() it")
    is_open = call is not None and not (call.result or call.executing)
    if not is_open and not any(late.key == key for late in state.conversation.late_calls):
        raise UsageError(f"call {key!r} does not wait for a result{_waiting(state)}")
    return events.ToolFinished(key, result)


def compact(state: State, replacement: str | Iterable[object]) -> events.Compacted:
    """Returns the event that puts a summary, or any other items, in place of the history.

    A response whose calls are open stays at the end, as it is.
    """
    dialect, history = dialect_named(state.settings.dialect), list(state.history)
    step = history[dialect.last_response_start(history) :] if state.conversation.calls else []
    if isinstance(replacement, str):
        to_messages(replacement, dialect)
        items = to_messages(SUMMARY + replacement, dialect)
    else:
        items = _repaired(replacement, dialect.name)
    if step and pairing.pending_calls(items, dialect.name) == pairing.pending_calls(
        step, dialect.name
    ):
        items = items[: dialect.last_response_start(items)]
    if not items or pairing.pending_calls(items, dialect.name):
        raise UsageError("a compacted history must hold something, and no unanswered call")
    return events.Compacted(edit_between(state.history, [*items, *step]))


def _as_messages(state: State, given: UserInput) -> tuple[Item, ...]:
    """Reads input in the dialect that the host chose, whichever a fallback speaks meanwhile."""
    own, spoken = state.configured.dialect, state.settings.dialect
    messages = to_messages(given, dialect_named(own))
    return messages if own == spoken else tuple(translate(messages, spoken, own).messages)


def _require_translatable_calls(state: State, dialect: DialectName) -> None:
    pending = translate(state.history, dialect, state.settings.dialect).pending
    if len(pending) != len(state.conversation.calls):
        raise UsageError(
            f"an open call has no form in the {dialect} dialect: finish the turn, or stop it, "
            f"on a URL of the {state.settings.dialect} API first"
        )


def _configuring(state: State, settings: Settings) -> list[Event]:
    for target in map(settings.for_target, range(len(settings.fallbacks) + 1)):
        if settings.budget and settings.budget.cost and not target.prices:
            raise UsageError(
                f"the price of {target.model!r} is not known, so a budget cannot limit its cost: "
                "give price=Price(...), or a budget of tokens"
            )
        for name in _OURS.keys() & target.fields.keys():
            raise UsageError(f"the request field {name!r} cannot be set: {_OURS[name]}")
    names = [wire_name(tool.name) for tool in settings.tools]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise UsageError(f"two tools are named {min(repeated)!r}: rename one with tool(name=...)")
    if not isinstance(settings.model, str) or not isinstance(settings.instructions, str | None):
        raise UsageError("model and instructions must be strings")
    return [] if settings == state.configured else [events.Configured(settings)]


def _repaired(history: Iterable[object], dialect: DialectName) -> tuple[Item, ...]:
    items = pairing.repair(history, dialect).messages
    return tuple(plain(items, "the history"))


def _require_model(state: State) -> None:
    if not state.settings.model:
        raise UsageError("this session has no model yet: pass model= to open_session")


def _require_tools(state: State) -> None:
    """Refuses a writer that lacks a tool, which would use up a call that another could run."""
    for call in state.conversation.calls:
        if awaited(call, state.settings):
            return  # it holds back the rest
        if call.status == "pending" and not (call.skip_reason or state.settings.tool(call.name)):
            raise UsageError(
                f"the unfinished turn has to run {call.name!r}: pass that tool to open_session, "
                f"or supply() the result of call {call.key!r}"
            )


def _require_gate(state: State, key: str, *gates: Gate) -> None:
    call = tool_calls.find(state, key)
    if call is None or awaited(call, state.settings) not in gates:
        raise UsageError(f"call {key!r} does not wait for {' or '.join(gates)}{_waiting(state)}")


def _waiting(state: State) -> str:
    calls = pending(state)
    return "".join(f"; {call.key!r} ({call.name}) waits for {call.gate}" for call in calls)
