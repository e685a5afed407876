"""What only a real socket shows, and the `serve` command."""

import json
import socket
import ssl
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx2
import pytest
import trustme
from click.testing import CliRunner
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect
from wsproto import ConnectionType, WSConnection, events

from support.client import body_for
from turnfold.cli import main
from turnfold.engine.errors import UsageError
from turnfold.testing import DeadPeer, SimulatedProvider, Stall

CREATE = json.dumps({"type": "response.create", "model": "m", "input": "Go"})


@pytest.fixture
def http():
    with httpx2.Client(trust_env=False) as client:
        yield client


def test_http_keeps_its_connection_and_matches_paths_by_their_end(http):
    with SimulatedProvider() as provider:
        azure = f"http://127.0.0.1:{provider.port}/openai/deployments/d/chat/completions?v=1"
        assert http.post(azure, json=body_for("chat")).text.endswith("data: [DONE]\n\n")
        assert http.post(provider.base_url + "/other").status_code == 404
        assert http.post(provider.url_for("chat"), content=b"\xff").status_code == 400
        answer = http.post(provider.url_for("anthropic"), json=body_for("anthropic"))
        assert answer.text.startswith("event: message_start\n")
    assert [request.connection for request in provider.requests] == [1, 1, 1]


@pytest.mark.parametrize(
    "headers", [{"Authorization": "Bearer s3cret"}, {"x-api-key": "s3cret"}, {"api-key": "s3cret"}]
)
def test_api_key(http, headers):
    with SimulatedProvider(api_key="s3cret") as provider:
        url, body = provider.url_for("chat"), body_for("chat")
        assert http.post(url, json=body, headers=headers).status_code == 200
        assert http.post(url, json=body, headers={"api-key": "wrong"}).status_code == 401
        with connect(provider.url, additional_headers=headers, proxy=None):
            pass
        with pytest.raises(InvalidStatus, match="401"), connect(provider.url, proxy=None):
            pass
    assert "s3cret" not in repr([provider.requests, provider.handshakes])


def test_tls():
    authority = trustme.CA()
    server, client = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(server)
    authority.configure_trust(client)
    with SimulatedProvider(tls=server) as provider:
        with pytest.raises(ssl.SSLCertVerificationError), connect(provider.url, proxy=None):
            pass
        with connect(provider.url, ssl=client, proxy=None) as websocket:
            websocket.send(CREATE)
            assert "response.created" in websocket.recv()
        with httpx2.Client(verify=client, trust_env=False) as https:
            assert https.post(provider.url_for("chat"), json=body_for("chat")).status_code == 200


@pytest.mark.parametrize(("fault", "answered"), [(Stall("created"), True), (DeadPeer(1), False)])
def test_only_a_living_peer_answers_pings(fault, answered):
    with (
        SimulatedProvider([fault]) as provider,
        connect(provider.url, proxy=None, close_timeout=0) as websocket,
    ):
        websocket.send(CREATE)
        websocket.recv()
        assert websocket.ping().wait(10 if answered else 0.1) is answered


def test_an_unanswered_ping_closes_with_1011():
    client, seen = WSConnection(ConnectionType.CLIENT), []
    with (
        SimulatedProvider(ping_interval=0.001, ping_timeout=0.001) as provider,
        socket.create_connection(("127.0.0.1", provider.port)) as tcp,
    ):
        tcp.sendall(client.send(events.Request("127.0.0.1", "/v1/responses")))
        while len(seen) < 3:
            client.receive_data(tcp.recv(4096))
            seen += client.events()
    assert seen[1:] == [events.Ping(b""), events.CloseConnection(1011, "keepalive ping timeout")]


def test_leaving_the_block_ends_connections_and_frees_the_port():
    with SimulatedProvider() as provider:
        idle = socket.create_connection(("127.0.0.1", provider.port))
        with (
            pytest.raises(UsageError, match="cannot listen"),
            SimulatedProvider(port=provider.port),
        ):
            pass
    with idle, suppress(ConnectionResetError):
        assert idle.recv(1) == b""
    with SimulatedProvider(port=provider.port) as again:
        assert again.url == provider.url


def test_a_script_that_raises_fails_the_test(http):
    with pytest.raises(UsageError, match="returned 'Hi'"), SimulatedProvider(lambda _: "Hi") as bad:
        answer = http.post(bad.url_for("chat"), json=body_for("chat"))
    assert (answer.status_code, answer.json()["error"]["code"]) == (400, "script_failed")


@contextmanager
def serving(*arguments):
    command = [sys.executable, "-m", "turnfold", "serve", *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield dict(process.stdout.readline().split() for _ in range(4))
        finally:
            process.terminate()
    assert process.returncode == 0


def test_serve_calls_a_tool_once_and_echoes(http):
    schema = {"properties": {"n": {"type": "integer"}}, "required": ["n"]}
    body = body_for("responses", stream=False, tools=[{"name": "step", "parameters": schema}])
    with serving("--fault", "error:slow_down", "--refuse-websocket", "426") as urls:
        with pytest.raises(InvalidStatus, match="426"), connect(urls["websocket"], proxy=None):
            pass
        assert http.post(urls["responses"], json=body).status_code == 429
        [call] = http.post(urls["responses"], json=body).json()["output"]
        body["input"] += [call, {**call, "type": "function_call_output", "id": None, "output": "7"}]
        [message] = http.post(urls["responses"], json=body).json()["output"]
    assert call["arguments"] == '{"n":1}'
    assert message["content"][0]["text"] == "You said: Go\nThe tool returned: 7"


def test_serve_runs_a_script_file(http, tmp_path):
    path = tmp_path / "script.py"
    path.write_bytes(b"\xef\xbb\xbffrom turnfold.testing import Say\r\nscript = [Say('Z')]")
    with serving(str(path)) as urls:
        assert '"content":"Z"' in http.post(urls["chat"], json=body_for("chat")).text


@pytest.mark.parametrize(
    ("source", "fault", "why"),
    [
        ("script = [", "none", "SyntaxError"),
        ("steps = []", "none", "must define `script`"),
        ("script = ['Hi']", "none", "expected a step"),
        ("script = []", "melt", "choose from none, drop"),
        ("script = []", "drop:soon", "choose from start"),
        ("script = []", "close:7", "close code"),
    ],
)
def test_serve_explains_bad_input(tmp_path, source, fault, why):
    (path := tmp_path / "script.py").write_text(source)
    result = CliRunner().invoke(main, ["serve", str(path), "--fault", fault])
    assert result.exit_code == 2
    assert why in result.stderr
