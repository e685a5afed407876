"""A response whose frames were given."""

from collections.abc import Iterator

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.testing import chat
from turnfold.testing.dialect import Draft, Frame, Piece
from turnfold.testing.steps import Frames


def stream(draft: Draft, step: Frames) -> Iterator[Piece]:
    """Send the frames unchanged, and learn from them what a chained request will refer to."""
    texts = [frame if isinstance(frame, str) else dump(dict(frame)) for frame in step.frames]
    if draft.request.dialect == "chat" and texts[-1:] != [chat.DONE.data]:
        texts.append(str(chat.DONE.data))
    for index, text in enumerate(texts, 1):
        if index == len(texts):
            yield "terminal"
        event = _event(text)
        match event:
            case {"type": "response.output_item.done", "item": dict(item)}:
                draft.output.append(item)
            case {"response": {"id": str(response_id)} as response}:
                draft.id, draft.whole = response_id, dict(response)
        yield Frame(text, event.get("type"))
        if index == 1:
            yield "created"


def _event(text: str) -> Item:
    try:
        event = parse(text)
    except ValueError:
        return {}
    return event if isinstance(event, dict) else {}
