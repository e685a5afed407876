"""Reads Claude Code logs: a tree of entries, with each block of a reply on a line of its own."""

from collections import defaultdict

from attrs import frozen

from turnfold.engine.history.items import Item
from turnfold.stores.transcripts.source import Numbered, Source, ancestry, expect, text_or_none

_BOOKKEEPING = ("summary", "file-history-snapshot", "queue-operation")


@frozen
class _Entry:
    line: int
    uuid: str
    role: str
    reply: str
    """The message id, which all the entries of one reply share."""
    content: str | list[Item]
    model: str | None

    def blocks(self) -> list[Item]:
        content = self.content
        return [{"type": "text", "text": content}] if isinstance(content, str) else content


def recognises(records: list[Numbered]) -> bool:
    """Returns whether the records are linked as Claude Code links them."""
    return any(
        isinstance(record, dict)
        and "role" not in record
        and ("parentUuid" in record or record.get("type") in _BOOKKEEPING)
        for _, record in records
    )


def read(records: list[Numbered]) -> Source:
    """Returns the branch that was written to last, from its last compaction on."""
    linked = [(n, r) for n, r in records if text_or_none(expect(r, dict, n, "a line").get("uuid"))]
    # A subagent's own log is all side chain.
    linked = [(line, record) for line, record in linked if not record.get("isSidechain")] or linked
    parents = {record["uuid"]: text_or_none(record.get("parentUuid")) for _, record in linked}
    entries = {entry.uuid: entry for line, record in linked if (entry := _entry(line, record))}
    if not entries:
        return Source("claude-code", [], "anthropic")
    leaf = _relink_preserved(linked, parents, next(reversed(entries)))
    branch = [entries[uuid] for uuid in ancestry(parents, leaf) if uuid in entries]
    models = (e.model for e in reversed(branch) if e.model not in (None, "<synthetic>"))
    return Source("claude-code", _messages(branch, entries), "anthropic", next(models, None))


def _entry(line: int, record: Item) -> _Entry | None:
    """Returns what the model saw of a record, if anything."""
    message: Item
    match record:
        case {"type": "user" | "assistant" as role} if not record.get("isApiErrorMessage"):
            message = expect(record.get("message"), dict, line, "the message")
        case {"type": "attachment", "attachment": {"type": "queued_command", "prompt": prompt}}:
            # What the user typed, or a background task reported, while a tool was running.
            role, message = "user", {"content": prompt}
        case _:
            return None
    content = message.get("content")
    if not isinstance(content, str):
        content = [expect(b, dict, line, "a block") for b in expect(content, list, line, "content")]
    reply = text_or_none(message.get("id")) or record["uuid"]
    model = text_or_none(message.get("model"))
    return _Entry(line, record["uuid"], role, reply, content, model)


def _relink_preserved(linked: list[Numbered], parents: dict[str, str | None], leaf: str) -> str:
    """Moves the entries that the last compaction kept to after its summary. Returns the leaf."""
    for _, record in reversed(linked):
        match record:
            case {
                "compactMetadata": {
                    "preservedSegment": {
                        "headUuid": str(head),
                        "anchorUuid": str(anchor),
                        "tailUuid": str(tail),
                    }
                }
            } if parents.keys() >= {head, anchor, tail}:
                parents.update({uuid: tail for uuid, parent in parents.items() if parent == anchor})
                parents[head] = anchor
                return tail if leaf == anchor else leaf
            case {"subtype": "compact_boundary"}:
                break
    return leaf


def _messages(branch: list[_Entry], entries: dict[str, _Entry]) -> list[tuple[int, Item]]:
    """Returns whole replies with their results, which parallel calls put on other branches."""
    live = {entry.uuid for entry in branch}
    replies = defaultdict(list)
    results: dict[str, tuple[int, Item]] = {}
    for entry in sorted(entries.values(), key=lambda entry: entry.uuid not in live):
        for block in entry.blocks():
            if block.get("type") == "tool_result":
                results.setdefault(str(block.get("tool_use_id")), (entry.line, block))
    for entry in entries.values():
        if entry.role == "assistant":
            replies[entry.reply].append(entry)

    messages: list[tuple[int, Item]] = []
    placed: set[int] = set()
    for entry in branch:
        if entry.role == "user":
            rest = [block for block in entry.blocks() if id(block) not in placed]
            content = entry.content if isinstance(entry.content, str) else rest
            if content:
                messages.append((entry.line, {"role": "user", "content": content}))
        elif pieces := replies.pop(entry.reply, None):
            blocks = [block for piece in pieces for block in piece.blocks()]
            messages.append((pieces[0].line, {"role": "assistant", "content": blocks}))
            calls = [str(block.get("id")) for block in blocks if block.get("type") == "tool_use"]
            if found := [results.pop(call) for call in calls if call in results]:
                answers = [block for _, block in found]
                placed.update(map(id, answers))
                messages.append((found[0][0], {"role": "user", "content": answers}))
    return messages
