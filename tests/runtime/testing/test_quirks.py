"""The ways in which hosts misbehave, as they look on the wire."""

import json

import httpx2
import pytest
import trio

from support.client import GO, Client, body_for, kinds
from turnfold.engine.errors import UsageError
from turnfold.testing import (
    Call,
    Drop,
    Endless,
    EndWith,
    Error,
    Hold,
    KeepAlive,
    Omit,
    PlainJson,
    Repeat,
    Rewrite,
    Say,
    SimulatedProvider,
    Together,
)

DIALECTS = ["responses", "chat", "anthropic"]
PAY = Call("pay", {"n": 1}, id="c")
HALVES, WHOLE = ['{"n', '":1}'], '{"n":1}'


def wire(dialect, step, *faults):
    """The HTTP response to one streaming request."""
    with SimulatedProvider([step], faults=[Together(*faults)]) as provider:
        return httpx2.post(provider.url_for(dialect), json=body_for(dialect), trust_env=False)


def events(dialect, step, *faults):
    lines = wire(dialect, step, *faults).text.splitlines()
    return [json.loads(line[6:]) for line in lines if line.startswith("data: {")]


@pytest.mark.parametrize(
    ("how", "indexes", "arguments"),
    [
        ("frames", [0] * 6, ["", *HALVES] * 2),
        ("whole", [0] * 4, ["", *HALVES, WHOLE]),
        ("item", [0, 0, 0, 1, 1, 1], ["", *HALVES] * 2),
        ("cumulative", [0] * 3, ["", HALVES[0], WHOLE]),
    ],
)
def test_a_repeated_call_in_chat(how, indexes, arguments):
    deltas = [chunk["choices"][0]["delta"] for chunk in events("chat", PAY, Repeat(how))]
    calls = [call for delta in deltas for call in delta.get("tool_calls", ())]
    assert [call["index"] for call in calls] == indexes
    assert [call["function"]["arguments"] for call in calls] == arguments
    assert {call.get("id", "c") for call in calls} == {"c"}


@pytest.mark.parametrize(("how", "second"), [("frames", 0), ("whole", 0), ("item", 1)])
def test_a_repeated_item_or_block(how, second):
    *stream, ending = events("responses", PAY, Repeat(how))
    done = [event for event in stream if event["type"] == "response.output_item.done"]
    assert [event["output_index"] for event in done] == [0, second]
    assert done[0]["item"] == done[1]["item"]
    assert len(ending["response"]["output"]) == second + 1
    starts = [event for event in events("anthropic", PAY, Repeat(how)) if "content_block" in event]
    assert [(e["index"], e["content_block"]["id"]) for e in starts] == [(0, "c"), (second, "c")]


@pytest.mark.parametrize("word", ["abort", None])
def test_any_ending_word(word):
    assert events("chat", PAY, EndWith(word))[-1]["choices"][0]["finish_reason"] == word
    assert events("anthropic", PAY, EndWith(word))[-2]["delta"]["stop_reason"] == word
    ending = events("responses", PAY, EndWith(word))[-1]
    assert (ending["type"], ending["response"]["status"]) == ("response.completed", word)


def test_omitted_events():
    assert "[DONE]" in wire("chat", PAY).text
    assert "[DONE]" not in wire("chat", PAY, Omit()).text
    assert kinds(events("anthropic", PAY, Omit("message_stop")))[-1] == "message_delta"


def test_faults_combine_in_order():
    twice = Rewrite(lambda event: [event, event | {"again": True}])
    got = events("anthropic", PAY, Omit("ping"), twice, Error(at=3), Drop(3))
    assert kinds(got) == ["message_start", "message_start", "content_block_start", "error"]
    assert got[1]["again"]


def test_a_broken_rewrite_fails_the_test():
    with pytest.raises(UsageError, match="what a Rewrite returns"):
        wire("chat", PAY, Rewrite(lambda event: None))


@pytest.mark.parametrize("dialect", DIALECTS)
def test_plain_json(dialect):
    response = wire(dialect, Say("Hello there"), PlainJson())
    assert response.headers["content-type"] == "application/json"
    assert "Hello there" in json.dumps(response.json())


