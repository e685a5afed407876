"""What every transport does alike: refusals, keys, TLS, proxies and cancellation."""

import asyncio
import errno
import json
import os
import socket
import ssl
import threading
from base64 import b64encode
from contextlib import aclosing

import anyio
import pytest
from cryptography.hazmat.primitives import serialization

from support.proxy import Proxy
from turnfold.engine.close import Close
from turnfold.transports import Endpoint, Tls, transport_for
from turnfold.transports.endpoint.tls import context_for
from turnfold.transports.failures import MAX_BODY

pytestmark = pytest.mark.anyio

KEY = "sk-live/0123456789abcdefghij"
ECHOED = (["hello"], Close(code=1000))


def replying(raw, *, then_freeze=False):
    def script(peer):
        peer.request()
        peer.write(raw)
        if then_freeze:
            peer.freeze()

    return script


async def test_a_request_carries_its_target_and_headers(serve, talk, scheme):
    server = serve()
    url = server.url(scheme, "localhost") + "?name=é x#part"
    assert await talk(url, api_key=KEY, headers={"X-Trace": "7"}) == ECHOED
    [head] = server.heads
    assert head.target == "/v1/responses?name=%C3%A9%20x"
    assert head.headers["host"] == f"localhost:{server.port}"
    assert (head.headers["authorization"], head.headers["x-trace"]) == (f"Bearer {KEY}", "7")
    assert head.headers["user-agent"].startswith("turnfold/")


@pytest.mark.parametrize("secure", [False, True])
async def test_megabytes_of_any_text_go_both_ways(serve, talk, authority, scheme, secure):
    server = serve(tls=authority.server_context() if secure else None)
    text = "é\u2028😀\ud800" + "x" * 6_000_000
    [frame], _ = await talk(
        server.url(scheme), json.dumps(text, ensure_ascii=False), tls=Tls(ca=authority.ca)
    )
    assert json.loads(frame) == text


@pytest.mark.parametrize("version", [b"1.0", b"1.1"])
async def test_a_refusal_has_its_status_body_and_hints(serve, talk, scheme, version):
    raw = b"HTTP/%s 429 Slow\r\nRetry-After: 3\r\nX-Other: 1\r\n\r\nlater" % version
    _, close = await talk(serve(replying(raw)).url(scheme))
    assert (close.cause, close.status, close.body) == ("peer", 429, "later")
    assert close.hints == (("retry-after", "3"),)


@pytest.mark.parametrize(("sent", "freeze"), [(5, False), (5, True), (100_000, True)])
async def test_a_refusal_survives_a_broken_or_endless_body(serve, talk, scheme, sent, freeze):
    raw = b"HTTP/1.1 503 No\r\nContent-Length: 9000000\r\n\r\n" + b"x" * sent
    _, close = await talk(serve(replying(raw, then_freeze=freeze)).url(scheme))
    assert (close.status, close.body) == (503, "x" * min(sent, MAX_BODY))


async def test_a_success_that_is_no_upgrade_is_a_refusal(serve, talk):
    raw = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: 2\r\n\r\n{}"
    _, close = await talk(serve(replying(raw)).url("ws"))
    assert (close.status, close.body) == (200, "{}")


async def test_a_redirect_is_not_followed(serve, talk, scheme):
    elsewhere = serve()
    raw = f"HTTP/1.1 307 There\r\nLocation: {elsewhere.url('http')}\r\n\r\n".encode()
    _, close = await talk(serve(replying(raw)).url(scheme), api_key=KEY)
    assert (close.status, elsewhere.connections) == (307, [])


@pytest.mark.parametrize(
    "script",
    [
        lambda peer: None,
        lambda peer: peer.reset(),
        replying(b""),
        replying(b"HTTP/1.1 10"),
        replying(b"\x15\x03\x01\x00\x02\x02\x50", then_freeze=True),
        replying(b"SSH-2.0-OpenSSH\r\n", then_freeze=True),
    ],
)
async def test_a_server_that_does_not_speak_http_fails_at_once(serve, talk, scheme, script):
    with anyio.fail_after(10):
        _, close = await talk(serve(script).url(scheme))
    assert (close.code, close.cause, close.status) == (1006, "network", None)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
async def test_a_closed_port_is_a_network_failure(talk, scheme, host):
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        _, close = await talk(f"{scheme}://{host}:{unlistening.getsockname()[1]}/responses")
    assert (close.cause, close.reason) == ("network", os.strerror(errno.ECONNREFUSED))


async def test_the_key_is_asked_for_at_each_dial_and_off_the_loop(serve, talk, scheme):
    threads = []

    def plain():
        threads.append(threading.current_thread())
        return f"key-{len(threads)}\n"

    async def fetched():
        return "fetched"

    server = serve()
    for source in (plain, plain, fetched, lambda: fetched()):
        await talk(server.url(scheme), api_key=source)
    keys = [head.headers["authorization"].split()[1] for head in server.heads]
    assert keys == ["key-1", "key-2", "fetched", "fetched"]
    assert threading.current_thread() not in threads


