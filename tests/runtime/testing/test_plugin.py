import os
import subprocess
import sys

import pytest

from turnfold import testing

AGENT = """
import os, pytest, trio
from turnfold.testing import Call, Drop, Say
from turnfold import RetryPolicy

def add(a: int, b: int) -> int:
    return a + b + int(os.environ.get("ERROR", 0))

def test_agent(recorded_session, simulated_provider):
    url = "ws://127.0.0.1:1/v1/responses"
    if recorded_session.recording:
        script = [Call("add", {"a": 2, "b": 3}), Drop("text"), Say("It is 5."), Say("Bye.")]
        url = simulated_provider(script).url_for("anthropic")

    async def say(text):
        options = {"model": "m", "tools": [add], "url": url, "retry": RetryPolicy(delays=[0])}
        async with recorded_session(**options) as session:
            return (await session.send(text)).text

    assert trio.run(say, "2 + 3?") == os.environ.get("EXPECT", "It is 5.")
    if "LAZY" not in os.environ:
        assert trio.run(say, "Thanks") == "Bye."
"""


def run_pytest(folder, *arguments, **variables):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "turnfold.testing.plugin", *arguments]
    environment = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | variables
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)


def test_record_then_replay(tmp_path):
    (tmp_path / "test_agent.py").write_text(AGENT)
    log = tmp_path / "recordings/test_agent/test_agent/session.jsonl"
    assert "run pytest with --turnfold-record=missing" in run_pytest(tmp_path).stdout
    assert run_pytest(tmp_path, "--turnfold-record=missing").returncode == 0
    recorded = log.read_text()

    assert run_pytest(tmp_path, "--turnfold-record=missing").returncode == 0
    assert "was never made" in run_pytest(tmp_path, LAZY="1").stdout
    changed = run_pytest(tmp_path, ERROR="1").stdout
    assert '"content": "6"' in changed
    assert "1 failed in" in changed
    assert run_pytest(tmp_path, "--turnfold-record=all", EXPECT="no").returncode == 1
    assert log.read_text() == recorded

    assert run_pytest(tmp_path, "--turnfold-record=all", ERROR="1").returncode == 0
    assert '"text":"6"' in log.read_text()


def test_an_unused_plugin_loads_nothing_else(tmp_path):
    (tmp_path / "test_other.py").write_text(
        "import sys\n"
        "def test_modules():\n"
        "    ours = {name for name in sys.modules if name.startswith(('turnfold', 'trio'))}\n"
        "    assert ours == {'turnfold', 'turnfold.testing', 'turnfold.testing.plugin'}\n"
    )
    done = run_pytest(tmp_path)
    assert done.returncode == 0, done.stdout


def test_every_lazy_name_loads():
    assert testing.Result.__module__ == "turnfold.testing.request"
    assert all(getattr(testing, name) for name in dir(testing))
    with pytest.raises(AttributeError, match="Nothing"):
        _ = testing.Nothing
