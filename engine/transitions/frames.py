"""What frames do to the response in flight. Deltas take the short path, through `_stream`."""

from collections.abc import Iterator, Sequence

from attrs import evolve

from turnfold.engine import pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.errors import error_details
from turnfold.engine.dialects.signals import (
    MALFORMED,
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    Signal,
)
from turnfold.engine.events import Received
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import parse
from turnfold.engine.policy import recovery
from turnfold.engine.results import Failure, ToolCall
from turnfold.engine.settings import Settings
from turnfold.engine.state import Call, Chain, Draft, State
from turnfold.engine.transitions.announcements import changes
from turnfold.engine.transitions.conversation import open_calls, restaged, revise, settled
from turnfold.engine.updates import OtherFrame, ReasoningDelta, TextDelta, Update

MAX_RESPONSE_SIZE = 1 << 30
"""Characters in all the frames of one response."""

_KEEP, _UNKNOWN = Mark.KEEP, Mark.UNKNOWN
_ENDLESS = Errored({"message": "the response passed 1 GiB", "code": "response_too_large"})


def receive(state: State, run: Sequence[Received], updates: list[Update] | None = None) -> State:
    """The state after neighbouring events of one attempt. What they mean is added to `updates`."""
    last = run[-1]
    frames = ((event, frame) for event in run for frame in event.frames)
    while state.connection.status == "open" and state.connection.attempt == last.attempt:
        state, signal = _stream(state, frames, last, updates)
        if signal is None:
            return state
        before, state = state, _react(state, signal)
        if updates is not None:
            updates += changes(before, state)
    return evolve(state, seq=last.seq, at=last.at)


def _stream(
    state: State,
    frames: Iterator[tuple[Received, str]],
    last: Received,
    updates: list[Update] | None,
) -> tuple[State, Signal | None]:
    """Add frames to the draft, up to the first signal that changes more than the draft."""
    dialect, draft = dialect_named(state.settings.dialect), state.draft
    told = [] if updates is None else updates
    shows = updates is not None and draft is not None and draft.purpose != "warm_up"
    texts: list[str] = []
    kept: list[str] = []
    size, reasoned = (draft.size, draft.reasoned) if draft else (0, False)
    stop: Signal | None = None
    reached = last
    for event, frame in frames:
        size += len(frame)
        try:
            signals = dialect.read(frame)
        except MALFORMED as error:
            told.append(OtherFrame(frame, malformed=True))
            hole = Errored({"message": f"a part of the response was unreadable: {error}"})
            signals = (hole,) if draft and dialect.essential.search(frame) else ()
        for signal in signals:
            if type(signal) is str:
                texts.append(signal)
                if shows:
                    told.append(TextDelta(signal))
            elif signal is _KEEP:
                kept.append(frame)
            elif type(signal) is ReasoningDelta:
                reasoned = True
                if shows:
                    told.append(signal)
            elif signal is _UNKNOWN:
                told.append(OtherFrame(frame))
            else:
                stop = signal
        if stop is not None or size > MAX_RESPONSE_SIZE:
            reached, stop = event, stop or _ENDLESS
            break
    if draft:
        said = draft.said.plus("".join(texts)) if texts else draft.said
        all_kept = draft.frames.plus(kept) if kept else draft.frames
        draft = Draft(draft.purpose, reached.at, draft.id, size, said, reasoned, all_kept)
    return evolve(state, seq=reached.seq, at=reached.at, draft=draft), stop


def _react(state: State, signal: Signal) -> State:
    draft = state.draft
    if isinstance(signal, Errored):
        return recovery.on_error(state, error_details(signal.frame, state.at))
    if signal is Mark.STEER_ACCEPTED or signal is Mark.STEER_FAILED:
        return _steer_answered(state, accepted=signal is Mark.STEER_ACCEPTED)
    if draft and draft.id is None and isinstance(signal, Begun):
        return _steer_committed(evolve(state, draft=evolve(draft, id=signal.id)))
    if draft and isinstance(signal, Ended) and not _is_echo(state, draft, signal):
        return _ended(state, draft, signal.frame)
    return state


