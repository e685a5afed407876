"""Decides how a turn that the host has stopped is brought to its end."""

from collections.abc import Sequence

from turnfold.engine import pairing
from turnfold.engine.commands import Action, Record
from turnfold.engine.events import ResponseAccepted, TurnEnded
from turnfold.engine.policy import calls
from turnfold.engine.results import Response
from turnfold.engine.state import State


def next_actions(state: State) -> Sequence[Action]:
    """Keeps the text that was shown, closes the open calls, and ends the turn. Nothing waits."""
    draft = state.draft
    if draft and draft.purpose in ("answer", "successor") and (text := draft.text).strip():
        # Only the text: unfinished reasoning has no signature, and an unfinished call must not run.
        items, _ = pairing.admit([{"role": "assistant", "content": text}], state.settings.dialect)
        response = Response(draft.id or "", "incomplete", text, "stopped")
        return (Record(ResponseAccepted(response, tuple(items))),)
    if closings := [calls.closing(call) for call in state.conversation.calls if not call.result]:
        return closings
    return (Record(calls.conclude_results(state) or TurnEnded("stopped")),)
