import json
import os
import pty
import signal
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from attrs import evolve

from support.scenes import DIALECTS, LOOP, SCENES, changed, converse, dropped, record, save, then
from turnfold import Discard, TextDelta, UsageError, replay
from turnfold.cli import demo
from turnfold.engine import events, fold
from turnfold.engine.log.codec import encode
from turnfold.stores import MemoryStore, open_store
from turnfold.testing import Drop, Say, SimulatedProvider

COMMAND = [sys.executable, "-m", "turnfold"]
READERS = ("show", "replay", "verify", "export")


def edit(path, old, new):
    path = Path(path)
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize("dialect", ["responses", "chat"])
@pytest.mark.parametrize("scene", SCENES)
def test_a_listing_agrees_with_the_fold_at_every_event(scene, dialect):
    log = record(**SCENES[scene], dialect=dialect)
    for end in range(2, len(log) + 1):
        for sequel in ([], [events.Resumed(1)], [events.Forked("u", "s")]):
            state = fold(part := then(log[:end], *sequel))
            [row] = replay.list_sessions(save(part, MemoryStore()))
            assert row == replay.Overview("s", state.turn.status, "m", state.seq, state.at)


def test_ls_shows_the_others_beside_a_damaged_session(turnfold):
    for session in ("a", "b", "c\x1b[2J"):
        save(record()[:8] if session == "a" else record(), "store", session)
    edit("store/b.jsonl", "did 1", "did 2")
    result = turnfold("ls", "store")
    assert [line.split()[:3] for line in result.stdout.splitlines()] == [
        ["SESSION", "STATUS", "EVENTS"],
        ["a", "running", "8"],
        ["b", "unreadable"],
        ["c\\x1b[2J", "idle", "17"],
    ]
    assert "record 10 of session 'b' is damaged" in result.stderr
    rows = [json.loads(line) for line in turnfold("ls", "store", "--json").stdout.splitlines()]
    assert [(row["status"], bool(row["error"])) for row in rows] == [
        ("running", False),
        (None, True),
        ("idle", False),
    ]


def test_a_listing_notices_a_lost_record():
    log = record()
    [row] = replay.list_sessions(save(log[:6] + log[7:], MemoryStore()))
    assert row.error.startswith("record 7 of session 's' is damaged: it holds event 8")


@pytest.mark.parametrize("store", ["store", "store.db"])
@pytest.mark.parametrize("command", READERS)
def test_a_missing_store_or_session_is_exit_2(turnfold, command, store):
    assert "There is no store" in turnfold(command, store, "s", status=2).stderr
    assert not list(Path().iterdir())
    save(record(), store)
    assert "There is no session 'x'" in turnfold(command, store, "x", status=2).stderr


def test_show_prints_the_timeline(turnfold):
    save(log := dropped(), "store")
    lines = turnfold("show", "store", "s").stdout.splitlines()
    lost = lines.index("   14    1.00s connection  #1 lost")
    assert lines[lost + 1 : lost + 3] == [
        "   15    1.00s discard     partial answer dropped - it never finished",
        "                           | All ",
    ]
    rows = turnfold("show", "store", "s", "--json").stdout.splitlines()
    assert [replay.Entry(**json.loads(row)) for row in rows] == list(replay.timeline(log))


def test_long_texts_are_shortened_unless_asked(turnfold):
    save(record([Say("x" * 1000)]), "store")
    assert "x... [400 more characters; see --full]" in turnfold("show", "store", "s").stdout
    assert "x" * 1000 in turnfold("show", "store", "s", "--full").stdout


@pytest.mark.parametrize("command", [["show"], ["replay", "--speed=inf"], ["export"]])
def test_control_characters_do_not_reach_the_terminal(turnfold, command):
    text = "a\x1b]0;title\x07\x9b\r\u202e\udce9"
    save(record([Say(text)], act=lambda session: session.send(text), model=text), "store")
    output = turnfold(*command, "store", "s").stdout_bytes.decode()
    assert "title" in output
    assert output.replace("\n", "").isprintable()


