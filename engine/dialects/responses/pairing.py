"""Where the Responses API keeps calls and outputs. See `turnfold.engine.pairing.rules`."""

from collections.abc import Iterable

from turnfold.engine.dialects.responses.items import (
    OUTPUT_OF,
    OUTPUTS,
    answered_id,
    can_lose_id,
    from_model,
    id_field,
    is_hosted,
    mend_call,
    needs_reasoning,
)
from turnfold.engine.dialects.responses.items import addressed as addressed
from turnfold.engine.dialects.responses.items import content as content
from turnfold.engine.dialects.responses.items import describe as describe
from turnfold.engine.dialects.responses.items import merged as merged
from turnfold.engine.dialects.responses.items import result as result
from turnfold.engine.dialects.responses.scan import scan as scan
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.mending import BlockNote, CallIds, Note, as_text, ignore, without
from turnfold.engine.pairing.spelling import legally_named
from turnfold.engine.results import ToolCall

_LONGEST_NAME = 128


def mend_names(message: Item, position: int, note: Note) -> Item:
    """Returns the item, with a legal name if it calls one of the client's own tools."""
    if message.get("type") not in ("function_call", "custom_tool_call"):
        return message
    return legally_named(message, _LONGEST_NAME, position, message.get("call_id"), note)


def arrange(messages: list[Item], note: BlockNote) -> list[Item]:
    """Returns the history as it is, since pairing leaves nothing out of place."""
    return messages


def admit(output: list[Item]) -> tuple[list[Item], tuple[ToolCall, ...]]:
    """Returns the items of one response that are safe to keep, and the calls that they make."""
    kept: list[Item] = []
    calls: dict[str, ToolCall] = {}
    ids = CallIds(output)
    for item in output:
        kind = as_text(item.get("type"))
        if kind in OUTPUT_OF and not is_hosted(item):
            field = id_field(kind)
            call = describe(item, ids.claim(item.get(field)))
            calls[call.id] = call
            item = mend_call(item, 0, "", ignore)
            if item.get(field) != call.id:
                item = {**item, field: call.id}
        elif kind in OUTPUTS:  # the server ran that call itself
            calls.pop(as_text(answered_id(item)), None)
        elif kind == "message" and not item.get("content"):
            continue
        kept.append(item)
    while kept and kept[-1].get("type") == "reasoning":
        kept.pop()
    return kept, tuple(calls.values())


def enclose(results: list[Item], replaced: list[Item]) -> list[Item]:
    """Returns the outputs as they are, since each is an item already."""
    return results


def same_turn(following: list[Item], last: bool) -> bool:
    """Says whether these are all the model's items, and do not end on its answer."""
    final = following[-1]
    answered = last and "role" in final and final.get("phase") != "commentary"
    return not answered and all(map(from_model, following))


def links(message: Item) -> tuple[Iterable[str], Iterable[str]]:
    """Returns the ids by which an item can be answered, and that of the call which it answers."""
    if message.get("type") in OUTPUTS:
        answers = answered_id(message)
        return (), [as_text(answers)] if answers else ()
    ids = [as_text(message[field]) for field in ("id", "call_id") if message.get(field)]
    approved = message.get("approval_request_id")
    return ids, [as_text(approved)] if approved else ()


def without_reasoning(messages: list[Item]) -> list[Item]:
    """Removes reasoning items, and the ids by which the server would miss them."""
    kept = []
    bereft = False
    for item in messages:
        if item.get("type") == "reasoning":
            bereft = True
        elif not (bereft and needs_reasoning(item)):
            bereft = bereft and from_model(item)
            kept.append(item)
        elif can_lose_id(item):
            kept.append(without(item, "id"))
    return kept
