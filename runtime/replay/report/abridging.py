"""Cuts long texts to their ends, so that a page stays small enough to open."""

import json
from typing import Any

from attrs import define

from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.timeline import Entry

_OF_SPEECH, _OF_OTHER_ENTRIES = 20_000, 4_000
_IN_A_STATE = 400  # the timeline has these texts already


@define
class Abridger:
    """Shortens the texts of a timeline, unless they are wanted in `full`, and counts the cuts."""

    full: bool
    texts_cut: int = 0

    def text_of(self, entry: Entry) -> str:
        """Returns what the page shows of an entry's text."""
        is_speech = entry.kind in ("user", "assistant", "session", "compaction")
        limit = _OF_SPEECH if is_speech else _OF_OTHER_ENTRIES
        text = entry.text if self.full else _ends(entry.text, limit)
        self.texts_cut += text != entry.text
        return text


def abridged(data: Any) -> Any:
    """Returns a state's data with each long text cut, a picture's base64 among them."""
    if isinstance(data, str):
        return _ends(data, _IN_A_STATE)
    if isinstance(data, dict):
        return {key: abridged(value) for key, value in data.items()}
    return list(map(abridged, data)) if isinstance(data, (list, tuple)) else data


def abridged_item(text: str) -> str:
    """Returns the JSON of a history item with each long text in it cut."""
    return text if len(text) <= _IN_A_STATE else dump(abridged(json.loads(text)))


def _ends(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    kept = limit // 2 - 25  # which leaves room for the note
    return f"{text[:kept]}\n[{len(text) - 2 * kept:,} characters left out]\n{text[-kept:]}"
