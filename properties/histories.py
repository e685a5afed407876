"""Hypothesis strategies for valid and for corrupted histories.

Each piece of real content holds a marker such as `<<7>>`, so a test can follow it through a repair.
"""

from collections.abc import Callable
from copy import deepcopy
from itertools import count
from typing import Any

from hypothesis import strategies as st

from turnfold.engine.history.items import Item
from turnfold.engine.settings import DialectName

_ID_FIELDS = ("call_id", "tool_call_id", "tool_use_id", "approval_request_id")
_SUFFIXES = st.sampled_from(["", " é🙂", "\u2028", "\n"])


class _HistoryWriter:
    """Draws the texts, ids and choices for one valid history."""

    def __init__(self, draw: st.DrawFn) -> None:
        self.draw = draw
        self._numbers = count()

    def maybe(self) -> bool:
        return self.draw(st.booleans())

    def name(self, prefix: str) -> str:
        return f"{prefix}_{next(self._numbers)}"

    def text(self) -> str:
        return f"<<{next(self._numbers)}>>{self.draw(_SUFFIXES)}"

    def arguments(self) -> str:
        return f'{{"q": "<<{next(self._numbers)}>>"}}'

    def content(self, part_type: str) -> str | list[Item]:
        return [{"type": part_type, "text": self.text()}] if self.maybe() else self.text()

    def some(self, results: list[Item], pending: bool) -> list[Item]:
        """Returns the results in any order. If the step is `pending`, at least one is missing."""
        results = self.draw(st.permutations(results))
        return results[: self.draw(st.integers(0, len(results) - 1))] if pending else results


def _chat_step(write: _HistoryWriter, calls: int, pending: bool) -> list[Item]:
    if not calls:
        return [{"role": "assistant", "content": write.text()}]
    numbered_afresh = write.maybe()
    ids = [f"c{n}" if numbered_afresh else write.name("call") for n in range(calls)]
    made = [
        {"id": key, "type": "function", "function": {"name": "f", "arguments": write.arguments()}}
        for key in ids
    ]
    results = [
        {"role": "tool", "tool_call_id": key, "content": write.content("text")} for key in ids
    ]
    text = write.text() if write.maybe() else None
    return [
        {"role": "assistant", "content": text, "tool_calls": made},
        *write.some(results, pending),
    ]


def _anthropic_step(write: _HistoryWriter, calls: int, pending: bool) -> list[Item]:
    toolset = {"toolset_name": "browser"} if write.maybe() and write.maybe() else {}
    blocks: list[Item] = []
    if write.maybe():
        blocks.append({"type": "thinking", "thinking": write.text(), "signature": "sealed"})
    if write.maybe() and write.maybe():
        key = write.name("srvtoolu")
        blocks.append({"type": "server_tool_use", "id": key, "name": "web_search", "input": {}})
        blocks.append({"type": "web_search_tool_result", "tool_use_id": key, "content": []})
    if not calls or write.maybe():
        blocks.append({"type": "text", "text": write.text()})
    ids = [write.name("toolu") for _ in range(calls)]
    blocks += [
        {"type": "tool_use", "id": k, "name": "f", "input": {"q": write.text()}, **toolset}
        for k in ids
    ]
    step: list[Item] = [{"role": "assistant", "content": blocks}]
    results = [
        {"type": "tool_result", "tool_use_id": k, "content": write.content("text"), **toolset}
        for k in ids
    ]
    if results and (results := write.some(results, pending)):
        if not pending and write.maybe():
            results.append({"type": "text", "text": write.text()})
        step.append({"role": "user", "content": results})
    return step


def _responses_step(write: _HistoryWriter, calls: int, pending: bool) -> list[Item]:
    items: list[Item] = []
    if write.maybe():
        sealed = {"summary": [], "encrypted_content": write.text()}
        items.append({"type": "reasoning", "id": write.name("rs"), **sealed})
    if not calls or write.maybe():
        parts = [{"type": "output_text", "text": write.text(), "annotations": []}]
        message = {"id": write.name("msg"), "role": "assistant", "content": parts}
        items.append({"type": "message", **message})
    pairs = [_responses_pair(write) for _ in range(calls)]
    outputs = write.some([output for _, output in pairs], pending) if pairs else []
    return items + [call for call, _ in pairs] + outputs


