"""What the durable stores promise across real processes, and under real resource limits."""

import os
import signal
import subprocess
import sys
import tracemalloc
from contextlib import closing
from textwrap import dedent

import pytest

from support.postgres import fresh_schema
from turnfold.engine.errors import SessionBusy, StoreError
from turnfold.properties.store_contract import records, write
from turnfold.stores import open_store

PRELUDE = """
import os, resource, subprocess, sys
from turnfold.engine.checksum import seal
from turnfold.engine.errors import SessionBusy, StoreError
from turnfold.stores import Snapshot, open_store
def record(seq, size=0):
    return seal('{"seq":%d,"text":"%s"}' % (seq, "x" * size))
spec = sys.argv[1]
store = open_store(spec)
"""


@pytest.fixture(params=["logs", "sessions.db", "postgres"])
def spec(request, tmp_path):
    if request.param == "postgres":
        with fresh_schema() as url:
            yield url
    else:
        yield str(tmp_path / request.param)


file_stores = pytest.mark.parametrize("spec", ["logs", "sessions.db"], indirect=True)


@pytest.fixture
def store(spec):
    with closing(open_store(spec)) as store:
        yield store


@pytest.fixture
def start(spec):
    """Runs scripts that have `store`. Any that waits on its input ends with the test."""
    started = []

    def start(script):
        command = [sys.executable, "-u", "-c", PRELUDE + dedent(script), spec]
        pipe = subprocess.PIPE
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def hear(process):
    return process.stdout.readline().strip()


def tell(*processes):
    for process in processes:
        print(file=process.stdin, flush=True)


def test_a_killed_owner_is_replaced_at_once_though_its_children_live(store, start):
    owner = start("""
        writer = store.open("a")
        writer.append(1, [record(1)], sync=True)
        idle, _ = os.pipe()  # The spawned child lasts as long as the forked one.
        subprocess.Popen(["cat"], stdin=idle, close_fds=False)
        if os.fork() == 0:
            print("forked")
            input()
            print("alive")
        else:
            os.wait()
    """)
    assert hear(owner) == "forked"
    with pytest.raises(SessionBusy):
        store.open("a")
    os.kill(owner.pid, signal.SIGKILL)
    owner.wait()
    with closing(store.open("a")) as writer:
        writer.append(2, records(2, 2), sync=True)
    assert list(store.read("a")) == records(1, 2)
    tell(owner)
    assert hear(owner) == "alive"


def test_a_forked_child_is_a_stranger_who_can_use_the_store(store, start):
    parent = start("""
        mine = store.open("parent")
        mine.append(1, [record(1)], sync=True)
        wait, go = os.pipe()
        if os.fork() == 0:
            for attempt in (lambda: mine.append(2, [record(9)], sync=True),
                            lambda: (mine.close(), store.open("parent"))):
                try:
                    attempt()
                except StoreError as error:
                    print(type(error).__name__)
            theirs = store.open("child")
            theirs.append(1, [record(1)], sync=True)
            os.write(go, b".")
            input()
            theirs.append(2, [record(2)], sync=True)
            print("child wrote")
            os._exit(0)
        os.close(go)
        os.read(wait, 1)
        mine.append(2, [record(2)], sync=True)
        mine.close()
        store.close()
        print("parent closed")
    """)
    assert [hear(parent) for _ in range(3)] == ["StoreError", "SessionBusy", "parent closed"]
    tell(parent)
    assert hear(parent) == "child wrote"
    assert list(store.read("parent")) == list(store.read("child")) == records(1, 2)


def test_reading_in_the_owners_process_does_not_free_the_session(spec, store, start):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 1), sync=False)
        with closing(open_store(spec)) as other:
            assert list(other.read("a")) == records(1, 1)
        store.close()
        assert "already has a writer" in hear(
            start("""
                try:
                    store.open("a")
                except SessionBusy as error:
                    print(error)
            """)
        )
        writer.append(2, records(2, 2), sync=False)


def test_processes_race_for_one_session_of_a_new_store_then_write_their_own(store, start):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        print("ready")
        input()
        try:
            prize = store.open("prize")
            print("won")
        except SessionBusy:
            print("lost")
        input()
        def work(number):
            own = open_store(spec)
            writer = own.open(f"{os.getpid()}-{number}")
            for seq in range(1, 21):
                writer.append(seq, [record(seq)], sync=seq % 2 == 0)
            writer.close()
            own.close()
        print(len(list(ThreadPoolExecutor(4).map(work, range(8)))))
    """
    racers = [start(script) for _ in range(3)]
    assert [hear(racer) for racer in racers] == ["ready"] * 3
    tell(*racers)
    assert sorted(hear(racer) for racer in racers) == ["lost", "lost", "won"]
    tell(*racers)
    assert [hear(racer) for racer in racers] == ["8"] * 3
    assert [list(store.read(session)) for session in store.sessions()] == [records(1, 20)] * 24


def test_a_thousand_sessions_each_with_its_own_store_fit_in_1024_descriptors(store, start):
    crowd = start("""
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        writers = [open_store(spec).open(str(number)) for number in range(1000)]
        for number, writer in enumerate(writers):
            writer.append(1, [record(1)], sync=number % 100 == 0)
        print(len(store.sessions()))
    """)
    assert hear(crowd) == "1000"


@pytest.mark.parametrize("count", [0, 3])
def test_a_kill_during_a_replacement_leaves_the_old_log(store, start, count):
    write(store, "a", count)
    replacer = start("""
        def slowly():
            yield from (record(seq, 100_000) for seq in range(1, 31))
            print("halfway")
            input()
        store.open("a").replace(slowly())
    """)
    assert hear(replacer) == "halfway"
    replacer.kill()
    replacer.wait()
    assert store.sessions() == (["a"] if count else [])
    with closing(store.open("a")) as writer:
        assert list(writer.read()) == records(1, count)
        writer.replace(records(8, 9))
    assert list(store.read("a")) == records(8, 9)


def test_a_large_log_is_read_and_replaced_in_flat_memory(store):
    with closing(store.open("a")) as writer:
        for seq in range(1, 41):
            writer.append(seq, records(seq, seq, 500_000), sync=False)
        tracemalloc.start()
        try:
            writer.replace(writer.read())
            size = sum(map(len, store.read("a")))
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert size > 20_000_000 and peak < size / 2


@pytest.mark.parametrize("spec", ["sessions.db", "postgres"], indirect=True)
def test_a_read_fails_if_its_session_is_deleted_between_pages(store):
    write(store, "a", 4500)
    reader = store.read("a")
    next(reader)
    store.delete("a")
    with pytest.raises(StoreError, match="deleted or rewritten"):
        list(reader)


@file_stores
def test_a_full_disk_stops_the_writer_and_leaves_no_part_of_the_batch(store, start):
    write(store, "a", 2)
    store.close()
    full = start("""
        writer = store.open("a")
        _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, unlimited))
        writer.save_snapshot(Snapshot(2, "x" * 200_000))
        writer.append(3, [record(3)], sync=True)
        for batch in ([record(4), record(5), record(6, 200_000)], [record(4)]):
            try:
                writer.append(4, batch, sync=True)
            except StoreError as error:
                print(error)
            resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    """)
    assert "failed:" in hear(full)
    assert "an earlier append failed" in hear(full)
    full.wait()
    with closing(store.open("a")) as writer:
        assert (writer.set_aside, writer.load_snapshot()) == (None, None)
        writer.append(4, records(4, 4), sync=True)
        assert list(writer.read()) == records(1, 4)
