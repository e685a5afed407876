"""Real processes that are killed, interrupted, starved of disk or raced against each other."""

import runpy
import signal
import subprocess
import sys
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

from support.trials import Trial, log_of, two_steps
from turnfold import current_call, tool
from turnfold.engine.inspection.verification import verify
from turnfold.testing import Result, SimulatedProvider, Stall

SOAK = Path(__file__).parents[3] / "benchmarks" / "soak.py"


def hear(process, word):
    """Read up to the line that starts with `word`, and return its words."""
    for line in process.stdout:
        if line.startswith(word):
            return line.split()
    raise AssertionError(f"the host ended without {word!r}: {process.stderr.read()}")


def take_over(provider, store, *, idempotent=False):
    """Finish the turn in this process. Returns each run's key by step, and the model's results."""
    runs = {}

    async def step(n: int) -> str:
        assert n not in runs
        runs[n] = current_call().key
        return f"did {n}"

    async def resume():
        tools = [tool(step, idempotent=idempotent)]
        async with Trial(provider).open(store=store, tools=tools) as session:
            assert (await session.resume()).text == "All done."

    anyio.run(resume)
    assert not provider.rejections
    assert provider.requests[-1].user_texts == ["Go"]
    assert verify(log_of(store)) is None
    return runs, [result.output for result in provider.requests[-1].results]


@pytest.mark.parametrize(("runtime", "idempotent"), [("trio", False), ("asyncio", True)])
def test_kill_inside_a_tool(runtime, idempotent, store, start_host):
    with SimulatedProvider(two_steps) as provider:
        host = start_host(runtime, provider.url, store, "hang")
        *_, key = hear(host, "step 1")
        host.kill()
        host.wait()
        runs, results = take_over(provider, store, idempotent=idempotent)
    if idempotent:
        assert (runs[1], results) == (key, ["did 1", "did 2"])
    else:
        assert list(runs) == [2]
        assert "unknown" in results[0]


def test_kill_mid_stream(store, start_host):
    with SimulatedProvider(two_steps, faults=[None, Stall("after_call")]) as provider:
        host = start_host("asyncio", provider.url, store)
        hear(host, "step 1")
        hear(host, "text")
        host.kill()
        host.wait()
        runs, results = take_over(provider, store)
    assert (list(runs), results) == ([2], ["did 1", "did 2"])
    assert str(provider.requests[-1].history).count("Starting step 2") == 1


@pytest.mark.parametrize(
    ("runtime", "moment", "mode"),
    [
        *product(["trio", "asyncio", "blocking"], ["step", "text"], ["hang"]),
        ("trio", "step", "busy"),  # trio raises KeyboardInterrupt in whichever task is running
    ],
)
def test_ctrl_c(runtime, moment, mode, tmp_path, start_host):
    in_tool = moment == "step"
    with SimulatedProvider(two_steps, faults=[None if in_tool else Stall("call")]) as provider:
        host = start_host(runtime, provider.url, tmp_path, mode)
        hear(host, moment)
        host.send_signal(signal.SIGINT)
        hear(host, "KeyboardInterrupt")
        assert (host.wait(), host.stderr.read()) == (0, "")
        runs, results = take_over(provider, tmp_path)
    assert list(runs) == ([2] if in_tool else [1, 2])
    assert ("unknown" if in_tool else "did 1") in results[0]


@pytest.mark.parametrize("store", ["jsonl", "sqlite"], indirect=True)
def test_full_disk(store, start_host):
    with SimulatedProvider(two_steps) as provider:
        output, _ = start_host("trio", provider.url, store, "fill").communicate()
        assert output.splitlines()[-1].startswith("StoreError")
        assert (output.count("step "), len(provider.requests)) == (1, 1)
        runs, results = take_over(provider, store)
    assert list(runs) == [2]
    assert "unknown" in results[0]


def test_race_has_one_owner(store, start_host):
    with SimulatedProvider(two_steps) as provider:
        hosts = [start_host(name, provider.url, store, "race") for name in ("trio", "asyncio")]
        for host in hosts:
            hear(host, "ready")
        for host in hosts:
            print(file=host.stdin, flush=True)
        lines = {host.stdout.readline(): host for host in hosts}
        owner = lines.pop("owner\n")
        [refusal] = lines
        assert refusal.startswith("SessionBusy") and "'trial'" in refusal
        assert owner.communicate("\n")[0].endswith("finished\n")
    assert len(provider.requests) == 3
    assert verify(log_of(store)) is None


def test_short_soak():
    done = subprocess.run([sys.executable, SOAK, "--kills", "3"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| JSONL | 3 |" in done.stdout and "| SQLite | 3 |" in done.stdout


@pytest.mark.parametrize(
    ("entry", "finding"),
    [
        (("input", "never sent", ""), "lost"),
        (("result", "charged b", ""), "lost"),
        (("reply", "Finished.", ""), "lost"),
        (("charged", "a", "k2"), "repeated"),
        (("looked up", "c", "another key"), "invalid"),
    ],
)
def test_the_soak_can_fail(entry, finding):
    audit = runpy.run_path(str(SOAK))["audit"]
    ledger = [("input", "Go", ""), ("charged", "a", "k1"), ("looked up", "c", "k3")]
    last = SimpleNamespace(user_texts=["Go"], results=[Result("id", "charged a")], history=[])
    assert (audit(ledger, last)[finding], audit([*ledger, entry], last)[finding]) == (0, 1)
