"""Events as the records that stores keep: one line of ASCII JSON each, with a checksum."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from attrs import Factory, define
from cattrs import Converter
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from turnfold.engine import events
from turnfold.engine.checksum import is_whole, seal
from turnfold.engine.errors import FormatTooNew, LogDamaged
from turnfold.engine.events import FORMAT, Event
from turnfold.engine.history.edits import Edit, Span
from turnfold.engine.history.index import Index
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import MAX_DEPTH, dump, parse
from turnfold.engine.history.references import referring, resolved
from turnfold.engine.history.rope import Rope
from turnfold.engine.log.echoes import SHORTEST, Echoes
from turnfold.engine.state.calls import Call, Calls, calls_of

_ABSTRACT = (Event, events.Intent, events.Conclusion)

EVENT_TYPES: dict[str, type[Event]] = {
    name: kind
    for name, kind in vars(events).items()
    if isinstance(kind, type) and issubclass(kind, Event) and kind not in _ABSTRACT
}

# A record wraps a few levels of its own around data that may use the whole limit.
_RECORD_DEPTH = MAX_DEPTH + 10


def _number(value: Any, _: object) -> Any:
    """Returns a number as it was written, so that 300 stays 300."""
    if not math.isfinite(value):
        raise ValueError(f"{value} is not a finite number")
    return value


def _texts(values: Any, _: object = None) -> tuple[str, ...]:
    "".join(values)  # the quickest way to refuse what is not text
    return tuple(values)


def _entry(entry: Any) -> Item | Span:
    if isinstance(entry, dict):
        return entry
    start, end = entry
    return int(start), int(end)


converter = Converter(detailed_validation=False)
"""Turns events and states into plain data, and back."""

converter.register_unstructure_hook(Rope, list)
converter.register_structure_hook(Rope, lambda texts, _: Rope().plus(texts))
converter.register_unstructure_hook(History, list)
converter.register_structure_hook(History, lambda items, _: History().plus(items))
converter.register_unstructure_hook(Index, dict)
converter.register_structure_hook(Index, lambda entries, _: Index().plus(entries.items()))
converter.register_unstructure_hook(Calls, lambda calls: converter.unstructure(list(calls)))
converter.register_structure_hook(
    Calls, lambda calls, _: calls_of(converter.structure(calls, list[Call]))
)
converter.register_structure_hook(float, _number)
# Providers' items are JSON already, and frames are text: there is nothing to convert.
converter.register_unstructure_hook_func(lambda kind: kind == Item, lambda item: item)
converter.register_structure_hook_func(lambda kind: kind == Item, lambda item, _: {**item})
converter.register_unstructure_hook_func(lambda kind: kind == tuple[str, ...], lambda texts: texts)
converter.register_structure_hook_func(lambda kind: kind == tuple[str, ...], _texts)
converter.register_unstructure_hook_func(lambda kind: kind == Edit, list)
converter.register_structure_hook_func(
    lambda kind: kind == Edit, lambda edit, _: tuple(map(_entry, edit))
)

_accepted_to_data = make_dict_unstructure_fn(events.ResponseAccepted, converter)
_accepted_from_data = make_dict_structure_fn(events.ResponseAccepted, converter)


def _with_items(data: Item, change: Callable[[Any, list[object]], Any]) -> Item:
    """Changes a response's items, which repeat its text and the arguments of its calls."""
    held = [data["response"]["text"], *(call["request"]["arguments"] for call in data["calls"])]
    return data | {"items": change(data["items"], held)}


converter.register_unstructure_hook(
    events.ResponseAccepted, lambda event: _with_items(_accepted_to_data(event), referring)
)
converter.register_structure_hook(
    events.ResponseAccepted,
    lambda data, kind: _accepted_from_data(_with_items(data, resolved), kind),
)


def to_data(event: Event) -> Item:
    """Returns the event as plain data, with its class under "type"."""
    name = type(event).__name__
    return {"seq": event.seq, "at": event.at, "type": name, **_writer(name)(event)}


def encode(event: Event, echoes: Echoes | None = None) -> str:
    """Returns the record of an event. With its log's `echoes`, it does not repeat those."""
    data = to_data(event)
    if echoes and type(event) is events.Received:
        data["frames"] = [
            frame if len(frame) < SHORTEST else echoes.split(frame, event.seq)
            for frame in event.frames
        ]
    return seal(dump(data))


def decode(record: str, echoes: Echoes | None = None) -> Event:
    """Returns the event in a record. Raises `LogDamaged` or `FormatTooNew`.

    Without the `echoes` of the records before it, what a frame repeats from those reads as `null`.
    """
    if not is_whole(record):
        with suppress(ValueError, AttributeError):
            _check_format(parse(record, _RECORD_DEPTH))
        raise LogDamaged("its checksum does not match: it was cut off or altered")
    try:
        data = parse(record, _RECORD_DEPTH)
        if "format" in data:
            _check_format(data)
            data.setdefault("revision", 1)  # the first release did not name its revision
        elif '{"echo":' in record and "frames" in data:
            join, seq = (echoes or Echoes()).join, data["seq"]
            data["frames"] = [f if isinstance(f, str) else join(f, seq) for f in data["frames"]]
        return _reader(data["type"])(data, None)
    except FormatTooNew:
        raise
    except Exception as error:  # cattrs raises bare `Exception`s too
        raise LogDamaged(f"it is not an event of format {FORMAT} ({error!r})") from None


@define
class Cursor:
    """How far a session's records have been read. Pruning leaves fewer records than events."""

    session: str
    records: int = 0
    seq: int = 0
    echoes: Echoes = Factory(Echoes)

    def decode(self, record: str) -> Event:
        """Returns the event in the next record, which must follow the one before it."""
        try:
            event = decode(record, self.echoes)
            if event.follows != self.seq or event.seq <= self.seq:
                raise LogDamaged(f"it holds event {event.seq}")
        except LogDamaged as error:
            raise LogDamaged(
                f"record {self.records + 1} of session {self.session!r} is damaged: {error}. The "
                f"log was left as it is; restore it, or fork the session at event {self.seq}"
            ) from None
        self.records, self.seq = self.records + 1, event.seq
        return event


def decode_log(records: Iterable[str], session: str) -> Iterator[Event]:
    """Returns the events in all of a session's records."""
    return map(Cursor(session).decode, records)


def _check_format(data: Item) -> None:
    version = data.get("format")
    if isinstance(version, int) and version > FORMAT:
        raise FormatTooNew(
            f"this log has format {version}, and this turnfold reads up to {FORMAT}: upgrade it"
        )


@cache
def _writer(name: str) -> Callable[[Event], Item]:
    return converter.get_unstructure_hook(EVENT_TYPES[name])


@cache
def _reader(name: str) -> Callable[[Item, Any], Event]:
    return converter.get_structure_hook(EVENT_TYPES[name])
