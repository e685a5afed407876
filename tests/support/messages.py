"""Short ways to write messages in each dialect, and to say what repair must make of them."""

from copy import deepcopy

from turnfold.engine.pairing import UNKNOWN_OUTCOME, check, repair
from turnfold.properties.validity import violations


def user(content="go"):
    return {"role": "user", "content": content}


def assistant(content="done"):
    return {"role": "assistant", "content": content}


def text(said):
    return {"type": "text", "text": said}


def chat_call(key, arguments="{}", name="f"):
    return {"id": key, "type": "function", "function": {"name": name, "arguments": arguments}}


def asks(*calls):
    made = [chat_call(call) if isinstance(call, str) else call for call in calls]
    return {"role": "assistant", "content": None, "tool_calls": made}


def tool(key, content="ok"):
    return {"role": "tool", "tool_call_id": key, "content": content}


def use(key, **fields):
    return {"type": "tool_use", "id": key, "name": "f", "input": {}, **fields}


def used(key, content="ok", **fields):
    return {"type": "tool_result", "tool_use_id": key, "content": content, **fields}


def lost(key):
    return used(key, UNKNOWN_OUTCOME, is_error=True)


def thinking(signature="sig"):
    return {"type": "thinking", "thinking": "hm", "signature": signature}


def call(key, **fields):
    return {"type": "function_call", "call_id": key, "name": "f", "arguments": "{}", **fields}


def output(key, said="ok", **fields):
    return {"type": "function_call_output", "call_id": key, "output": said, **fields}


def reasoning(key="rs_1", sealed="sealed"):
    return {"type": "reasoning", "id": key, "summary": [], "encrypted_content": sealed}


def said(**fields):
    parts = [{"type": "output_text", "text": "done"}]
    return {"type": "message", "role": "assistant", "content": parts, **fields}


def assert_repair(dialect, history, expected, *changes, **options):
    """Each change is (fault, position), then its call id and what it removed if it has them."""
    before = deepcopy(history)
    repaired = repair(history, dialect, **options)
    assert repaired.messages == expected
    reported = [(c.fault, c.position, c.call_id, c.removed) for c in repaired.changes]
    assert reported == [(*change, None, None)[:4] for change in changes]
    assert check(history, dialect, **options) == repaired.changes
    assert history == before
    assert check(expected, dialect, **options) == ()
    assert options.get("chained") or violations(expected, dialect) == []
    # The independent checker must see a fault too, unless it is one that lies outside the list.
    assert options or bool(violations(history, dialect)) == bool(changes)


def assert_sound(dialect, history, **options):
    assert_repair(dialect, history, history, **options)
    kept = repair(history, dialect, **options).messages
    assert list(map(id, kept)) == list(map(id, history))
