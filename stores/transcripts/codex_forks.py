"""Gives a forked Codex rollout the records that it inherits from other rollouts."""

from collections.abc import Callable
from pathlib import Path

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.document import Document
from turnfold.stores.transcripts.source import Gap, Numbered, expect

_FOLDERS = ("sessions", "archived_sessions")


def inherited(
    records: list[Numbered], path: Path | None, load: Callable[[Path], Document]
) -> tuple[list[Numbered], list[Gap]]:
    """Returns the records that come before a rollout's own, and what is missing from them.

    They are numbered with the line that names the parent. `load` parses a file.
    """
    line, base = records[0][0], _base(records)
    if base is None or _stands_alone(records):
        return [], []
    rollouts = _rollouts_near(path) if path else []
    ancestors: list[list[Numbered]] = []
    gaps: list[Gap] = []
    end = _end(base, line)
    while base is not None:
        # The id only picks among files that we listed, each once, so a cycle ends too.
        key = expect(base.get("thread_id"), str, line, "the parent's id")
        names = (f"-{key}.jsonl", f"_{key}.jsonl")
        file = next((each for each in rollouts if each.name.endswith(names)), None)
        if file is None:
            gaps.append(Gap("missing_parent", line, base))
            break
        rollouts.remove(file)
        parent = load(file)
        earlier = _base(parent.records)
        end = min(end, _end(base, line))
        part, reached = _before(end, parent.records, _end(earlier, line) if earlier else 0)
        last_line = part[-1][0] if part else 0
        gaps += [Gap("torn_line", line, text) for at, text in parent.torn if at <= last_line]
        if not reached:
            gaps.append(Gap("missing_parent", line, base))
        ancestors.append(part)
        base = None if _stands_alone(part) else earlier
    return [(line, record) for part in reversed(ancestors) for _, record in part], gaps


def _base(records: list[Numbered]) -> Item | None:
    match records:
        case [(_, {"type": "session_meta", "payload": {"history_base": dict(base)}}), *_]:
            return base
    return None


def _end(base: Item, line: int) -> int:
    return expect(base.get("end_ordinal_exclusive"), int, line, "end_ordinal_exclusive")


def _stands_alone(records: list[Numbered]) -> bool:
    """Says whether a compaction has replaced all that came before it."""
    for _, record in records:
        match record:
            case {"type": "compacted", "payload": {"replacement_history": list()}}:
                return True
    return False


def _before(end: int, records: list[Numbered], ordinal: int) -> tuple[list[Numbered], bool]:
    """Returns the records before an ordinal, and whether they reach it. The first has `ordinal`.

    The byte offset that Codex also gives would not survive a change of line endings.
    """
    for count, (_, record) in enumerate(records):
        match record:
            case {"ordinal": int(given)}:
                ordinal = given
        if ordinal >= end:
            return records[:count], True
        ordinal += 1
    return records, ordinal >= end


def _rollouts_near(path: Path) -> list[Path]:
    """Returns the other rollouts in the same folder and in the same Codex home."""
    path = path.resolve()
    found = set(path.parent.glob("rollout-*.jsonl"))
    # Rollouts are in sessions/YYYY/MM/DD, or directly in either folder.
    for folder in path.parents[:4]:
        if folder.name in _FOLDERS:
            for name in _FOLDERS:
                found.update(folder.with_name(name).rglob("rollout-*.jsonl"))
    return sorted(file for file in found - {path} if file.is_file())
