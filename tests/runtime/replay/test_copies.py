"""Forks, imports and exports."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from support.postgres import fresh_schema
from support.recordings import recordings
from support.scenes import DIALECTS, GATED, SCENES, converse, first, record, save, upto
from turnfold import check, load_transcript, replay
from turnfold.engine import events, fold
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.stores import MemoryStore, open_store
from turnfold.testing import Say, SimulatedProvider


def continued(store, dialect, act):
    """Go on with session "s", in memory. Gives the request that the provider accepted."""
    provider = SimulatedProvider([Say("Welcome back.")])
    copy = save(list(replay.read_log(store, "s")), MemoryStore())
    reply, _ = converse(provider.transport(dialect), act, store=copy)
    assert (reply.text, provider.rejections) == ("Welcome back.", [])
    return provider.requests[0]


@pytest.mark.parametrize("store", ["store", "store.db"])
@pytest.mark.parametrize("name", ["copy", "Long/" * 60])
def test_a_fork_copies_records_and_leaves_the_original(turnfold, store, name):
    save(log := record(), store)
    assert (
        turnfold("fork", store, "s", name, "--at", 9).stdout == f"forked s at event 9 as {name}\n"
    )
    *copied, forked = replay.read_log(store, name)
    assert (copied, type(forked), forked.source) == (log[:9], events.Forked, "s")
    assert list(replay.read_log(store, "s")) == log
    assert {row.session for row in replay.list_sessions(store)} == {"s", name}
    turnfold("verify", store, name)


@pytest.mark.parametrize("target", ["other", "other.db"])
def test_a_fork_does_not_run_the_originals_open_calls(turnfold, target):
    save(log := record(), "store")
    turnfold(
        "fork", "store", "s", "s", "--at", first(log, events.ResponseAccepted).seq, "--into", target
    )
    request = continued(target, "responses", lambda session: session.resume())
    assert request.results == [("c1", UNKNOWN_OUTCOME)]


@pytest.mark.parametrize("store", ["store", "store.db"])
def test_a_fork_never_overwrites(turnfold, store):
    save(record(), store)
    save(other := record([Say("Other.")]), store, "t")
    for name in ("s", "t"):
        assert "already exists" in turnfold("fork", store, "s", name, status=2).stderr
    assert list(replay.read_log(store, "t")) == other
    with closing(open_store(store)) as place, closing(place.open("busy")):
        assert "already has a writer" in turnfold("fork", store, "s", "busy", status=2).stderr


def test_forks_go_to_and_within_postgres(turnfold):
    save(log := record(), "store")
    with fresh_schema() as url:
        turnfold("fork", "store", "s", "s", "--into", url)
        turnfold("fork", url, "s", "t", "--at", 9)
        assert "already exists" in turnfold("fork", url, "s", "t", status=2).stderr
        turnfold("verify", url, "t")
        rows = [(row.status, row.events) for row in replay.list_sessions(url)]
        assert rows == [("idle", len(log) + 1), ("interrupted", 10)]


def test_a_fork_does_not_disturb_the_originals_writer(turnfold):
    save(log := record(), "store")
    with closing(open_store("store").open("s")):
        assert replay.fork("store", "s", "copy") == len(log)


def test_a_fork_saves_the_sound_start_of_a_damaged_log(turnfold):
    save(record(), "store")
    path = Path("store/s.jsonl")
    path.write_text(damaged := path.read_text().replace("did 1", "did 2"))
    assert "fork the session at event 9" in turnfold("fork", "store", "s", "t", status=2).stderr
    turnfold("fork", "store", "s", "t", "--at", 8)
    turnfold("verify", "store", "t")
    assert path.read_text() == damaged


DIE_BEFORE_THE_LAST_RECORD = """
import os, sys
from turnfold.replay import fork
from turnfold.replay import writing
writing.Forked = lambda *arguments, **keywords: os._exit(9)
fork(sys.argv[1], "s", "copy", at=7)
"""


def test_a_crash_leaves_no_half_fork(tmp_path):
    save(record(), tmp_path)
    done = subprocess.run([sys.executable, "-c", DIE_BEFORE_THE_LAST_RECORD, tmp_path])
    assert done.returncode == 9
    assert [row.session for row in replay.list_sessions(tmp_path)] == ["s"]
    assert replay.fork(tmp_path, "s", "copy", at=7) == 7


@pytest.mark.parametrize("path", recordings("transcripts/*/*.jsonl"))
def test_every_sample_transcript_imports_and_goes_on(turnfold, path):
    transcript = load_transcript(path)
    turnfold("import", path, "store", "s")
    turnfold("verify", "store", "s")
    turnfold("show", "store", "s")
    log = list(replay.read_log("store", "s"))
    assert list(map(type, log)) == [events.Started, events.Configured, events.Imported]
    settings = log[1].settings
    assert (settings.dialect, settings.model) == (transcript.dialect, transcript.model or "")
    assert json.loads(turnfold("export", "store", "s").stdout) == transcript.messages
    request = continued("store", transcript.dialect, lambda session: session.send("Go on"))
    assert request.user_texts[-1].endswith("Go on")


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("form", [[], ["--jsonl"]])
def test_an_export_imports_as_the_same_history(turnfold, dialect, form):
    save(log := record(dialect=dialect), "store")
    turnfold("export", "store", "s", "-o", "out.json", *form)
    turnfold("import", "-", "new.db", "s", "--model=x", input=Path("out.json").read_bytes())
    state = replay.state_at(replay.read_log("new.db", "s"))
    assert (state.history, state.settings.model) == (fold(log).history, "x")
    continued("new.db", dialect, lambda session: session.send("Go on"))


@pytest.mark.parametrize("approve", [True, False])
def test_an_import_that_ends_on_the_answer_to_an_approval_resumes(turnfold, approve):
    request = {"id": "mcpr_1", "server_label": "files", "name": "read", "arguments": "{}"}
    items = [
        {"role": "user", "content": "Read it"},
        {"type": "mcp_approval_request", **request},
        {"type": "mcp_approval_response", "approval_request_id": "mcpr_1", "approve": approve},
    ]
    turnfold("import", "-", "store", "s", "--model=x", input=json.dumps(items))
    assert continued("store", "responses", lambda session: session.resume()).body["input"] == items


def test_an_import_reports_its_repairs_and_never_overwrites(turnfold):
    messages = replay.export(record(dialect="chat"))
    del messages[2]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, messages)))
    result = turnfold("import", "in.jsonl", "store", "s")
    assert result.stderr.startswith("in.jsonl:2: the call has no result; add an error result")
    assert result.stdout == "imported 4 messages in the chat dialect as s\n"
    assert "placeholder tool" in turnfold("show", "store", "s").stdout
    assert "already exists" in turnfold("import", "in.jsonl", "store", "s", status=2).stderr


@pytest.mark.parametrize("content", ["", "[]", "{oops}\n{}\n", "[" * 100_000], ids=len)
def test_a_bad_transcript_makes_no_session(turnfold, content):
    Path("in.json").write_text(content)
    assert "in.json" in turnfold("import", "in.json", "store", "s", status=2).stderr
    assert not Path("store").exists()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_export_keeps_results_that_wait_for_their_block(dialect):
    log = upto(record(**SCENES["parallel"], dialect=dialect), events.ToolFinished)
    messages = replay.export(log)
    assert "did 1" in json.dumps(messages[-1])
    assert check(messages, dialect) == ()


@pytest.mark.parametrize("dialect", DIALECTS)
def test_an_export_translates_and_reports_on_standard_error(turnfold, dialect):
    thought = {"type": "thinking", "thinking": "Hm.", "signature": "sealed"}
    history = [
        {"role": "user", "content": "Hi"},
        {"role": "assistant", "content": [thought, {"type": "text", "text": "Hello"}]},
    ]
    turnfold("import", "-", "store", "s", "--model=x", input=json.dumps(history))
    result = turnfold("export", "store", "s", "--dialect", dialect)
    assert json.loads(result.stdout) == replay.export(
        replay.read_log("store", "s"), dialect=dialect
    )
    if dialect == "anthropic":
        assert (json.loads(result.stdout), result.stderr) == (history, "")
    else:
        assert json.loads(result.stdout) == [history[0], {"role": "assistant", "content": "Hello"}]
        assert (
            result.stderr == "message 1: only its own provider can read this reasoning; remove it\n"
        )


def test_a_stored_session_reads_alike_in_every_dialect():
    def outline(dialect):
        messages = replay.state_at(record(**SCENES["parallel"], dialect=dialect)).messages
        return [
            (m.role, m.text, [(c.name, json.loads(c.arguments), c.result.text) for c in m.calls])
            for m in messages
        ]

    first, *others = map(outline, DIALECTS)
    assert [role for role, *_ in first] == ["user", "assistant", "tool", "assistant"]
    assert others == [first, first]


def test_an_export_keeps_input_that_waits_behind_open_calls():
    async def insist(session):
        await session.send("Go")
        await session.send("Hurry")

    *_, result, hurry = replay.export(record(act=insist, **GATED))
    assert (result["output"], hurry["content"]) == (UNKNOWN_OUTCOME, "Hurry")
