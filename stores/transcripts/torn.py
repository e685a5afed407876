"""Finds the records of a JSONL file that a crash or a full disk left half written."""

import json
import re
from contextlib import suppress

from attrs import frozen

_decode = json.JSONDecoder().raw_decode
_STARTS = ("{", "\0")  # a power cut can leave zeros in place of the text
_NOT_SPACE = re.compile(r"\S|\Z")
_TOKEN = re.compile(r'\\[\\"]|["{}]')


@frozen
class Salvaged:
    """A text without its half-written records."""

    text: str
    lines: list[int]
    """For each line that is left, the number that it had."""
    torn: tuple[tuple[int, str], ...]
    """The line number and the text of each record that was taken out."""


def salvage(text: str) -> Salvaged | None:
    """Takes the torn records out of a text. Returns `None` if it has none, or no whole one."""
    lines = re.findall(r"[^\n]*\n|[^\n]+", text)
    shapes = [_shape(line) for line in lines]
    known = {shape for shape in shapes if shape is not None}
    kept: dict[int, str] = {}
    torn: list[tuple[int, str]] = []
    record_follows = True  # in indented JSON it does not, and there a line is no record
    for index in reversed(range(len(lines))):
        line = rest = lines[index]
        if record_follows and shapes[index] is None:
            start = _past_whole_records(line)
            if cut := _torn_part(line[start:], known):
                torn.append((index + 1, cut.encode(errors="ignore").decode()))
                rest = line[:start] + line[start + len(cut) :]
                rest = "" if rest.isspace() else rest
        if rest:
            kept[index + 1] = rest
        if not line.isspace():
            record_follows = line.startswith(_STARTS)
    if not torn or not any(_shape(line) is not None for line in kept.values()):
        return None
    return Salvaged("".join(reversed(kept.values())), list(reversed(kept)), tuple(reversed(torn)))


def _past_whole_records(line: str) -> int:
    """Returns where a line stops being whole objects and blanks."""
    end = 0
    with suppress(ValueError, RecursionError):
        while line.startswith("{", end := next(_NOT_SPACE.finditer(line, end)).start()):
            end = _decode(line, end)[1]
    return end


def _torn_part(line: str, known: set[frozenset[str]]) -> str:
    """Returns the torn record that a line begins with, or nothing if it is wrong in another way.

    A writer that starts again appends to the torn line, so a whole record may follow that part.
    """
    if not line.startswith(_STARTS):
        return ""
    start = _last_object(line)
    shape = _shape(line[start:]) if start else None
    # A line that merely stops behind an inner object ends on a whole object too.
    if shape is not None and _is_cut(line[:start]) and (shape in known or not _runs_out(line)):
        return line[:start]
    return line.rstrip() if _is_cut(line) else ""


def _shape(line: str) -> frozenset[str] | None:
    """Returns the keys of the object that a line holds, or `None` if it holds anything else."""
    try:
        value = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return frozenset(value) if isinstance(value, dict) else None


def _is_cut(text: str) -> bool:
    return _runs_out(text) or "\0" in text or not text.rstrip().endswith("}")


def _runs_out(text: str) -> bool:
    """Says whether a text is valid JSON as far as it goes, and ends too early."""
    text = text.rstrip()
    try:
        _decode(text)
    except json.JSONDecodeError as error:
        return error.msg.startswith("Unterminated") or error.pos >= len(text)
    except (ValueError, RecursionError):
        return False
    return False


def _last_object(line: str) -> int:
    """Returns where the object that ends a line begins, reading backwards, or 0 if none does."""
    depth, quoted = 0, False
    for token in reversed(list(_TOKEN.finditer(line))):
        if token[0] == '"':
            quoted = not quoted
        elif token[0] in ("{", "}") and not quoted:
            depth += 1 if token[0] == "}" else -1
            if depth == 0:
                return token.start()
    return 0
