"""`turnfold run` in a pipe."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from turnfold.cli import main
from turnfold.testing import Answer, Call, Drop, Error, Incomplete, Say, SimulatedProvider

TOOLS = """
from turnfold import tool

def shout(text: str) -> str:
    print("a tool's own chatter")
    return text.upper()

@tool(needs_approval=True)
def remove() -> None:
    open("removed", "w").close()
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("TURNFOLD_STORE", raising=False)
    Path("tools.py").write_text(TOOLS)


def turnfold(*arguments, **options):
    return CliRunner().invoke(main, arguments, catch_exceptions=False, **options)


def run(provider, *arguments, **options):
    return turnfold("run", "-m", "m", "--url", provider.url, *arguments, **options)


def as_advised(result, *more, **options):
    command = result.stderr.splitlines()[-1].removeprefix("To continue: turnfold ")
    return turnfold(*shlex.split(command), *more, **options)


def test_stdout_holds_only_true_text_and_stderr_the_rest():
    script = [Answer(Say("Wait."), Call("shout", {"text": "hi"})), Drop("text"), Say("It is HI.")]
    with SimulatedProvider(script) as provider:
        result = run(provider, "-t", "tools.py", "Go")
    assert (result.exit_code, result.stdout) == (0, "Wait.\nIt is HI.\n")
    for said in ('-> shout {"text":"hi"}', "<- shout HI", "chatter", "[retry 1: the connection"):
        assert said in result.stderr


def test_a_pipe_gets_the_models_text_exactly_in_any_locale(monkeypatch):
    text = "name,town\r\nDana,\u2067\u05d7\u05d9\u05e4\u05d4\u2069\r\n\x0c\n"
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    with SimulatedProvider([Say(text)]) as provider:
        command = ["turnfold", "run", "-m", "m", "--url", provider.url, "Go"]
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True)
    assert done.stdout == text.encode()


def test_a_tools_subprocess_stays_out_of_a_real_pipe():
    Path("tools.py").write_text("import os\ndef noisy(): os.system('echo noise')")
    with SimulatedProvider([Call("noisy"), Say("Done.")]) as provider:
        command = ["turnfold", "run", "-m", "m", "--url", provider.url, "-t", "tools.py", "Go"]
        done = subprocess.run([sys.executable, "-m", *command], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "Done.\n")
    assert "noise" in done.stderr


def test_control_characters_are_spelled_out_on_stderr():
    nasty = "\x1b]0;x\x07\r\x9b\u202e"
    script = [Call("shout", {"text": nasty}), Say(nasty), Error("no", message=nasty + "\nforged")]
    with SimulatedProvider(script) as provider:
        results = [run(provider, "-t", "tools.py", "Go"), run(provider, "Go")]
    assert results[0].stdout == nasty + "\n"
    assert "\\nforged" in results[1].stderr
    assert all(result.stderr.replace("\n", "").isprintable() for result in results)


@pytest.mark.parametrize("dialect", ["responses", "chat", "anthropic"])
def test_a_prompt_on_stdin_reads_the_same_however_it_was_saved(dialect):
    with SimulatedProvider() as provider:
        url = provider.url_for(dialect)
        result = turnfold("run", "-m", "m", "--url", url, input="\ufeffé\r\nb\r\n\r\n".encode())
    assert result.stdout == "You said: é\nb\n"


def test_the_advised_command_continues_the_session_with_its_tools_and_key(tmp_path):
    env = {"MY_KEY": "sk-very-secret"}
    with SimulatedProvider(api_key="sk-very-secret") as provider:
        options = ["-t", "tools.py", "--api-key-env", "MY_KEY", "-i", "Be brief.", "--field", "n=1"]
        Path("tools.py").write_text("def ping(): return 'pong'")
        first = run(provider, *options, "one", env=env)
        second = as_advised(first, "-m", "other", "two", env=env)
    assert second.stdout == "You said: two\nThe tool returned: pong\n"
    request = provider.requests[-1]
    assert request.user_texts == ["one", "two"]
    assert [request.body[key] for key in ("model", "instructions", "n")] == [
        "other",
        "Be brief.",
        1,
    ]
    (log,) = (tmp_path / "data/turnfold/sessions").glob("*.jsonl")
    assert str(log.parent) in first.stderr
    assert "very-secret" not in first.output + second.output + log.read_text()


def test_a_failed_turn_exits_with_1_and_is_resumed_later():
    with SimulatedProvider([Drop("text"), Say("Whole answer.")]) as provider:
        failed = run(provider, "--store", "my sessions.db", "--max-retries", "0", "Go")
        resumed = as_advised(failed)
        again = as_advised(resumed)
    assert (failed.exit_code, failed.stdout) == (1, "")
    assert (resumed.exit_code, resumed.stdout) == (0, "Whole answer.\n")
    assert (again.exit_code, again.stdout, len(provider.requests)) == (0, "", 2)


def test_with_no_terminal_an_approval_waits():
    with SimulatedProvider([Call("remove")]) as provider:
        result = run(provider, "-t", "tools.py", "Go", input="y\n")
    assert result.exit_code == 3
    assert "waits for its approval" in result.stderr
    assert not Path("removed").exists()


def test_an_answer_that_stops_early_exits_with_4_and_no_store_keeps_nothing():
    with SimulatedProvider([Incomplete(Say("Half"))]) as provider:
        result = run(provider, "--no-store", "Go")
    assert (result.exit_code, result.stdout) == (4, "Half\n")
    assert "max_output_tokens" in result.stderr
    assert not Path("data").exists()


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [
        (["Go"], b"", "--model"),
        (["-m", "m"], b" \n", "prompt is empty"),
        (["-m", "m"], b"\xff", "not UTF-8"),
        (["-s", "typo", "--store", "."], b"", "typo"),
        (["-m", "m", "--api-key-env", "sk-secret", "Go"], b"", "name of a variable"),
        (["-m", "m", "--field", "a=b", "Go"], b"", "JSON value"),
        (["-m", "m", "--no-store", "--store", "x", "Go"], b"", "cannot be combined"),
    ],
)
def test_a_run_that_cannot_start_exits_with_2_and_leaves_nothing(arguments, stdin, message):
    with SimulatedProvider() as provider:
        result = turnfold("run", "--url", provider.url, *arguments, input=stdin)
    assert (result.exit_code, result.stdout, provider.requests) == (2, "", [])
    assert message in result.stderr
    assert "sk-secret" not in result.stderr
    assert [path.name for path in Path().iterdir()] == ["tools.py"]
