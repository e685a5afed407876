"""Reads pi and OpenClaw sessions: a tree of entries, with messages in pi's own format."""

from turnfold.engine.history.items import Item
from turnfold.engine.settings import DialectName
from turnfold.stores.transcripts.pi_messages import dialect_of, written
from turnfold.stores.transcripts.source import (
    BadLine,
    Gap,
    Numbered,
    Source,
    ancestry,
    expect,
    text_or_none,
)

_SPOKEN = ("message", "custom_message", "compaction", "branch_summary", "context_edit")
_SILENT = (
    "session", "session_info", "model_change", "thinking_level_change", "usage", "label", "custom"
)  # fmt: skip


def recognises(records: list[Numbered]) -> bool:
    """Returns whether the first record is a session header, or an entry if the header is lost."""
    first = records[0][1]
    if not isinstance(first, dict) or "role" in first:
        return False
    return first.get("type") == "session" or first.keys() >= {"type", "id", "parentId"}


def read(records: list[Numbered], dialect: DialectName | None) -> Source:
    """Returns the branch that was written to last, by default in the dialect of its last reply."""
    for line, record in records:
        expect(record, dict, line, "a line")
    # The first version had no ids: it was one list, and referred to entries by index.
    by_id: dict[str, Numbered] = {}
    parents: dict[str, str | None] = {}
    leaf = None
    for index, (line, entry) in enumerate(records):
        parent = text_or_none(entry["parentId"]) if "parentId" in entry else leaf
        leaf = text_or_none(entry.get("id")) or f"#{index}"
        by_id[leaf], parents[leaf] = (line, entry), parent
    branch = {key: by_id[key] for key in ancestry(parents, leaf or "")}

    model: str | None = None
    api: str | None = None
    for _, entry in branch.values():
        match entry:
            case {"message": {"role": "assistant", "model": str(name), "api": str(used)}}:
                model, api = name, used
            case {"modelId": str(name)}:
                model = name
    dialect = dialect or dialect_of(api)
    entries = _since_compaction(branch)
    messages, gaps = written(_edited(entries), dialect)
    unknown = [
        Gap("unknown_entry", line, entry)
        for line, entry in entries
        if entry.get("type") not in (*_SPOKEN, *_SILENT)
    ]
    return Source("pi", messages, dialect, model, gaps=(*unknown, *gaps))


def _edited(entries: list[Numbered]) -> list[tuple[int, Item]]:
    """Returns the entries' messages, each as the last `context_edit` of it has left it."""
    edits = {
        expect(entry.get("targetId"), str, line, "targetId"): (line, entry.get("replacement"))
        for line, entry in entries
        if entry.get("type") == "context_edit"
    }
    messages = []
    for line, entry in entries:
        message = _message(line, entry)
        if message and (key := text_or_none(entry.get("id"))) in edits:
            edit_line, replacement = edits[key]
            if replacement is None:
                continue
            content = expect(replacement, dict, edit_line, "the replacement").get("content")
            message = {**message, "content": content}
        if message:
            messages.append((line, message))
    return messages


def _since_compaction(branch: dict[str, Numbered]) -> list[Numbered]:
    """Returns the last summary, the entries that it kept, and those that came after it."""
    entries, keys = list(branch.values()), list(branch)
    compactions = [n for n, (_, entry) in enumerate(entries) if entry.get("type") == "compaction"]
    if not compactions:
        return entries
    last = compactions[-1]
    compaction = entries[last][1]
    first_kept = compaction.get("firstKeptEntryId") or f"#{compaction.get('firstKeptEntryIndex')}"
    start = keys.index(first_kept) if first_kept in keys[:last] else last
    return [entries[last], *(e for e in entries[start:] if e[1].get("type") != "compaction")]


def _message(line: int, entry: Item) -> Item | None:
    """Returns the user, assistant or toolResult message that the model sees for an entry."""
    match entry.get("type"):
        case "compaction":
            return _user("A summary of the conversation so far:\n\n{summary}", entry, line)
        case "branch_summary" if entry.get("summary"):
            return _user("A summary of a branch that was left:\n\n{summary}", entry, line)
        case "custom_message":
            return {"role": "user", "content": entry.get("content")}
        case "message":
            message = expect(entry.get("message"), dict, line, "the message")
        case _:
            return None
    match message.get("role"):
        case "assistant" if message.get("stopReason") in ("error", "aborted"):
            return None  # pi never sends a reply that broke off
        case "user" | "assistant" | "toolResult":
            return message
        case "custom" | "hookMessage":
            return {**message, "role": "user"}
        case "system":  # instructions, which are not part of a history
            return None
        case "bashExecution" if message.get("excludeFromContext"):
            return None
        case "bashExecution":
            command, output = message.get("command"), message.get("output") or "(no output)"
            status = f"\n\nExit code {message['exitCode']}" if message.get("exitCode") else ""
            return {"role": "user", "content": f"I ran `{command}`:\n\n{output}{status}"}
    raise BadLine(line, f"pi has no message with the role {message.get('role')!r}")


def _user(template: str, entry: Item, line: int) -> Item:
    summary = expect(entry.get("summary"), str, line, "the summary")
    return {"role": "user", "content": template.format(summary=summary)}
