"""Reads frames into the draft, and stops at one that `decide` must draw a conclusion from."""

from collections.abc import Sequence

from turnfold.engine.dialects.reading.signals import (
    MALFORMED,
    Begun,
    Ended,
    Errored,
    Mark,
    Reader,
    Signal,
)
from turnfold.engine.events import Event
from turnfold.engine.state import Draft, Inbound, State
from turnfold.engine.state.copying import evolve
from turnfold.engine.updates import OtherFrame, ReasoningDelta, TextDelta, Update

_NO_DRAFT = Draft("answer", 0.0)


def read(
    state: State, event: Event, frames: Sequence[str], reader: Reader, updates: list[Update]
) -> State:
    """Returns the state at `event` with `frames` read, and adds what they say to `updates`."""
    draft, inbound = state.draft, None
    shown = updates if draft and draft.purpose in ("answer", "successor") else []
    texts: list[str] = []
    kept: list[str] = []
    before = draft or _NO_DRAFT
    response_id, size, reasoned = before.id, before.size, before.reasoned
    in_commentary, stray, position = before.in_commentary, before.stray, 0
    for position, frame in enumerate(frames, 1):
        size += len(frame)
        for signal in _signals(frame, reader, draft):
            if type(signal) is str and not in_commentary:
                texts.append(signal)
                shown.append(TextDelta(signal))
            elif signal is Mark.KEEP:
                kept.append(frame)
            elif type(signal) is ReasoningDelta:
                reasoned = True
                shown.append(signal)
            elif type(signal) is str:
                reasoned = True
                shown.append(OtherFrame(frame))
            elif signal is Mark.COMMENTARY or signal is Mark.ANSWER:
                in_commentary = signal is Mark.COMMENTARY
            elif signal is Mark.UNKNOWN or signal is Mark.MALFORMED:
                updates.append(OtherFrame(frame, malformed=signal is Mark.MALFORMED))
                stray = frame if size == len(frame) else stray
            else:
                inbound = _milestone(state, signal, response_id)
                if type(signal) is Begun and response_id is None:
                    response_id = signal.id
        if inbound:
            inbound = evolve(inbound, unread=tuple(frames[position:]))
            break
    if draft:
        said = draft.said.plus("".join(texts)) if texts else draft.said
        all_kept = draft.frames.plus(kept) if kept else draft.frames
        heard = draft.heard + (position or 1)
        draft = Draft(
            draft.purpose,
            event.at,
            response_id,
            size,
            said,
            reasoned,
            all_kept,
            draft.began_at,
            heard,
            in_commentary,
            stray,
        )
    return evolve(state, seq=event.seq, at=event.at, draft=draft, inbound=inbound)


def deltas_in(state: State, frames: Sequence[str], reader: Reader) -> list[Update] | None:
    """Returns the updates that `read` will give for frames that can change only the answer's text.

    It is `None` for any other frames. A driver may show such updates at once, and log their frames
    later, together with their neighbours.
    """
    draft = state.draft
    if draft is None or draft.purpose != "answer" or draft.in_commentary or state.inbound:
        return None
    updates: list[Update] = []
    for frame in frames:
        for signal in _signals(frame, reader, draft):
            if type(signal) is str:
                updates.append(TextDelta(signal))
            elif type(signal) is ReasoningDelta:
                updates.append(signal)
            elif signal is not Mark.KEEP:
                return None
    return updates


def _signals(frame: str, reader: Reader, draft: Draft | None) -> Sequence[Signal]:
    try:
        return reader.read(frame)
    except MALFORMED as error:
        hole = Errored({"message": f"a part of the response was unreadable: {error}"})
        is_hole = draft and reader.essential.search(frame)
        return (Mark.MALFORMED, hole) if is_hole else (Mark.MALFORMED,)


def _milestone(state: State, signal: Signal, response_id: str | None) -> Inbound | None:
    """Returns what `decide` must see of a signal, if it changes more than the draft."""
    steered = state.conversation.steered
    if isinstance(signal, Errored):
        return Inbound("errored", signal.frame)
    if isinstance(signal, Ended) and state.draft and not _ends_again(state, signal, response_id):
        return Inbound("ended", signal.frame)
    if isinstance(signal, Begun) and state.draft and response_id is None and steered:
        return Inbound("begun")
    if isinstance(signal, Mark) and steered:
        return Inbound("steer_accepted" if signal is Mark.STEER_ACCEPTED else "steer_failed")
    return None


def _ends_again(state: State, signal: Ended, response_id: str | None) -> bool:
    """Says whether this is a second ending of the previous response."""
    chain = state.conversation.chain
    if chain is None or signal.id != chain.parent or signal.id == response_id:
        return False
    # A server that announces no response, and gives them all one id, is answering anew.
    return chain.announced or signal.may_repeat