def _is_echo(state: State, draft: Draft, signal: Ended) -> bool:
    """Whether the previous response is ending a second time, as with `response.done`."""
    chain = state.conversation.chain
    if chain is None or signal.id != chain.parent or signal.id == draft.id:
        return False
    # A server that announces no response, and gives them all one id, is answering anew.
    return chain.announced or signal.frame["type"] == "response.done"


def _steer_answered(state: State, *, accepted: bool) -> State:
    state = revise(state, inbox=restaged(state, "steer_accepted" if accepted else "queued"))
    if not accepted and state.draft and state.draft.purpose == "successor" and not state.draft.id:
        state = evolve(state, draft=None)
    return settled(state)


def _steer_committed(state: State) -> State:
    """A response that begins while the server holds a steer has taken that steer in."""
    inbox = state.conversation.inbox
    if not inbox or not inbox[0].with_server:
        return state
    return revise(state, history=state.history.plus(inbox[0].items), inbox=inbox[1:])


def _ended(state: State, draft: Draft, last: Item) -> State:
    dialect = state.settings.dialect
    try:
        assembled = dialect_named(dialect).assemble(map(parse, draft.frames), last, draft.text)
        items, requests = pairing.admit(assembled.items, dialect)
    except MALFORMED as error:
        return recovery.on_error(state, Failure(f"the response was unreadable: {error}"))
    response, connection = assembled.response, state.connection
    if draft.purpose == "warm_up":
        loaded = response.id and response.status == "completed"
        chain = Chain(response.id, len(state.history), draft.id is not None) if loaded else None
        state = revise(state, chain=chain, usage=state.usage + response.usage)
        return settled(evolve(state, draft=None))
    if connection.route == "http":
        connection = evolve(connection.proven(), spent=True, since=state.at)
    if (connection := connection.renewed()) is not state.connection:
        state = evolve(state, connection=connection)
    return settled(_answered(state, assembled, items, requests))


def _answered(
    state: State, assembled: Assembled, items: list[Item], requests: tuple[ToolCall, ...]
) -> State:
    response, conversation, turn = assembled.response, state.conversation, state.turn
    start = dialect_named(state.settings.dialect).compaction_start(items)
    history = conversation.history.plus(items) if start is None else History().plus(items[start:])
    whole = max(len(requests) - assembled.cut_calls, 0)
    calls = tuple(
        _screened(call, state.settings, is_whole=position < whole)
        for position, call in enumerate(open_calls(state, requests))
    )
    # The server's copy is ours only if the response completed and needed no mending.
    chains = (
        state.connection.route == "websocket"
        and response.status == "completed"
        and response.id
        and items == assembled.items
    )
    announced = state.draft is not None and state.draft.id is not None
    steered = any(entry.with_server for entry in conversation.inbox)
    conversation = evolve(
        conversation,
        history=history,
        calls=calls,
        chain=Chain(response.id, len(history), announced) if chains else None,
        usage=conversation.usage + response.usage,
        responses=conversation.responses + 1,
        results_from=len(history),
        input_from=len(history),
        rejections=0,
    )
    turn = evolve(
        turn,
        reply_due=bool(whole) or steered or response.status == "continued",
        steps=turn.steps + 1,
        usage=turn.usage + response.usage,
        response=response,
        tried=(),
    )
    successor = Draft("successor", state.at) if steered and not calls else None
    return evolve(state, conversation=conversation, turn=turn, draft=successor)


def _screened(call: Call, settings: Settings, *, is_whole: bool) -> Call:
    if not is_whole:
        return evolve(call, skip_reason="cut_short")
    return (
        call if call.gate or settings.tool(call.name) else evolve(call, skip_reason="no_such_tool")
    )