def _responses_pair(write: _HistoryWriter) -> tuple[Item, Item]:
    key = write.name("call")
    kinds = ["function"] * 4 + ["custom_tool", "shell", "apply_patch", "computer", "mcp"]
    kind = write.draw(st.sampled_from(kinds))
    call: Item = {"type": f"{kind}_call", "call_id": key}
    output: Item = {"type": f"{kind}_call_output", "call_id": key}
    match kind:
        case "function":
            call |= {"name": "f", "arguments": write.arguments()}
            call |= {"id": write.name("fc")} if write.maybe() else {}
            output["output"] = write.content("input_text")
        case "custom_tool":
            call |= {"name": "f", "input": write.text()}
            output["output"] = write.content("input_text")
        case "shell":
            call["action"] = {"commands": [write.text()]}
            outcome = {"type": "exit", "exit_code": 0}
            output["output"] = [{"stdout": write.text(), "stderr": "", "outcome": outcome}]
        case "apply_patch":
            call |= {"status": "completed", "operation": {"type": "delete_file", "path": "old"}}
            output |= {"status": "completed", "output": write.text()}
        case "computer":
            call["action"] = {"type": "type", "text": write.text()}
            output["output"] = {"type": "computer_screenshot", "file_id": write.text()}
        case _:
            call = {"type": "mcp_approval_request", "id": key, "name": "f", "arguments": "{}"}
            output = {"type": "mcp_approval_response", "approval_request_id": key, "approve": True}
    return call, output


_STEPS = {"chat": _chat_step, "anthropic": _anthropic_step, "responses": _responses_step}
_WITH_SYSTEM_MESSAGES = (_chat_step, _responses_step)


@st.composite
def sound_histories(draw: st.DrawFn, dialect: DialectName) -> list[Item]:
    """Draws a history that every host accepts. Some end on calls that are still pending."""
    write, step = _HistoryWriter(draw), _STEPS[dialect]
    history: list[Item] = []
    if step in _WITH_SYSTEM_MESSAGES and write.maybe():
        history.append({"role": "system", "content": write.text()})
    turns = draw(st.integers(1, 3))
    for turn in range(1, turns + 1):
        history.append({"role": "user", "content": write.text()})
        for calls in draw(st.lists(st.integers(1, 3), max_size=2)):
            history += step(write, calls, False)
        pending = turn == turns and write.maybe()
        history += step(write, draw(st.integers(1, 3)) if pending else 0, pending)
    return history


def _index(draw: st.DrawFn, among: list[Any]) -> int:
    return draw(st.integers(0, len(among) - 1))


def _pick_list(draw: st.DrawFn, history: list[Item]) -> list[Item]:
    """Returns the history itself, or the blocks or calls of one of its messages."""
    inner = [m[key] for m in history for key in ("content", "tool_calls") if key in m]
    lists = [value for value in inner if value and isinstance(value, list)]
    return lists[_index(draw, lists)] if lists and draw(st.integers(0, 3)) == 3 else history


def _drop(draw: st.DrawFn, history: list[Item]) -> None:
    target = _pick_list(draw, history)
    del target[_index(draw, target)]


def _repeat(draw: st.DrawFn, history: list[Item]) -> None:
    target = _pick_list(draw, history)
    start = _index(draw, target)
    copies = deepcopy(target[start : start + draw(st.integers(1, 3))])
    at = draw(st.integers(0, len(target)))
    target[at:at] = copies


def _move(draw: st.DrawFn, history: list[Item]) -> None:
    target = _pick_list(draw, history)
    moved = target.pop(_index(draw, target))
    target.insert(draw(st.integers(0, len(target))), moved)


