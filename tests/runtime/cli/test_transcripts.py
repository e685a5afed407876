"""`turnfold check` and `turnfold repair`."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from support.messages import asks, assistant, text, thinking, tool, user
from turnfold.cli import main


def lines(*messages):
    return "".join(json.dumps(message) + "\n" for message in messages)


BROKEN = lines(asks("a"), user(), tool("a"))
MENDED = lines(asks("a"), tool("a"), user())
PROBLEM = "misplaced_result: the result does not directly follow its call (a)"
ROLLOUT = lines({"type": "response_item", "payload": user()})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, content in {"broken": BROKEN, "sound": MENDED, "bad": "?", "log": ROLLOUT}.items():
        Path(name).write_text(content)


def run(*arguments, stdin=None):
    result = CliRunner().invoke(main, arguments, input=stdin, catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def test_check_reads_like_a_compiler_and_exits_with_the_worst_outcome():
    sound = "sound: sound (chat)\n"
    faults = f"broken:3: {PROBLEM}; repair would move it there\nbroken: 1 fault (chat)\n"
    error = "turnfold: bad:1: not valid JSON: Expecting value\n"
    assert run("check", "sound") == (0, sound, "")
    assert run("check", "broken", "sound") == (1, faults + sound, "")
    assert run("check", "bad", "broken") == (2, faults, error)


def test_check_reports_to_programs():
    status, out, _ = run("check", "--json", "-", "bad", stdin="\n" + lines(tool("x")))
    report, failure = map(json.loads, out.splitlines())
    finding = {"line": 2, "position": 0, "fault": "orphan_result", "call_id": "x"}
    words = {"problem": "the result answers no call", "remedy": "remove it"}
    assert report == {
        "file": "<stdin>",
        "format": "messages",
        "dialect": "chat",
        "ambiguous": False,
        "findings": [{**finding, **words, "removed": tool("x")}],
    }
    assert (status, failure["file"], "not valid JSON" in failure["error"]) == (2, "bad", True)


def test_findings_on_one_line_name_their_message():
    assert "<stdin>:1: message 1: orphan" in run("check", stdin=json.dumps([user(), tool("x")]))[1]


def test_an_id_cannot_control_the_terminal():
    assert "(\\x1b[2J\\nforged)" in run("check", stdin=lines(tool("\x1b[2J\nforged")))[1]


def test_an_empty_file_is_sound_but_pointed_out():
    assert run("check", stdin="")[::2] == (0, "<stdin>: warning: it holds no messages\n")


def test_an_ambiguous_dialect_is_pointed_out():
    assert "pass --dialect" in run("check", stdin=lines(user("")))[2]
    assert run("check", "--dialect", "anthropic", stdin=lines(user("")))[::2] == (1, "")


def test_check_takes_every_session_of_a_folder_and_repair_takes_one():
    Path("conversations").mkdir()
    Path("conversations/a.jsonl").write_text(BROKEN)
    Path("conversations/b.jsonl").write_text(lines({**user(), "ts": 1}))
    status, out, _ = run("check", ".")
    assert (status, out.count("a.jsonl"), out.count("b.jsonl: sound")) == (1, 2, 1)
    assert run("repair", ".")[0] == 2
    assert run("repair", ".", "--session", "b")[:2] == (0, lines(user()))


def test_repair_writes_to_standard_output_and_reports_beside_it():
    report = f"broken:3: {PROBLEM}; repair: move it there\nbroken: 1 fault repaired (chat)\n"
    assert run("repair", "broken") == (0, MENDED, report)
    assert run("repair", "broken", "-o", "out") == (0, "", report)
    assert (Path("out").read_text(), Path("broken").read_text()) == (MENDED, BROKEN)
    assert len(json.loads(run("repair", "--json", "broken")[2])["findings"]) == 1


def test_repair_works_in_a_real_pipe():
    command = [sys.executable, "-m", "turnfold", "repair"]
    done = subprocess.run(command, input=BROKEN.encode(), capture_output=True, check=True)
    assert done.stdout == MENDED.encode()


def test_in_place_keeps_every_backup_the_mode_and_a_link():
    Path("broken").chmod(0o640)
    Path("link").symlink_to("broken")
    Path("link.bak").write_text("older")
    assert run("repair", "--in-place", "link")[2].endswith("the original is now link.bak2\n")
    assert run("repair", "--in-place", "link") == (0, "", "link: sound (chat)\n")
    names = ["broken", "link.bak", "link.bak2"]
    assert [Path(name).read_text() for name in names] == [MENDED, "older", BROKEN]
    assert [Path(name).stat().st_mode & 0o777 for name in names[::2]] == [0o640, 0o640]
    assert Path("link").is_symlink()
    assert len(list(Path().iterdir())) == 7


def test_a_torn_line_is_a_finding_and_stays_in_the_backup():
    content = lines(asks("a")) + '{"role": "to\n' + lines(tool("a"), user())
    Path("torn").write_text(content)
    status, report, _ = run("check", "torn")
    assert (status, report.startswith("torn:2: torn_line:")) == (1, True)
    assert run("repair", "--in-place", "torn")[0] == 0
    assert (Path("torn").read_text(), Path("torn.bak").read_text()) == (MENDED, content)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ("broken -o ./broken", "is the input; use --in-place"),
        ("broken -o out --in-place", "cannot be combined"),
        ("- --in-place", "needs a FILE"),
        ("log --in-place", "only read; use --output"),
        ("broken -o nowhere/out", "cannot write nowhere/out: No such file"),
        ("bad -o sound", "bad:1: not valid JSON"),
        ("broken --dialect anthropic", "broken:1: this is in the chat dialect"),
    ],
)
def test_a_refused_repair_touches_nothing(arguments, error):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, out, report = run("repair", *arguments.split())
    assert (status, out, error in report) == (2, "", True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_another_products_log_comes_out_as_messages():
    assert run("repair", "log")[:2] == (0, lines(user()))


def test_openworkers_notices_and_private_keys_stay_in_its_file():
    notice, stamped = {"role": "notice"}, {**user(), "ts": 1}
    repaired = run("repair", stdin=lines(asks("a"), notice, stamped, tool("a"), notice))[1]
    assert repaired == lines(asks("a"), tool("a"), notice, stamped, notice)


def test_reasoning_can_be_dropped():
    given = lines(assistant([thinking(), text("x")]))
    assert run("repair", "--drop-reasoning", stdin=given)[1] == lines(assistant([text("x")]))
