import os
import subprocess
import sys
import time
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest
from attrs import evolve

from support.postgres import fresh_schema
from support.scenes import DIALECTS, SCENES, dropped, first, record, save
from turnfold import SessionBusy, SessionNotFound, UsageError, replay
from turnfold.engine import events, fold
from turnfold.engine.inspection.moments import moments
from turnfold.stores import JsonlStore, MemoryStore, open_store
from turnfold.testing import Say


def log_in(store, session="s"):
    return list(replay.read_log(store, session))


def frames_in(log):
    return [event for event in log if isinstance(event, events.Received)]


def requests_in(log):
    sendings = (events.RequestSent, events.SteerSent)
    return [moment.sent() for moment in moments(log) if isinstance(moment.event, sendings)]


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("scene", SCENES)
def test_the_state_the_timeline_and_the_requests_stay(scene, dialect):
    store = save(log := record(**SCENES[scene], dialect=dialect), MemoryStore())
    [result] = replay.prune(store)
    short = log_in(store)
    assert fold(short) == fold(log)
    assert list(replay.timeline(short)) == list(replay.timeline(log))
    assert requests_in(short) == requests_in(log)
    assert replay.verify(short) is None
    assert result.size_after == sum(map(len, store.read("s")))


@pytest.fixture(params=["jsonl", "sqlite", "postgres"])
def place(request, tmp_path):
    if request.param == "postgres":
        with fresh_schema() as url:
            yield url
    else:
        yield tmp_path / {"jsonl": "store", "sqlite": "store.db"}[request.param]


def test_a_pruned_session_goes_on_and_is_pruned_again(place):
    long = [Say("word " * 9000, deltas=9000)]  # enough log for a snapshot
    with closing(open_store(place)) as store:
        for turns in (1, 2, 3):
            record(long, store=store)
            [result] = replay.prune(store, "s")
            assert result.size_after < result.size_before / 5
            assert len(fold(log_in(store)).history) == 2 * turns
            assert not frames_in(log_in(store))
        assert replay.prune(store) == [replay.Pruning("s", result.size_after, result.size_after)]
        assert replay.verify(log_in(store)) is None


def test_the_frames_of_a_lost_response_stay():
    replay.prune(store := save(dropped(), MemoryStore()))
    assert "All" in str(frames_in(log_in(store)))


def paced_log():
    """Returns a log whose first response has each frame in an event of its own."""
    log = record([Say("One two three.")])
    whole = first(log, events.Received)
    parts = [evolve(whole, frames=(frame,)) for frame in whole.frames]
    events_ = [*log[: whole.seq - 1], *parts, *log[whole.seq :]]
    return [evolve(event, seq=seq) for seq, event in enumerate(events_, 1)]


def test_a_number_inside_a_pruned_run_stands_for_the_event_before_it():
    replay.prune(store := save(log := paced_log(), MemoryStore()))
    assert replay.state_at(log_in(store), 9) == fold(log[:6])
    assert replay.fork(store, "s", "early", at=9) == 6
    assert replay.fork(store, "s", "whole") == len(log)
    assert replay.verify(log_in(store, "whole")) is None


@pytest.mark.parametrize("seen", [9, None])
def test_a_follower_reads_on_across_a_pruning(seen, monkeypatch):
    log, store = paced_log(), MemoryStore()
    save(log[:seen], store)

    def meanwhile(_):
        store.delete("s")
        replay.prune(save(log, store))
        record([Say("Again.")], store=store)

    monkeypatch.setattr(time, "sleep", meanwhile)
    followed = list(replay.read_log(store, "s", follow=True, until=len(log) + 8))
    assert fold(followed) == replay.state_at(log_in(store), len(log) + 8)


def test_it_passes_over_sessions_that_are_owned_young_or_damaged(turnfold):
    log = record()
    for session in ("damaged", "old", "owned"):
        save(log, "store", session)
    save([evolve(event, at=time.time()) for event in log], "store", "young")
    damaged = Path("store/damaged.jsonl")
    damaged.write_text(text := damaged.read_text().replace("did 1", "did 2"))
    with closing(JsonlStore("store").open("owned")):
        lines = turnfold("prune", "store", "--older-than", "2d", status=1).stdout.splitlines()
        with pytest.raises(SessionBusy):
            replay.prune("store", "owned")
    assert [line.partition(":")[0] for line in lines] == ["damaged", "old", "owned"]
    assert "checksum does not match" in lines[0] and "because it is open" in lines[2]
    assert [bool(frames_in(log_in("store", s))) for s in ("old", "owned", "young")] == [0, 1, 1]
    assert damaged.read_text() == text


def test_bad_arguments_are_explained(turnfold):
    save(record(), "store")
    assert "such as 30d" in turnfold("prune", "store", "--older-than", "30", status=2).stderr
    for age in (30, timedelta(-1)):
        with pytest.raises(UsageError, match="timedelta"):
            replay.prune("store", older_than=age)
    with pytest.raises(SessionNotFound):
        replay.prune("store", "other")
    assert JsonlStore("store").sessions() == ["s"]


def test_a_pruned_session_cannot_stand_in_for_its_provider():
    replay.prune(store := save(record(), MemoryStore()))
    with pytest.raises(UsageError, match="was pruned"):
        replay.replay_transport(log_in(store))


DIE_AT_THE_LAST_RECORD = """
import os, sys
from turnfold.replay import pruning
encode = pruning.encode
pruning.encode = lambda e, known: os._exit(9) if "Stopped" in repr(e) else encode(e, known)
pruning.prune(sys.argv[1])
"""


def test_a_crash_leaves_the_whole_log(place):
    save(log := record(), place)
    assert (
        subprocess.run([sys.executable, "-c", DIE_AT_THE_LAST_RECORD, os.fspath(place)]).returncode
        == 9
    )
    assert log_in(place) == log