def _interleave(draw: st.DrawFn, history: list[Item]) -> None:
    role = draw(st.sampled_from(["user", "assistant"]))
    interjection = {"role": role, "content": f"<<{1000 + len(history)}>>"}
    history.insert(_index(draw, history) + 1, interjection)


def _reuse_ids(draw: st.DrawFn, history: list[Item]) -> None:
    """Gives several calls and their results the same id, which may also be empty or malformed."""
    holders = [(node, field) for node in _nodes(history) for field in ("id", *_ID_FIELDS)]
    holders = [(n, f) for n, f in holders if str(n.get(f)).startswith(("c", "toolu"))]
    ids = sorted({node[field] for node, field in holders})
    if ids:
        replaced = draw(st.sets(st.sampled_from(ids), min_size=1, max_size=3))
        new_id = draw(st.sampled_from([*ids[:3], "", "call|" + "x" * 70, "call_renamed_1"]))
        for node, field in holders:
            if node[field] in replaced:
                node[field] = new_id


def _cut_short(draw: st.DrawFn, history: list[Item]) -> None:
    """Truncates one value, as an interrupted stream would."""
    fields = [(n, f) for n in _nodes(history) for f in ("arguments", "signature") if n.get(f)]
    if fields:
        node, field = fields[_index(draw, fields)]
        node[field] = node[field][:-2] if field == "arguments" else ""


def _split(draw: st.DrawFn, history: list[Item]) -> None:
    """Stores a reply in two pieces, and may put a user's message between them."""
    lists = [(at, m) for at, m in enumerate(history) if isinstance(m.get("content"), list)]
    replies = [(at, m) for at, m in lists if m["role"] == "assistant" and len(m["content"]) > 1]
    if replies:
        at, reply = replies[_index(draw, replies)]
        cut = draw(st.integers(1, len(reply["content"]) - 1))
        pieces = [{**reply, "content": c} for c in (reply["content"][:cut], reply["content"][cut:])]
        if draw(st.booleans()):
            pieces.insert(1, {"role": "user", "content": f"<<{2000 + len(history)}>>"})
        history[at : at + 1] = pieces


def _halve_character(draw: st.DrawFn, history: list[Item]) -> None:
    """Ends one text or id on a lone surrogate, as cutting UTF-16 does."""
    fields = [
        (node, field)
        for node in _nodes(history)
        for field, value in node.items()
        if isinstance(value, str) and field not in ("type", "role")
    ]
    if fields:
        node, field = fields[_index(draw, fields)]
        node[field] += draw(st.sampled_from(["\ud83d", "\ude42"]))


def _misname(draw: st.DrawFn, history: list[Item]) -> None:
    """Gives a call a name that no tool could have, or takes a result's toolset away."""
    if nodes := [node for node in _nodes(history) if "name" in node or "toolset_name" in node]:
        node = nodes[_index(draw, nodes)]
        if "name" in node:
            node["name"] = draw(st.sampled_from(["files.read", "ls -l; " * 40, "f" * 201, "größe"]))
        else:
            del node["toolset_name"]


def _nodes(history: list[Item]) -> list[Item]:
    nodes = list(history)
    for node in nodes:
        for value in node.values():
            inner = value if isinstance(value, list) else [value]
            nodes += [child for child in inner if isinstance(child, dict)]
    return nodes


_CORRUPTIONS: list[Callable[[st.DrawFn, list[Item]], None]] = [
    _drop,
    _repeat,
    _move,
    _interleave,
    _reuse_ids,
    _cut_short,
    _split,
    _halve_character,
    _misname,
]


@st.composite
def corrupted_histories(draw: st.DrawFn, dialect: DialectName) -> list[Item]:
    """Draws a history with parts dropped, repeated, moved, split, renamed, cut or misspelt."""
    history = draw(sound_histories(dialect))
    for corrupt in draw(st.lists(st.sampled_from(_CORRUPTIONS), min_size=1, max_size=5)):
        if history:
            corrupt(draw, history)
    return history