@pytest.mark.parametrize("source", [lambda: {}[KEY], lambda: None, str, lambda: f"{KEY}\nX: y"])
async def test_a_failing_key_source_is_a_local_failure(serve, talk, scheme, source):
    server = serve()
    _, close = await talk(server.url(scheme), api_key=source)
    assert (close.cause, server.connections) == ("local", [])
    assert KEY not in repr(close)


@pytest.mark.parametrize("secure", [False, True])
async def test_a_stalled_start_can_be_cancelled_and_frees_the_socket(serve, talk, scheme, secure):
    heard, hung_up = threading.Event(), threading.Event()

    def script(peer):
        while peer.socket.recv(4096):
            heard.set()
        hung_up.set()

    async with anyio.create_task_group() as group:
        group.start_soon(talk, serve(script).url(scheme + "s" * secure))
        await anyio.to_thread.run_sync(heard.wait)
        group.cancel_scope.cancel()
    assert hung_up.wait(10)


def test_asyncios_own_cancellation_works_too(serve, talk, scheme):
    def script(peer):
        peer.upgrade() if scheme == "ws" else (peer.request(), peer.start_events())
        peer.freeze()

    with pytest.raises(TimeoutError):
        asyncio.run(asyncio.wait_for(talk(serve(script).url(scheme)), 0.05))


async def test_the_callers_own_error_comes_out_ungrouped(serve, scheme):
    async with aclosing(transport_for(Endpoint(serve().url(scheme)))) as transport:
        with pytest.raises(KeyError):
            async with transport.connect():
                raise KeyError


async def test_only_a_trusted_certificate_for_the_right_name_passes(serve, talk, authority, scheme):
    url = serve(tls=authority.server_context("inner.test")).url(scheme)
    for tls in (Tls(server_name="inner.test"), Tls(ca=authority.ca)):
        assert (await talk(url, tls=tls))[1].cause == "certificate"
    for ca in (authority.ca, "\ufeff" + authority.ca.read_text()):
        assert await talk(url, tls=Tls(ca=ca, server_name="inner.test")) == ECHOED


async def test_trust_may_come_from_a_variable_or_a_context(
    serve, talk, authority, scheme, monkeypatch
):
    url = serve(tls=authority.server_context()).url(scheme)
    assert await talk(url, tls=ssl.create_default_context(cafile=authority.ca)) == ECHOED
    monkeypatch.setenv("SSL_CERT_FILE", str(authority.ca))
    assert await talk(url) == ECHOED


def test_equal_settings_share_a_context_until_the_file_changes(authority, tmp_path):
    ca = tmp_path / "ca.pem"
    ca.write_text(authority.ca.read_text())
    first = context_for(Tls(ca=ca))
    assert context_for(Tls(ca=ca)) is first
    ca.write_text(authority.ca.read_text() + "\n")
    assert context_for(Tls(ca=ca)) is not first


async def test_a_client_certificate_is_presented(serve, talk, authority, scheme, tmp_path):
    key = tmp_path / "locked.key"
    key.write_bytes(
        serialization.load_pem_private_key(authority.client_key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"sesame"),
        )
    )
    url = serve(tls=authority.server_context(require_client=True)).url(scheme)
    tls = Tls(ca=authority.ca, cert=authority.client_cert, key=key, password="sesame")
    assert await talk(url, tls=tls) == ECHOED
    assert "sesame" not in repr(tls)
    assert (await talk(url, tls=Tls(ca=authority.ca)))[1].cause == "certificate"


@pytest.mark.parametrize("secure_proxy", [False, True])
@pytest.mark.parametrize("secure", [False, True])
async def test_a_proxy_from_the_environment_is_used_with_its_login(
    serve, talk, authority, scheme, monkeypatch, secure, secure_proxy
):
    context = authority.server_context()
    server = serve(tls=context if secure else None)
    with Proxy(login="me:p@ss", tls=context if secure_proxy else None) as proxy:
        monkeypatch.setenv("all_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        assert await talk(server.url(scheme, "provider.test"), tls=Tls(ca=authority.ca)) == ECHOED
    forwarded = scheme == "http" and not secure
    assert [head.method for head in proxy.requests] == ["POST" if forwarded else "CONNECT"]
    assert "proxy-authorization" not in server.heads[0].headers


async def test_a_proxy_refuses_without_seeing_the_key(serve, talk, scheme):
    login = b64encode(b"me:hunter2")
    answer = b"HTTP/1.1 407 No\r\nRetry-After: 9\r\n\r\nNot hunter2, nor " + login
    with Proxy(answer=answer) as proxy:
        signed = proxy.url.replace("//", "//me:hunter2@")
        _, close = await talk(serve().url(f"{scheme}s"), api_key=KEY, proxy=signed)
    assert (close.status, close.hints) == (407, (("retry-after", "9"),))
    assert close.body == "Not [redacted], nor [redacted]"
    assert KEY not in str(proxy.requests)
