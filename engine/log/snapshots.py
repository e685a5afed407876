"""A state as text, so that opening a long log need not fold it."""

import json
from zlib import crc32

from turnfold.engine.history.items import History
from turnfold.engine.history.jsontext import dump
from turnfold.engine.log.codec import converter
from turnfold.engine.state import State
from turnfold.engine.transitions.conversation import revise

# Change it whenever the state's layout or the reducer's meaning changes.
_VERSION = "turnfold-state-1"


def freeze(state: State) -> str:
    """Returns the state as text: a checksum, the state, and a line for each history item."""
    rest = converter.unstructure(revise(state, history=History()))
    content = "\n".join([dump(rest), *state.history.texts])
    return f"{_header(content.encode())}\n{content}"


def thaw(data: str) -> State | None:
    """Returns the frozen state, or `None` if the text is damaged or from another release."""
    header, *lines = data.split("\n")
    if not data.isascii() or header != _header(memoryview(data.encode())[len(header) + 1 :]):
        return None
    try:
        state = converter.structure(json.loads(lines[0]), State)
    except Exception:  # cattrs raises bare `Exception`s too
        return None
    return revise(state, history=History().plus_texts(lines[1:]))


def _header(content: bytes | memoryview) -> str:
    return f"{_VERSION} {crc32(content):08x}"
