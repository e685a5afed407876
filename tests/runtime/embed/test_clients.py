"""What reaches the provider, and what comes back to the host."""

import gzip
import json
import multiprocessing
import ssl

import anyio
import httpx2
import pytest

from support.embedding import QUICK, ask
from support.proxy import Proxy
from support.tls import Authority
from turnfold import Target, UsageError, embed, replay
from turnfold.engine import events
from turnfold.testing import (
    Call,
    Drop,
    Error,
    Hold,
    Refuse,
    Rule,
    Say,
    SimulatedProvider,
)

DIALECTS = ["responses", "chat", "anthropic"]
HELLO = {"role": "user", "content": "Hello"}
UNANSWERED = {
    "responses": {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"},
    "chat": {
        "role": "assistant",
        "tool_calls": [
            {"id": "c1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        ],
    },
    "anthropic": {
        "role": "assistant",
        "content": [{"type": "tool_use", "id": "c1", "name": "f", "input": {}}],
    },
}
COMPLETION = {"choices": [{"message": {"content": "Hi"}, "finish_reason": "stop"}]}
DEEP = "[" * 300 + "]" * 300
VERSION = {"anthropic-version": "2023-06-01"}


def body(dialect, *items, **fields):
    fields |= {"max_tokens": 99} if dialect == "anthropic" else {}
    return {"model": "m", "input" if dialect == "responses" else "messages": items, **fields}


def post(client, provider, dialect, *items, **fields):
    sent = body(dialect, *items, **fields)
    return client.post(provider.url_for(dialect), json=sent, headers=VERSION)


def serving(answer, seen, **options):
    """A client whose provider is a function that gives a response."""
    transport = httpx2.MockTransport(lambda request: seen.append(request) or answer())
    return embed.Client(transport=transport, base_url="http://127.0.0.1", retry=QUICK, **options)


def test_the_hosts_bytes_and_headers_go_out_as_they_are(store):
    seen, written = [], '{ "messages": [{"role":"user","content":"é"}], "stop": null, "model":"m"}'
    client = serving(lambda: httpx2.Response(200, json=COMPLETION), seen, auth=("me", "secret"))
    with embed.run("r", store=store):
        client.post("/chat/completions?api-version=1", content=written, headers={"X-Mine": "1"})
    [request] = seen
    assert request.content == written.encode()
    assert (request.headers["x-mine"], request.url.query) == ("1", b"api-version=1")
    assert request.headers["authorization"].startswith("Basic")


@pytest.mark.parametrize(
    ("method", "path", "content"),
    [
        ("GET", "/responses", ""),
        ("POST", "/embeddings", '{"input": []}'),
        ("POST", "/messages/count_tokens", '{"messages": []}'),
        ("POST", "/threads/1/messages", '{"role": "user", "content": "Hi"}'),
        ("POST", "/responses", '{"input": "Hi", "background": true}'),
        ("POST", "/chat/completions", '{"messages": [1]}'),
        ("POST", "/chat/completions", "not JSON"),
        pytest.param(
            "POST", "/messages", f'{{"messages": [{{"content": {DEEP}}}]}}', id="deep item"
        ),
        pytest.param("POST", "/messages", f'{{"messages": [], "tools": {DEEP}}}', id="deep field"),
    ],
)
def test_other_requests_pass_through_once(method, path, content):
    seen = []
    response = serving(lambda: httpx2.Response(503), seen).request(method, path, content=content)
    assert (response.status_code, len(seen)) == (503, 1)
    assert "x-should-retry" not in response.headers


def test_status_headers_and_a_compressed_body_come_back_also_from_the_log(store):
    headers = {
        "content-encoding": "gzip",
        "x-request-id": "req_1",
        "x-ratelimit-remaining-tokens": "7",
        "set-cookie": "session=private",
    }
    packed, seen, got = gzip.compress(json.dumps(COMPLETION).encode()), [], []
    client = serving(lambda: httpx2.Response(201, headers=headers, content=packed), seen)
    for _ in range(2):
        with embed.run("r", store=store):
            got.append(client.post("/chat/completions", json=body("chat", HELLO)))
    for response in got:
        assert (response.status_code, response.json()) == (201, COMPLETION)
        assert response.headers["x-request-id"] == "req_1"
        assert response.headers["x-ratelimit-remaining-tokens"] == "7"
    assert len(seen) == 1
    assert got[0].headers["set-cookie"] == "session=private"
    assert "private" not in "".join(store.read("r"))


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("size", [1, 7, 1000])
def test_a_stream_comes_back_byte_for_byte_however_it_is_cut(newline, size):
    chunks = [{"delta": {"content": "é"}}, {"delta": {}, "finish_reason": "stop"}]
    lines = [f"data: {json.dumps({'choices': [each]}, ensure_ascii=False)}" for each in chunks]
    stream = (2 * newline).join(["\ufeff: waiting", *lines, "data: [DONE]", ": bye"]).encode()
    pieces, seen = [stream[at : at + size] for at in range(0, len(stream), size)], []
    client = serving(lambda: httpx2.Response(200, content=iter(pieces)), seen)
    assert client.post("/chat/completions", json=body("chat", HELLO, stream=True)).content == stream
    assert len(seen) == 1


def test_a_page_that_is_no_answer_reaches_the_host(client):
    with SimulatedProvider(faults=[Refuse(200, body="<html>Sign in</html>")]) as provider:
        assert post(client, provider, "chat", HELLO).text == "<html>Sign in</html>"


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_without_a_result_is_mended_and_said(client, dialect, stream, caplog):
    with SimulatedProvider() as provider:
        history = HELLO, UNANSWERED[dialect], HELLO
        assert post(client, provider, dialect, *history, stream=stream).is_success
    [request] = provider.requests
    assert "unknown" in request.results[0].output
    assert request.body.keys() == body(dialect, stream=stream).keys()
    assert "the call has no result (c1)" in caplog.text


def test_other_faults_are_mended_once_the_provider_has_refused_them(client, caplog):
    blank = {"role": "user", "content": [{"type": "text", "text": t} for t in ("", "Hi")]}
    with SimulatedProvider() as provider:
        assert post(client, provider, "anthropic", blank).is_success
    assert [len(r.history[0]["content"]) for r in provider.requests] == [2, 1]
    assert "a text block is blank" in caplog.text


def test_nothing_of_the_hosts_is_set_aside_by_probes(client):
    refusing = Rule(Error("invalid_value"), when=lambda request: request.holds("poison"))
    with SimulatedProvider(rules=[refusing]) as provider:
        said = {"role": "assistant", "content": "Yes"}
        response = post(client, provider, "chat", {**HELLO, "content": "poison"}, said, HELLO)
    assert (response.status_code, len(provider.requests)) == (400, 1)
    assert response.json()["error"]["code"] == "invalid_value"


def test_a_result_for_a_call_that_the_server_holds_is_left_alone(client, store):
    with SimulatedProvider([Call("f"), Drop(), Say("Done")]) as provider:
        for _ in range(2):
            with embed.run("r", store=store, repeatable=["f"]):
                first = client.post(provider.url_for("responses"), json=body("responses", HELLO))
                [call], parent = first.json()["output"], first.json()["id"]
                result = {"type": "function_call_output", "call_id": call["call_id"], "output": "1"}
                second = post(client, provider, "responses", result, previous_response_id=parent)
                assert second.json()["output"][0]["content"][0]["text"] == "Done"
    assert [request.body["input"] for request in provider.requests[1:]] == [[result]] * 2
    assert store.sessions() == ["r"]


@pytest.mark.parametrize("chain", [{"thread": {"previous_message_id": "m"}}, {"new_kind": "m"}])
def test_results_alone_are_sent_as_they_are(chain):
    results = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]}
    said, seen = {"type": "message", "id": "m", "content": [], "stop_reason": "end_turn"}, []
    client = serving(lambda: httpx2.Response(200, json=said), seen)
    assert client.post("/messages", json=body("anthropic", results, **chain)).json() == said
    assert [json.loads(request.content)["messages"] for request in seen] == [[results]]


def test_a_refusal_does_not_cost_a_thread_its_results(client):
    results = {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c1"}]}
    with SimulatedProvider(faults=[Error("invalid_value")]) as provider:
        thread = {"type": "continue", "previous_message_id": "m"}
        assert post(client, provider, "anthropic", results, thread=thread).status_code == 400
    assert len(provider.requests) == 1


def test_a_lost_parent_is_the_hosts_error(client):
    with SimulatedProvider() as provider:
        response = post(client, provider, "responses", HELLO, previous_response_id="resp_gone")
    assert response.json()["error"]["code"] == "previous_response_not_found"
    assert len(provider.requests) == 1


@pytest.mark.parametrize(("hold", "shown_at"), [(None, "text"), (False, "created")])
def test_a_stream_is_live_from_the_point_that_hold_names(hold, shown_at):
    pause = Hold(shown_at)
    with SimulatedProvider(faults=[pause]) as provider, embed.Client(hold=hold) as client:
        sent = body("responses", HELLO, stream=True)
        with client.stream("POST", provider.url_for("responses"), json=sent) as response:
            lines = response.iter_lines()
            assert next(lines) == "event: response.created"
            pause.release()
            assert "event: response.completed" in lines


def test_with_nothing_held_an_early_fault_is_a_fault():
    with SimulatedProvider(faults=[Drop("created", code=1000)]) as provider:
        with pytest.raises(httpx2.RemoteProtocolError, match="before the API's final event"):
            post(embed.Client(hold=False), provider, "responses", HELLO, stream=True)
        assert len(provider.requests) == 1


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio", "trio"])
async def test_a_cancelled_request_frees_its_session(store, anyio_backend):
    pause = Hold("created")
    with SimulatedProvider(faults=[pause]) as provider:
        async with embed.AsyncClient() as client, embed.run("r", store=store):
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(lambda: post(client, provider, "chat", HELLO, stream=True))
                await pause.wait()
                tasks.cancel_scope.cancel()
            assert (await post(client, provider, "chat", HELLO)).is_success
    assert events.Cancelled in map(type, replay.read_log(store, "r"))
    assert store.sessions() == ["r"]


def test_no_credential_is_logged_and_all_are_sent(client, store):
    key, token, query = "sk-0123456789abcdefghij", "mcp-0123456789abcdef", "q0123456789abcdefg"
    server = {
        "type": "mcp",
        "server_label": "s",
        "server_url": "https://x.test",
        "authorization": token,
    }
    echo = Error("server_error", message=f"Bad {key} {token} {query}")
    sent = body("responses", HELLO, UNANSWERED["responses"], HELLO, tools=[server])
    with SimulatedProvider(faults=[echo], api_key=key) as provider, embed.run("r", store=store):
        url, headers = f"{provider.url_for('responses')}?key={query}", {"api-key": key}
        assert client.post(url, json=sent, headers=headers).is_success
    assert provider.requests[-1].body["tools"] == [server]
    log = "".join(store.read("r"))
    assert [secret for secret in (key, token, query) if secret in log] == []


def test_a_forked_process_gets_a_loop_of_its_own(client):
    with SimulatedProvider() as provider:
        ask(provider, client, "Hi")
        child = multiprocessing.get_context("fork").Process(
            target=lambda: ask(provider, client, "Hi")
        )
        child.start()
        child.join()
    assert (child.exitcode, len(provider.requests)) == (0, 2)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_fallback_takes_over_with_its_own_key_and_model(dialect, store):
    with (
        SimulatedProvider(rules=[Rule(Error("server_error"))]) as down,
        SimulatedProvider(api_key="spare-key") as spare,
    ):
        target = Target(model="other", url=spare.url_for(dialect), api_key="spare-key", top_p=0.5)
        ours = {"x-api-key": "the-hosts-key", "openai-organization": "the-hosts"}
        client = embed.Client(retry=QUICK, fallbacks=[target], headers=ours, auth=("the", "hosts"))
        for _ in range(2):
            with embed.run("r", store=store, patience=0):
                for seed in (1, 2):
                    assert post(client, down, dialect, HELLO, temperature=seed / 2).is_success
        for _ in range(2):
            assert post(client, down, dialect, HELLO).is_success
    assert (len(down.requests), len(spare.requests)) == (4, 4)  # each time, it then cooled down
    request = spare.requests[1]
    assert request.body == {
        **down.requests[0].body,
        "model": "other",
        "top_p": 0.5,
        "temperature": 1,
    }
    assert "hosts" not in str(dict(request.headers))
    assert "spare-key" not in "".join(store.read("r"))


def test_a_chain_stays_with_the_provider_that_holds_it():
    with SimulatedProvider() as own, SimulatedProvider() as spare:
        client = embed.Client(
            retry=QUICK, fallbacks=[Target(model="m", url=spare.url_for("responses"))]
        )
        parent = post(client, own, "responses", HELLO).json()["id"]
        own.inject(Error(), Error())
        assert post(client, own, "responses", HELLO, previous_response_id=parent).is_success
        with pytest.raises(UsageError, match="no fallback speaks the chat API"):
            post(client, own, "chat", HELLO)
    assert not spare.requests


def test_one_session_carries_one_dialect_after_another(client, store):
    with SimulatedProvider() as provider, embed.run("r", store=store):
        for dialect in DIALECTS:
            assert post(client, provider, dialect, HELLO).is_success
    assert [request.history for request in provider.requests] == [[HELLO]] * 3


def test_the_hosts_proxy_and_tls_settings_hold(tmp_path):
    authority = Authority(tmp_path)
    trusting = ssl.create_default_context(cafile=authority.ca)
    with (
        SimulatedProvider(faults=[Drop()], tls=authority.server_context()) as provider,
        Proxy() as proxy,
    ):
        through = f"http://127.0.0.1:{proxy.port}"
        with embed.Client(retry=QUICK, verify=trusting, proxy=through) as client:
            assert post(client, provider, "chat", HELLO).is_success
        assert len(proxy.requests) == 2
        with pytest.raises(httpx2.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            post(embed.Client(retry=QUICK, proxy=through), provider, "chat", HELLO)
        assert len(proxy.requests) == 3  # no retry cures that


@pytest.mark.parametrize(
    "options", [{"retry": 3}, {"hold": "yes"}, {"fallbacks": ["https://example.test"]}]
)
def test_bad_options_are_named(options):
    with pytest.raises(UsageError, match=next(iter(options))):
        embed.Client(**options)
