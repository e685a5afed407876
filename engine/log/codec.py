"""Events as the records that stores keep: one line of ASCII JSON each, with a checksum."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

from cattrs import Converter

from turnfold.engine import events
from turnfold.engine.checksum import is_whole, seal
from turnfold.engine.errors import FormatTooNew, LogDamaged
from turnfold.engine.events import FORMAT, Event
from turnfold.engine.history.items import History, Item
from turnfold.engine.history.jsontext import MAX_DEPTH, dump, parse
from turnfold.engine.history.rope import Rope

EVENT_TYPES: dict[str, type[Event]] = {
    name: kind
    for name, kind in vars(events).items()
    if isinstance(kind, type) and issubclass(kind, Event) and kind not in (Event, events.Intent)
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


converter = Converter(detailed_validation=False)
"""Turns events and states into plain data, and back."""

converter.register_unstructure_hook(Rope, list)
converter.register_structure_hook(Rope, lambda texts, _: Rope().plus(texts))
converter.register_unstructure_hook(History, list)
converter.register_structure_hook(History, lambda items, _: History().plus(items))
converter.register_structure_hook(float, _number)
# Providers' items are JSON already, and frames are text: there is nothing to convert.
converter.register_unstructure_hook_func(lambda kind: kind == Item, lambda item: item)
converter.register_structure_hook_func(lambda kind: kind == Item, lambda item, _: {**item})
converter.register_unstructure_hook_func(lambda kind: kind == tuple[str, ...], lambda texts: texts)
converter.register_structure_hook_func(lambda kind: kind == tuple[str, ...], _texts)


def to_data(event: Event) -> Item:
    """Returns the event as plain data, with its class under "type"."""
    name = type(event).__name__
    return {"seq": event.seq, "at": event.at, "type": name, **_writer(name)(event)}


def encode(event: Event) -> str:
    """Returns the record of an event."""
    return seal(dump(to_data(event)))


def decode(record: str) -> Event:
    """Returns the event in a record. Raises `LogDamaged` or `FormatTooNew`."""
    if not is_whole(record):
        with suppress(ValueError, AttributeError):
            _check_format(parse(record, _RECORD_DEPTH))
        raise LogDamaged("its checksum does not match: it was cut off or altered")
    try:
        data = parse(record, _RECORD_DEPTH)
        _check_format(data)
        return _reader(data["type"])(data, None)
    except FormatTooNew:
        raise
    except Exception as error:  # cattrs raises bare `Exception`s too
        raise LogDamaged(f"it is not an event of format {FORMAT} ({error!r})") from None


def decode_log(records: Iterable[str], session: str, after: int = 0) -> Iterator[Event]:
    """Returns the events in a session's records, which must count up from `after`."""
    for number, record in enumerate(records, after + 1):
        try:
            event = decode(record)
            if event.seq != number:
                raise LogDamaged(f"it holds event {event.seq}")
        except LogDamaged as error:
            raise LogDamaged(
                f"record {number} of session {session!r} is damaged: {error}. The log was left "
                f"as it is; restore it, or fork the session at event {number - 1}"
            ) from None
        yield event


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
