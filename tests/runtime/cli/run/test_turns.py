"""`turnfold run` on a terminal."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from turnfold.testing import Call, Drop, Say, SimulatedProvider, Stall

TOOLS = """
import threading
from turnfold import external_tool, tool

@tool(needs_approval=True)
def remove(name: str) -> str:
    return f"removed {name}"

def hang() -> None:
    print("hanging", flush=True)
    threading.Event().wait()

ask = external_tool("ask")
"""


class Terminal:
    def __init__(self, process, fd):
        self.process, self._fd, self._unread = process, fd, b""

    def expect(self, text):
        while text.encode() not in self._unread:
            assert select.select([self._fd], [], [], 30)[0], f"no {text!r} in {self._unread!r}"
            self._unread += os.read(self._fd, 4096)
        self._unread = self._unread.partition(text.encode())[2]

    def answer(self, question, keys):
        self.expect(question)
        os.write(self._fd, keys.encode())

    def interrupt_at(self, text):
        self.expect(text)
        self.process.send_signal(signal.SIGINT)


@pytest.fixture
def run(tmp_path):
    (tmp_path / "tools.py").write_text(TOOLS)

    @contextmanager
    def run(provider, *arguments):
        ours, theirs = pty.openpty()
        command = [sys.executable, "-m", "turnfold", "run", "-m", "m", "--url", provider.url]
        command += ["--store", "sessions", "-s", "s", "-t", "tools.py", *arguments]
        with subprocess.Popen(
            command,
            cwd=tmp_path,
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            # A test run in the background ignores SIGINT, and so would its children.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process:
            try:
                yield Terminal(process, ours)
            finally:
                process.kill()
                os.close(ours)
                os.close(theirs)

    return run


def test_a_conversation_with_approvals_a_drop_and_ctrl_c(run):
    script = [Call("remove", {"name": "a"}), Call("remove", {"name": "b"}), Call("ask")]
    script += [Drop("text"), Say("First answer."), Stall("text"), Say("Second answer.", deltas=2)]
    with SimulatedProvider(script) as provider, run(provider) as terminal:
        terminal.answer("> ", "one\n")
        terminal.expect('remove {"name":"a"}')
        terminal.answer("[y/N] ", "y\n")
        terminal.answer("[y/N] ", "\n")
        terminal.answer("Result of ask: ", "blue\n")
        terminal.expect("is discarded")
        terminal.expect("First answer.")
        terminal.answer("> ", "two\n")
        terminal.interrupt_at("Second")
        terminal.expect("[interrupted]")
        terminal.answer("> ", "\n")
        terminal.expect("Second answer.")
        terminal.answer("> ", "\x04")
        terminal.expect("To continue")
        assert terminal.process.wait(30) == 0
    approved, denied, supplied = (result.output for result in provider.requests[-1].results)
    assert (approved, supplied) == ("removed a", "blue")
    assert "denied" in denied
    assert provider.requests[-1].user_texts == ["one", "two"]


def test_ctrl_c_during_a_blocking_tool_leaves_a_session_that_continues(run):
    with SimulatedProvider([Call("hang"), Say("Carried on.")]) as provider:
        with run(provider, "Go") as terminal:
            terminal.interrupt_at("hanging")
            terminal.expect("To continue")
            terminal.interrupt_at("Ctrl-C again abandons it")
            assert terminal.process.wait(15) == 130
        with run(provider) as terminal:
            terminal.expect("Carried on.")
    assert "unknown" in provider.requests[-1].results[0].output
    assert not provider.rejections


def test_control_characters_are_spelled_out_on_a_terminal(run):
    with (
        SimulatedProvider([Say("\x1b]0;x\x07\u202e")]) as provider,
        run(provider, "Go") as terminal,
    ):
        terminal.expect("\\x1b]0;x\\x07\\u202e")
