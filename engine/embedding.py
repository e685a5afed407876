"""Makes the events for another runtime's request, and chooses the session that carries it.

A session has one history and one request in flight. So a run whose requests overlap, or belong to
several conversations, has several sessions.
"""

from collections.abc import Container, Mapping
from typing import TypeVar

from attrs import evolve, frozen

from turnfold.engine.dialects import dialect_named
from turnfold.engine.events import Configured, Event, RequestMade
from turnfold.engine.history.edits import edit_between
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.references import referring
from turnfold.engine.settings import Settings
from turnfold.engine.state import State
from turnfold.engine.transitions.embedded import held_for_fields, held_for_items

K = TypeVar("K")

_MOST_IDLE = 16
"""With this many sessions at rest, a new conversation takes the oldest, and opens no other."""

_SMALL = 4096
"""The size of a history that is cheaper to log again than to keep a session for."""


@frozen
class Request:
    """A request of the host's."""

    settings: Settings
    """Its `fields` are all of the body but the history."""
    history: History
    within: str | None = None
    """The key of the call whose guarded tool made the request."""

    @property
    def body(self) -> Item:
        """The whole request, as the log knows it."""
        name = dialect_named(self.settings.dialect).history_field
        return {**self.settings.fields, name: list(self.history)}


def events_for(state: State, request: Request) -> list[Event]:
    """Returns the events that give a session this request, with nothing repeated that it holds."""
    fields, known = request.settings.fields, state.configured
    history = referring(edit_between(state.history, request.history), held_for_items(state))
    if evolve(known, fields=fields) != request.settings:
        return [Configured(request.settings), RequestMade(history, None, request.within)]
    changed = None if fields == known.fields else referring(fields, held_for_fields(state))
    return [RequestMade(history, changed, request.within)]


def choose(sessions: Mapping[K, State], request: Request, guarded: Container[str]) -> K | None:
    """Returns the session that should carry a request, or `None` if it needs a new one.

    `guarded` holds the names of the tools that will claim their calls.
    """
    texts = set(request.history.texts)
    ranks: dict[K, tuple[bool, int]] = {}
    idle: list[K] = []
    for name, state in sessions.items():
        calls = state.conversation.calls
        if state.turn.status == "running" or calls.executing:
            continue
        answered = _answers(request, state)
        if not answered and any(call.name in guarded and not call.result for call in calls):
            continue
        idle.append(name)
        sent = state.history.texts.since(0)[: state.conversation.input_from]
        kept = sum(len(text) for text in sent if text in texts)
        lost = sum(map(len, sent[: state.conversation.accepted])) - kept
        if answered or lost <= (0 if calls else max(kept, _SMALL)):
            ranks[name] = answered, kept
    if ranks:
        return max(ranks, key=ranks.__getitem__)
    return min(idle, key=lambda name: sessions[name].at) if len(idle) >= _MOST_IDLE else None


def _answers(request: Request, state: State) -> bool:
    """Says whether a request brings a result for one of the session's open calls."""
    dialect, history = dialect_named(request.settings.dialect), request.history
    ids = [f'"{call.request.id}"' for call in state.conversation.calls]
    for position in reversed(range(len(history)) if ids else ()):
        if dialect.from_model(history[position]):
            break
        if any(each in history.texts[position] for each in ids):
            return True
    return False