def test_a_resaved_log_reads_the_same(turnfold):
    save(dropped(), "store")
    clean = turnfold("show", "store", "s").stdout
    path = Path("store/s.jsonl")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip())
    assert turnfold("show", "store", "s").stdout == clean
    turnfold("verify", "store", "s")


@pytest.mark.parametrize("name", ["store", "store.db"])
def test_follow_tails_a_live_writer(tmp_path, name):
    records = list(map(encode, record()))
    with closing(open_store(tmp_path / name)) as store, closing(store.open("s")) as writer:
        writer.append(1, records[:3], sync=False)
        command = [*COMMAND, "show", tmp_path / name, "s", "--follow", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as tail:
            try:
                seqs = (json.loads(line)["seq"] for line in tail.stdout)
                assert 3 in seqs
                writer.append(4, records[3:], sync=False)
                assert len(records) in seqs
                tail.send_signal(signal.SIGINT)
                assert (tail.wait(), tail.stderr.read()) == (0, b"")
            finally:
                tail.kill()


@pytest.mark.parametrize("command", ["show", "export"])
def test_a_closed_pipe_is_no_traceback(tmp_path, command):
    save(record(), tmp_path)
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, command, tmp_path, "s"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert done.stderr == b""


def test_progress_shows_on_a_terminal(tmp_path):
    save(record(), tmp_path)
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = [*COMMAND, "verify", tmp_path, "s"]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=environment)
    *shown, last, _ = os.read(screen, 1 << 16).split(b"\r")
    assert b"verifying events: 14" in map(bytes.strip, shown)
    assert last.isspace()
    assert done.stdout == b"s: verified, with no divergence\n"
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("scene", ["faults", "warmed", "reasoning dropped"])
def test_each_request_is_rebuilt_exactly(scene, dialect):
    options = dict(SCENES[scene])
    provider = SimulatedProvider(options.pop("script", LOOP), faults=options.pop("faults", ()))
    _, log = converse(provider.transport(dialect), **options)
    sent = [replay.request_at(log, e.seq) for e in log if isinstance(e, events.RequestSent)]
    assert list(map(json.loads, sent)) == [request.body for request in provider.requests]


def test_a_steer_is_rebuilt_too():
    log = record(**SCENES["steered"])
    assert json.loads(replay.request_at(log))["input"] == [{"role": "user", "content": "Also this"}]


def test_replay_prints_a_state_or_a_request(turnfold):
    save(log := dropped(), "store")
    state = json.loads(turnfold("replay", "store", "s", "--at", 15).stdout)
    assert (state["seq"], state["connection"]["status"]) == (15, "reconnecting")
    assert replay.state_at(log, 15) == fold(log[:15])
    assert json.loads(turnfold("replay", "store", "s", "--state").stdout)["seq"] == len(log)
    request = turnfold("replay", "store", "s", "--request", "--at", 9).stdout
    assert request == replay.request_at(log, 6) + "\n"


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        (["replay", "--at", 99], "there is no event 99: session 's' ends at event 17"),
        (["replay", "--at", 10**30], "ends at event 17"),
        (["replay", "--at", 3, "--request"], "no request had been sent"),
        (["replay", "--speed", 0], "speed must be above 0"),
        (["replay", "--speed", "nan"], "speed must be above 0"),
        (["replay", "--state", "--request"], "not both"),
        (["verify", "--delays", "soon"], "such as 1,2,4"),
        (["verify", "--max-retries", -1], "max_retries must be 0 or more"),
        (["show", "--html", "--follow"], "cannot be combined"),
        (["show", "--html", "-o", "store/s.jsonl"], "File exists"),
        (["export", "-o", "nowhere/out.json"], "cannot write"),
    ],
)
def test_bad_arguments_are_explained(turnfold, arguments, error):
    save(record(), "store")
    assert error in turnfold(*arguments, "store", "s", status=2).stderr


