"""The `recorded_run` fixture, in a project of its own."""

import subprocess
import sys

from support.embedding import charging
from turnfold.testing import SimulatedProvider

TEST = """
import json
from pathlib import Path

from turnfold import embed

@embed.once
def charge(cents):
    with open("charges", "a") as file:
        return file.write("once")

def test_order(recorded_run):
    said = [{{"role": "user", "content": {prompt!r}}}]
    with recorded_run(), embed.Client() as client:
        answer = client.post({url!r}, json={{"model": "m", "messages": said}}).json()
        [call] = answer["choices"][0]["message"]["tool_calls"]
        assert charge(**json.loads(call["function"]["arguments"])) == 4
"""


def test_a_run_is_recorded_once_and_replayed_with_no_effect(tmp_path):
    def pytest(*options, prompt="Go"):
        (tmp_path / "test_shop.py").write_text(TEST.format(url=url, prompt=prompt))
        plugin = ["--disable-plugin-autoload", "-p", "turnfold.testing.plugin"]
        command = [sys.executable, "-B", "-m", "pytest", *plugin, *options]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    with SimulatedProvider(charging(1)) as provider:
        url = provider.url_for("chat")
        assert "--turnfold-record=missing" in pytest()
        assert "1 passed" in pytest("--turnfold-record=missing")
        assert "1 passed" in pytest()
        assert "ReplayMismatch" in pytest(prompt="Stop")
    assert ((tmp_path / "charges").read_text(), len(provider.requests)) == ("once", 1)
