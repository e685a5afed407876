"""Real signals to a process whose plain tool is at work."""

import signal

import pytest

from support.trials import log_of, two_steps
from turnfold import SessionBusy
from turnfold.engine.events import ToolFinished
from turnfold.engine.inspection.verification import verify
from turnfold.stores import open_store
from turnfold.testing import SimulatedProvider

RUNTIMES = ["trio", "trio task", "asyncio", "asyncio task", "blocking"]
CASES = [(runtime, mode) for runtime in RUNTIMES for mode in ("stay", "leave")] + [("cli", "stay")]


@pytest.fixture(params=CASES, ids=" ".join)
def interrupted(request, start_host, tmp_path):
    """A host that has had one Ctrl-C: in its turn, or while it was closing already."""
    runtime, mode = request.param
    with SimulatedProvider(two_steps) as provider:
        host = start_host(runtime, provider.url, tmp_path, mode, program="plain_host.py")
        assert any(("closing" if mode == "leave" else "began") in line for line in host.stderr)
        host.send_signal(signal.SIGINT)
        assert any("waiting for tool 'step'" in line for line in host.stderr)
        yield host


def results(store):
    log = log_of(store)
    assert verify(log) is None
    return [event.result.text for event in log if isinstance(event, ToolFinished)]


def test_the_first_waits_for_the_tool_and_logs_its_result(interrupted, tmp_path):
    with pytest.raises(SessionBusy):
        open_store(tmp_path).open("trial")
    print(file=interrupted.stdin, flush=True)
    assert interrupted.wait(30) == 130
    assert results(tmp_path) == ["did 1"]
    assert "Traceback" not in interrupted.stderr.read()


def test_the_second_abandons_it(interrupted, tmp_path):
    interrupted.send_signal(signal.SIGINT)
    assert interrupted.wait(30) == 130
    assert results(tmp_path) == []
    assert "Traceback" not in interrupted.stderr.read()


def test_one_that_does_not_wake_the_main_thread_is_not_lost(interrupted, tmp_path):
    """So it is with a signal that comes just before that thread goes to sleep."""
    print("!", end="", file=interrupted.stdin, flush=True)
    assert interrupted.wait(10) == 130
    assert results(tmp_path) == []