def test_an_event_that_the_log_lacks_is_refused():
    with pytest.raises(UsageError, match="no event 99"):
        replay.state_at(record(), 99)


def test_a_request_that_cannot_be_rebuilt_is_not_made_up(turnfold):
    save(changed(record(), events.RequestSent, digest="0"), "store")
    result = turnfold("replay", "store", "s", "--request", "--at", 6, status=2)
    assert "the request of event 6 cannot be rebuilt" in result.stderr


@pytest.mark.parametrize(("speed", "waits"), [(1, [1, 1]), (4, [0.25] * 2), (float("inf"), [])])
def test_the_stream_plays_at_any_speed(monkeypatch, speed, waits):
    class Clock:
        slept = []  # noqa: RUF012
        sleep = slept.append
        monotonic = staticmethod(lambda: sum(Clock.slept))

    log = dropped()
    log.append(events.Resumed(1, seq=len(log) + 1, at=1e6))
    monkeypatch.setattr(replay.reading, "time", Clock)
    said = [u for u in replay.play(log, speed=speed) if isinstance(u, (TextDelta, Discard))]
    assert said[:2] == [TextDelta("All "), Discard("All ")]
    assert "".join(update.text for update in said[2:]) == "All is done."
    assert Clock.slept == waits


def test_replay_prints_the_stream(turnfold):
    save(record([Say("Hi there.", reasoning="Hm.")], [Drop("text")]), "store")
    lines = turnfold("replay", "store", "s", "--speed=inf").stdout.splitlines()
    assert lines[3] == "[discard: partial answer dropped]"
    assert lines[-3:] == ["Hm.", "Hi there.", "[turn: turn 1 completed]"]
    last = turnfold("replay", "store", "s", "--speed=inf", "--json").stdout.splitlines()[-2]
    assert json.loads(last)["outcome"]["text"] == "Hi there."


def test_verify_finds_tampering_by_the_checksum(turnfold):
    save(record(), "store")
    assert turnfold("verify", "store", "s").stdout == "s: verified, with no divergence\n"
    edit("store/s.jsonl", "did 1", "did 2")
    for policy in ([], ["--jitter=0"]):
        found = json.loads(turnfold("verify", "store", "s", "--json", *policy, status=1).stdout)
        assert found["divergence"]["seq"] == 10
        assert "checksum does not match" in found["divergence"]["message"]


def test_verify_finds_tampering_under_a_fresh_checksum(turnfold):
    log = record()
    save(changed(log, events.ToolFinished, result=evolve(log[9].result, text="did 2")), "store")
    output = turnfold("verify", "store", "s", status=1).stdout
    assert output.startswith("s: event 11: the log has ResultsAdded(")


def test_verify_changes_only_what_is_given_of_the_recorded_policy(turnfold):
    save(dropped(), "store")
    turnfold("verify", "store", "s", "--max-retries=1")
    output = turnfold("verify", "store", "s", "--delays=5,9", status=1).stdout
    assert output.endswith("retry after 1.000 s, and this one would retry after 5.000 s\n")


def test_the_demo_leaves_nothing_behind(turnfold):
    output = turnfold("demo").stdout
    assert "partial answer dropped" in output
    assert "gives the same state" in output
    assert (output.count("\nok "), list(Path().iterdir())) == (3, [])


def test_the_demo_can_keep_its_log_twice(turnfold):
    turnfold("demo", "--store", "kept.db")
    for hint in turnfold("demo", "--store", "kept.db").stdout.splitlines()[-4:]:
        assert " kept.db demo-2" in hint
        turnfold(*hint.split()[1:])


def test_the_demo_really_compares(turnfold, monkeypatch):
    monkeypatch.setattr(demo, "state_at", lambda log: fold(log[:-1]))
    assert "FAILED folding" in turnfold("demo", status=1).stdout
