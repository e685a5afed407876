"""The provider refuses what real ones refuse, and accepts what they accept."""

import json

import pytest

from support.client import GO, Client, body_for, post
from support.recordings import recordings
from turnfold.testing import Call, Say, SimulatedProvider

pytestmark = pytest.mark.trio

CALL = {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c", "output": "ok"}
REASONING = {"type": "reasoning", "id": "rs_1", "encrypted_content": "theirs"}
TOOL = {"role": "tool", "tool_call_id": "c", "content": "ok"}
USE = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": "ok"}
TEXT = {"type": "text", "text": "Hi"}


def asks(*ids):
    return {"role": "assistant", "tool_calls": [{"id": call_id} for call_id in ids]}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


async def verdict(dialect, history, **fields):
    """Why the request is refused, or "" if it is answered."""
    provider = SimulatedProvider([Say("Hi")])
    _, close = await post(provider.transport(dialect, "http"), body_for(dialect, history, **fields))
    told = json.loads(close.body)["error"]["message"] if close.status else ""
    assert told == "".join(rejection.why for rejection in provider.rejections)
    return told


REFUSED = {
    "responses": {
        "No tool output found for function call c.": [CALL, OUTPUT, CALL],
        "No tool call found for function call output with call_id c.": [OUTPUT, CALL],
        "No tool output found for custom tool call": [CALL | {"type": "custom_tool_call"}],
        "Duplicate item found with id": [CALL | {"id": "fc_1"}, OUTPUT] * 2,
        "Expected an ID that begins with 'fc'": [CALL | {"id": "c"}, OUTPUT],
        "string too long": [CALL | {"call_id": "c" * 65}],
        "without its required following item": [REASONING, GO],
        "Items are not persisted when": [REASONING | {"encrypted_content": None}, CALL, OUTPUT],
        "do not have an approval": [{"type": "mcp_approval_request", "id": "a"}],
        "weren't passed as": [{"type": "mcp_approval_response", "approval_request_id": "a"}],
        "Missing required parameter: 'input[2].output'": [CALL, OUTPUT | {"output": None}],
        "wrong type": [7],
    },
    "chat": {
        "did not have response messages: d": [asks("c", "d"), TOOL],
        "did not have response messages: c": [asks("c"), GO, TOOL],
        "response to a preceeding message": [TOOL],
        "Duplicate value for 'tool_call_id' of c in messages[3]": [asks("c"), TOOL, TOOL],
        "Duplicate value for 'tool_call_id' of c in messages[1]": [asks("c", "c"), TOOL],
        "empty array": [asks()],
        "empty string": [asks("")],
        "Invalid value: 'notice'": [{"role": "notice"}],
    },
    "anthropic": {
        "messages.1: `tool_use` ids were found without": [assistant(USE)],
        "blocks immediately after: c": [assistant(USE), user(TEXT, RESULT)],
        "unexpected `tool_use_id` found": [assistant(TEXT), user(RESULT)],
        "must have a single result": [assistant(USE), user(RESULT, RESULT)],
        "ids must be unique": [assistant(USE), user(RESULT)] * 2,
        "should match pattern": [assistant(USE | {"id": "a|b"})],
        "should be an object": [assistant(USE | {"input": "{}"})],
        "must be non-empty": [assistant(TEXT | {"text": ""})],
        "non-whitespace text": [assistant(TEXT | {"text": " \n"})],
        "non-empty content": [assistant(), GO],
        "signature: Field required": [assistant({"type": "thinking", "thinking": "Hm"})],
        "without a corresponding": [assistant(USE | {"type": "server_tool_use"}), GO],
    },
}


@pytest.mark.parametrize(
    ("dialect", "why"), [(dialect, why) for dialect in REFUSED for why in REFUSED[dialect]]
)
async def test_refused(dialect, why):
    assert why in await verdict(dialect, [GO, *REFUSED[dialect][why]], store=False)


@pytest.mark.parametrize(
    ("dialect", "history"),
    [
        ("responses", [REASONING, CALL, GO, OUTPUT, CALL, OUTPUT]),
        ("responses", [CALL | {"async": True}, GO]),
        ("chat", [asks("c"), TOOL] * 2),
        ("anthropic", [assistant(USE), assistant(TEXT), user(RESULT), GO]),
        (
            "anthropic",
            [assistant(USE), user(RESULT | {"status": "running"}), assistant(TEXT), user(RESULT)],
        ),
    ],
)
async def test_accepted(dialect, history):
    assert await verdict(dialect, [GO, *history]) == ""


async def test_required_fields():
    assert await verdict("anthropic", [GO], max_tokens=None) == "max_tokens: Field required"
    assert "'model'" in await verdict("chat", [GO], model=None)
    assert "'input'" in await verdict("responses", [])


async def own_output(dialect):
    provider = SimulatedProvider([Call("f", reasoning="Hm, well.")])
    [whole], _ = await post(provider.transport(dialect, "http"), body_for(dialect, stream=False))
    return whole


async def test_reasoning_must_come_back_intact():
    reasoning, call = (await own_output("responses"))["output"]
    output = OUTPUT | {"call_id": call["call_id"]}
    partial = reasoning | {"encrypted_content": reasoning["encrypted_content"][:12]}
    assert "could not be verified" in await verdict("responses", [GO, partial, call, output])
    assert "required 'reasoning' item" in await verdict("responses", [GO, call, output])
    assert await verdict("responses", [GO, call | {"id": None}, output]) == ""

    [choice] = (await own_output("chat"))["choices"]
    bare = asks(call_id := choice["message"]["tool_calls"][0]["id"])
    assert "passed back" in await verdict("chat", [GO, bare, TOOL | {"tool_call_id": call_id}])

    altered = (await own_output("anthropic"))["content"][0] | {"thinking": "Hm."}
    assert "Invalid `signature`" in await verdict("anthropic", [GO, assistant(altered), GO])


@pytest.mark.parametrize(
    "text",
    [
        "{",
        "[]",
        "[" * 100_000,
        '{"type":"other"}',
        '{"type":"response.create","model":"m","input":7}',
        '{"type":"response.create","model":"m","input":"Go","previous_response_id":["a"]}',
    ],
    ids=lambda text: text[-20:],
)
async def test_nonsense_is_refused_and_the_socket_lives(rig_for, text):
    async with rig_for().socket() as client:
        await client.link.send(text)
        assert (await client.read())[-1]["status"] == 400
        assert (await client.ask())["type"] == "response.completed"


async def test_a_chained_request_is_judged_with_its_parent():
    async with SimulatedProvider([Say("Hi")]).transport().connect() as link:
        client = Client(link)
        first = (await client.ask())["response"]
        again = await client.ask(*first["output"], GO, previous_response_id=first["id"])
    assert "Duplicate item" in again["error"]["message"]


@pytest.mark.parametrize("path", recordings("accepted/*.jsonl"))
async def test_what_real_providers_accepted(path):
    rows = [json.loads(line) for line in path.read_bytes().splitlines()]
    exceptions = ("lenient", "previous_response_id", "conversation")
    whole = [row for row in rows if not any(map(row.get, exceptions))]
    assert {await verdict(path.stem, row["messages"]) for row in whole} == {""}


def offering(dialect, name="f", **more):
    key = "input_schema" if dialect == "anthropic" else "parameters"
    tool = {"name": name, key: more.pop("schema", {}), **more}
    return {"tools": [{"type": "function", "function": tool} if dialect == "chat" else tool]}


def asking_for(dialect, schema):
    output = {"type": "json_schema", "name": "output", "schema": schema, "strict": True}
    if dialect == "chat":
        return {"response_format": {"type": "json_schema", "json_schema": output}}
    return {"text" if dialect == "responses" else "output_config": {"format": output}}


@pytest.mark.parametrize("dialect", REFUSED)
async def test_tool_names_and_lone_surrogates(dialect):
    longest = 64 if dialect == "chat" else 128
    assert (
        await verdict(dialect, [GO | {"content": "🌱"}], **offering(dialect, "a" * longest)) == ""
    )
    assert "too long" in await verdict(dialect, [GO], **offering(dialect, "a" * (longest + 1)))
    assert "pattern" in await verdict(dialect, [GO], **offering(dialect, "files.read"))
    assert "surrogate" in await verdict(dialect, [GO | {"content": "\udce9"}])


@pytest.mark.parametrize("dialect", REFUSED)
@pytest.mark.parametrize(
    ("field", "openai", "anthropic"),
    [
        ({"type": "string", "format": "date"}, False, False),
        ({"type": "string", "format": "path"}, True, True),
        ({"type": "string", "format": "uri"}, True, False),
        ({"oneOf": [{"type": "null"}]}, True, True),
        ({"anyOf": [{"type": "array", "uniqueItems": True}]}, True, True),
        ({"type": "array", "items": {"type": "object"}}, True, True),
        ({"$ref": "#", "description": "Again"}, True, False),
        ({"type": "object", "properties": {"a": {}}, "additionalProperties": False}, True, False),
        ({"type": "integer", "minimum": 1}, False, True),
        ({"type": "array", "minItems": 2}, False, True),
    ],
)
async def test_strict_schemas(dialect, field, openai, anthropic):
    closed = {"type": "object", "required": ["oneOf"], "additionalProperties": False}
    schema = closed | {"properties": {"oneOf": field}}
    for fields in asking_for(dialect, schema), offering(dialect, schema=schema, strict=True):
        refused = "Invalid schema" in await verdict(dialect, [GO], **fields)
        assert refused == (anthropic if dialect == "anthropic" else openai)
    assert await verdict(dialect, [GO], **offering(dialect, schema=schema)) == ""


async def test_anthropics_limits():
    thinking = {"type": "enabled", "budget_tokens": 1024}
    assert "greater than" in await verdict("anthropic", [GO], max_tokens=1024, thinking=thinking)
    assert await verdict("anthropic", [GO], max_tokens=1025, thinking=thinking) == ""
    long_name = assistant(USE | {"name": "f" * 201})
    assert "at most 200" in await verdict("anthropic", [GO, long_name, user(RESULT)])
    thought = assistant({"type": "thinking", "thinking": "Hm.", "signature": "theirs"})
    assert "final block" in await verdict("anthropic", [GO, thought, GO])
