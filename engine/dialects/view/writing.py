"""Helps a dialect to write parts as its items."""

from collections.abc import Callable, Sequence

from turnfold.engine.errors import TranscriptError
from turnfold.engine.history.items import Item
from turnfold.engine.history.messages import FilePart, Part, TextPart


def content_of(parts: Sequence[Part], write: Callable[[Part], Item]) -> str | list[Item]:
    """Returns a message's or a result's content: a string if possible, as all hosts take that."""
    match parts:
        case []:
            return ""
        case [TextPart(text)]:
            return text
    return [write(part) for part in parts]


def inline_file(file: FilePart) -> Item:
    """Returns a PDF as both of OpenAI's APIs take it. They tell its type by its name."""
    name = file.name or "document"
    return {
        "filename": name if name.lower().endswith(".pdf") else f"{name}.pdf",
        "file_data": file.url,
    }


def unfitted(part: Part) -> TranscriptError:
    """Returns the error for a part that stands where no API has a place for it."""
    return TranscriptError(
        f"a {type(part).__name__} stands in a message whose role cannot have one"
    )
