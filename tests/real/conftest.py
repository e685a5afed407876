"""Sessions with a real model, on the servers that `.ci/servers` has started."""

import os
from pathlib import Path

import pytest
from attrs import frozen

from turnfold import RetryPolicy, open_session

ROUTES = {
    "responses": "http://{}/v1/responses",
    "chat": "http://{}/v1/chat/completions",
    "anthropic": "http://{}/v1/messages",
    "websocket": "ws://{}/v1/responses",
}
HOSTS = [
    f"{server}-{route}"
    for server in ("llama.cpp", "ollama", "litellm")
    for route in ROUTES
    if route != "websocket" or server == "litellm"
]


@frozen
class Host:
    """One way to reach the model, whose context holds 1,024 tokens."""

    folder: Path
    server: str
    route: str
    store: Path

    def options(self, tokens):
        """The options, as plain JSON, of a session whose answers end after so many tokens."""
        port = int((self.folder / f"{self.server}.port").read_text())
        key = self.folder / f"{self.server}.key"
        limit = "max_tokens" if self.route in ("chat", "anthropic") else "max_output_tokens"
        return {
            "url": ROUTES[self.route].format(f"127.0.0.1:{port}"),
            "api_key": key.read_text().strip() if key.exists() else None,
            "model": "smol",
            "store": str(self.store),
            "http_fallback": False,
            "max_steps": 4,
            "temperature": 0,
            limit: tokens,
        }

    def open(self, tokens=8, session="s", **options):
        retry = RetryPolicy(max_retries=2, delays=[0.1])
        return open_session(session, **{"retry": retry} | self.options(tokens) | options)


def pytest_configure(config):
    config.addinivalue_line("markers", "skips_on(*prefixes, reason): these hosts cannot do it")


@pytest.fixture(params=HOSTS)
def host(request, tmp_path):
    if not (given := os.environ.get("TURNFOLD_TEST_SERVERS")):
        pytest.skip("TURNFOLD_TEST_SERVERS is not set: see docs/hosts.md")
    if "PYTEST_XDIST_WORKER" in os.environ:
        pytest.fail("These tests kill the servers that they share. Run them without -n.")
    folder = Path(given)
    if (excuse := folder / "no-model.txt").exists():
        pytest.skip(excuse.read_text())
    server, route = request.param.split("-")
    if not (folder / f"{server}.port").exists():
        if server == "llama.cpp":
            pytest.fail(f"Nothing runs in {folder}. Run: .ci/servers start {folder}")
        pytest.skip(f"{server} was not started: see docs/hosts.md")
    for mark in request.node.iter_markers("skips_on"):
        if request.param.startswith(mark.args):
            pytest.skip(f"{request.param}: {mark.kwargs['reason']}")
    return Host(folder, server, route, tmp_path / "logs")
