"""New sessions from old ones and from other programs' transcripts, and transcripts from ours."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from time import time
from typing import TYPE_CHECKING

from attrs import evolve

from turnfold.engine import asking, pairing
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.translation import translate
from turnfold.engine.errors import TranscriptError, UsageError
from turnfold.engine.events import Event, Forked
from turnfold.engine.history.items import Item
from turnfold.engine.log.codec import encode
from turnfold.engine.policy.context import server_summaries
from turnfold.engine.reducer import fold
from turnfold.engine.settings import DialectName, Settings
from turnfold.engine.state import State
from turnfold.replay.reading import StoreLike, opened, read_records
from turnfold.stores import Store
from turnfold.stores.protocol import ReplacingWriter

if TYPE_CHECKING:
    from turnfold.stores.transcripts import Transcript


def fork(
    store: StoreLike,
    session: str,
    new_session: str,
    *,
    at: int | None = None,
    into: StoreLike | None = None,
) -> int:
    """Copies a session up to event number `at`, and returns the number of the last event copied.

    The copy goes to the store `into`, or to the same one. Its open calls count as unknown, because
    the original may run them. The original is only read, and may be damaged after `at`.
    """
    last = Event()

    def records(source: Store) -> Iterator[str]:
        nonlocal last
        for record, last in read_records(source, session, until=at):  # noqa: B007
            yield record
        yield encode(Forked(secrets.token_hex(8), session, seq=last.seq + 1, at=last.at))

    with opened(store) as source, opened(source if into is None else into) as target:
        _create(target, new_session, records(source))
    return last.seq


def import_transcript(
    transcript: "Transcript", store: StoreLike, session: str, *, model: str | None = None
) -> None:
    """Makes a new session from what `turnfold.load_transcript` has read and repaired."""
    if not transcript.messages:
        raise TranscriptError(f"{transcript.name}: holds no messages, so nothing was imported")
    route = dialect_named(transcript.dialect).route
    settings = Settings(model or transcript.model or "", transcript.dialect, route=route)
    uid, seed, now = secrets.token_hex(8), secrets.randbits(32), time()
    events = asking.opening(State(), settings, transcript.messages, uid, seed)
    records = [encode(evolve(event, seq=seq, at=now)) for seq, event in enumerate(events, 1)]
    with opened(store) as target:
        _create(target, session, records)


def export(
    log: Iterable[Event],
    dialect: DialectName | None = None,
    *,
    on_change: Callable[[pairing.Change], object] | None = None,
) -> list[Item]:
    """Returns the session as its provider's message list, with results and input not yet sent.

    Calls that are still open stay so, unless input waits behind them: then they get placeholders.
    With `dialect` the list is translated, and `on_change` is given each change that this takes.
    """
    state = fold(log)
    messages, own = _whole_history(state), state.history_dialect
    if dialect is None:
        return messages
    whole = messages if dialect == own else server_summaries.spelled_out(state, messages, own)
    moved = translate(whole, dialect, own)
    if on_change:
        for change in moved.changes:
            on_change(change)
    return moved.messages


def _whole_history(state: State) -> list[Item]:
    conversation, dialect = state.conversation, state.history_dialect
    results = [(call.request, call.result) for call in conversation.calls if call.result]
    waiting = dialect_named(dialect).answer(results) if results else []
    waiting += [item for entry in conversation.inbox for item in entry.items]
    messages = [*state.history, *waiting]
    return pairing.repair(messages, dialect).messages if waiting else messages


def _create(store: Store, session: str, records: Iterable[str]) -> None:
    """Writes a whole log or none of it: part of a fork would pass for the original."""
    with closing(store.open(session)) as writer:
        if writer.set_aside or next(writer.read(), None) is not None:
            raise UsageError(f"session {session!r} already exists: choose another id")
        if isinstance(writer, ReplacingWriter):
            writer.replace(records)
        else:
            writer.append(1, list(records), sync=True)