FIELDS = {"type": "server_error", "code": 503, "message": "Busy", "param": None}
HINT = {"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "1.5s"}
GOOGLE = {"error": {"code": 503, "message": "Busy", "status": "UNAVAILABLE", "details": [HINT]}}


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize(
    ("shape", "prefix", "body", "header"),
    [
        ("untyped", "data: ", {"error": FIELDS}, "1.5"),
        ("google", "data: ", GOOGLE, None),
        ("list", "data: ", [GOOGLE], None),
        ("object", "data: ", {"object": "error", **FIELDS}, "1.5"),
        ("string", "data: ", {"code": 503, "error": "Busy"}, "1.5"),
        ("event", "event: error\ndata: ", FIELDS, "1.5"),
        ("line", "error: ", FIELDS, "1.5"),
    ],
)
def test_shapes_of_errors(dialect, shape, prefix, body, header):
    error = {"status": 503, "message": "Busy", "shape": shape, "retry_after": 1.5}
    refused = wire(dialect, PAY, Error(None, **error))
    assert (refused.status_code, refused.json()) == (503, body)
    assert refused.headers.get("retry-after") == header
    broken = wire(dialect, PAY, Error(None, at="call", **error))
    last = broken.text.split("\n\n")[-2]
    assert (broken.status_code, last[: len(prefix)]) == (200, prefix)
    assert json.loads(last[len(prefix) :]) == body


@pytest.mark.parametrize("dialect", DIALECTS)
def test_keep_alive_comments(dialect):
    text = wire(dialect, PAY, KeepAlive(seconds=0.004, every=0.002)).text
    assert text == ": keep-alive\n\n" * 2 + wire(dialect, PAY).text


@pytest.mark.trio
async def test_keep_alive_events_last_as_long_as_asked(autojump_clock):
    provider = SimulatedProvider([PAY], faults=[KeepAlive(seconds=600, every=250)])
    async with provider.transport().connect() as link:
        await (client := Client(link)).create()
        assert kinds(await client.read())[:4] == ["keepalive"] * 3 + ["created"]
    assert trio.current_time() == 600


@pytest.mark.trio
async def test_a_response_without_end(rig_for):
    async with rig_for([Say("abc")], faults=[Endless(every=1e-4)]).socket() as client:
        await client.create()
        for _ in range(50):
            assert (await client.read(until={"response.output_text.delta"}))[-1]["delta"] == "a"


@pytest.mark.trio
@pytest.mark.parametrize(("mode", "tokens", "seen"), [("keep", 10, ["Old"]), ("ignore", 0, [])])
async def test_a_proxy_that_ignores_warm_ups(rig_for, mode, tokens, seen):
    rig = rig_for(warm_ups=mode)
    async with rig.socket() as client:
        warm = (await client.ask(GO | {"content": "Old"}, generate=False))["response"]
        assert (await client.ask(previous_response_id=warm["id"]))["type"] == "response.completed"
    assert warm["usage"]["input_tokens"] == tokens
    assert rig.provider.requests[-1].user_texts == [*seen, "Go"]


@pytest.mark.trio
async def test_a_proxy_that_never_answers_a_steer():
    provider = SimulatedProvider(faults=[hold := Hold("created")], steering="ignore")
    async with provider.transport().connect() as link:
        await (client := Client(link)).create()
        [created] = await client.read(until={"response.created"})
        target = created["response"]["id"]
        await client.send(type="response.steer", previous_response_id=target, input="Stop")
        hold.release()
        assert not [kind for kind in kinds(await client.read()) if "steer" in kind]
        await client.ask(previous_response_id=target)
    assert [request.user_texts for request in provider.requests] == [["Go"], ["Go", "Go"]]


@pytest.mark.trio
async def test_memory_carries_what_http_does(rig_for):
    named = Error(None, status=503, message="Busy", shape="event", at="created")
    rig = rig_for([Say("Hi")], faults=[named, PlainJson()])
    got, _ = await rig.post("chat", body_for("chat"))
    assert got[-1] == {"type": "error", "error": FIELDS}
    [whole], close = await rig.post("chat", body_for("chat"))
    assert (whole["choices"][0]["message"]["content"], close.code) == ("Hi", 1000)


@pytest.mark.trio
async def test_a_comment_is_an_empty_batch_in_memory(autojump_clock):
    provider = SimulatedProvider(faults=[KeepAlive(every=5)])
    async with provider.transport("chat").connect() as link:
        await link.send(json.dumps(body_for("chat")))
        assert [list(await link.receive()) for _ in range(3)] == [[]] * 3
    assert trio.current_time() == 10
