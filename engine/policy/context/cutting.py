"""Cuts long texts in the middle, and says so there."""

from collections.abc import Sequence

from attrs import evolve

from turnfold.engine.history.jsontext import dump
from turnfold.engine.policy.context import sizes
from turnfold.engine.results import Result, ToolCall
from turnfold.engine.state import State

_NOTE = "\n[... {:,} of {:,} characters were cut here ...]\n"
_LEAST = 200  # characters; no share is smaller


def cut(text: str, keep: int) -> str:
    """Returns the start and the end of a text, `keep` characters in all, with a note between."""
    if len(text) <= keep:
        return text
    tail = keep // 2
    return (
        text[: keep - tail] + _NOTE.format(len(text) - keep, len(text)) + text[len(text) - tail :]
    )


def cut_to_fit(text: str, room: int) -> str:
    """Cuts a text to about `room` characters of JSON, in which most scripts take six for each."""
    length = len(dump(text))
    if length <= room + 2 * len(_NOTE):  # so that cutting twice is cutting once
        return text
    return cut(text, room * len(text) // length)


def fair_share(lengths: Sequence[int], room: int) -> int:
    """Returns the length to which the longest must be cut, for all together to fit the room."""
    for left, length in zip(range(len(lengths), 0, -1), sorted(lengths), strict=True):
        if length * left > room:
            return max(room // left, _LEAST)
        room -= length
    return max(lengths, default=0)


def room_for_results(state: State, window: int) -> int:
    """Returns the characters that one step's results may take. Results are denser than prose."""
    return (window - sizes.overhead(state)) * sizes.CHARACTERS_PER_TOKEN * 3 // 10


def fitted(
    state: State, results: Sequence[tuple[ToolCall, Result]]
) -> list[tuple[ToolCall, Result]]:
    """Returns one step's results as the model sees them: within `max_output` and the window."""
    texts = []
    for call, result in results:
        tool = state.settings.tool(call.name)
        texts.append(cut(result.text, tool.max_output) if tool and tool.max_output else result.text)
    window = sizes.window(state) if state.settings.auto_compact else None
    if window and sum(map(len, texts)) > window // 50:
        share = fair_share([len(dump(text)) for text in texts], room_for_results(state, window))
        texts = [cut_to_fit(text, share) for text in texts]
    return [
        (call, result if text is result.text else evolve(result, text=text))
        for (call, result), text in zip(results, texts, strict=True)
    ]
