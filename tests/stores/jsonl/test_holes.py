from contextlib import closing
from random import Random

import pytest

from turnfold import LogDamaged, blocking, tool
from turnfold.engine.checksum import is_whole, seal
from turnfold.engine.history.jsontext import dump
from turnfold.properties.store_contract import records
from turnfold.stores import JsonlStore, Snapshot, files
from turnfold.testing import Call, Say, SimulatedProvider

FILLERS = {"zeros": bytes, "noise": Random(1).randbytes, "text": lambda size: b"x" * size}
fillers = pytest.mark.parametrize("filler", FILLERS.values(), ids=FILLERS)


@pytest.fixture
def store(tmp_path):
    return JsonlStore(tmp_path)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "a.jsonl"


def punch(data, start, filling):
    return (data[:start] + filling + data[start + len(filling) :])[: len(data)]


def read(store):
    """Returns the records, on which a reader and a writer must agree."""
    with closing(store.open("a")) as writer:
        found = list(writer.read())
    assert found == (list(JsonlStore(store.folder).read("a")) if store.sessions() else [])
    return found


def write_half_synced(store, log):
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 20), sync=True)
        synced = log.stat().st_size
        writer.append(21, records(21, 40), sync=False)
    return log.read_bytes(), synced


@fillers
def test_a_hole_after_the_last_sync_ends_the_log(store, log, filler):
    data, synced = write_half_synced(store, log)
    for start in range(synced, len(data), 7):
        log.write_bytes(holed := punch(data, start, filler(128)))
        assert read(store) == records(1, data[:start].count(b"\n"))
        assert log.read_bytes() == holed


@fillers
def test_a_hole_in_what_was_synced_is_damage(store, log, filler):
    data, synced = write_half_synced(store, log)
    for start in range(0, synced, 7):
        for size in (128, len(data)):
            log.write_bytes(punch(data, start, filler(size)))
            assert not all(map(is_whole, read(store)))


def test_what_follows_a_hole_is_set_aside_at_the_first_append(store, log):
    data, synced = write_half_synced(store, log)
    log.write_bytes(holed := punch(data, synced + 5, bytes(128)))
    with closing(store.open("a")) as writer:
        assert "after record 20" in writer.set_aside and "a.torn" in writer.set_aside
        writer.append(21, records(21, 21, 9), sync=True)
    assert read(store) == [*records(1, 20), *records(21, 21, 9)]
    assert log.with_suffix(".torn").read_bytes() == holed[synced:] + b"\n"


def test_a_power_cut_during_the_first_sync_leaves_a_new_session(store, log, monkeypatch):
    on_disk = {}

    def cut(_):
        on_disk.update({path: path.read_bytes() for path in store.folder.iterdir()})

    monkeypatch.setattr(files, "sync_file", cut)
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 9), sync=True)
    for path, data in on_disk.items():
        path.write_bytes(punch(data, 0, bytes(128)))
    assert read(store) == []


def test_a_snapshot_covers_only_what_is_synced(store, log, monkeypatch):
    synced = []
    monkeypatch.setattr(files, "sync_file", lambda _: synced.append(log.stat().st_size))
    with closing(store.open("a")) as writer:
        writer.append(1, records(1, 9), sync=False)
        writer.save_snapshot(Snapshot(9, "state"))
    assert synced == [log.stat().st_size]


@pytest.mark.parametrize("mark", [b"1 1 1\n", b"\xff" * 53])
def test_a_damaged_mark_excuses_nothing(store, log, mark):
    data, _ = write_half_synced(store, log)
    log.with_suffix(".synced").write_bytes(mark)
    log.write_bytes(punch(data, 200, bytes(128)))
    assert not all(map(is_whole, read(store)))


@pytest.mark.parametrize(("later_attempt", "is_hole"), [(1, True), (2, False)])
def test_with_no_mark_a_hole_must_lie_within_one_http_request(store, log, later_attempt, is_hole):
    first, later = (
        seal(dump({"type": "Received", "attempt": attempt, "frames": ["{}"]}))
        for attempt in (1, later_attempt)
    )
    log.write_text(f"{first}\n\0\0\0\n{later}\n")
    assert read(store) == ([first] if is_hole else [first, "\0\0\0", later])


def test_with_no_mark_a_session_survives_a_hole_in_its_frames_and_forgets_no_call(store, log):
    charges = []

    @tool
    def charge():
        charges.append(1)

    def open_session(provider):
        return blocking.open_session("a", model="m", url=provider.url, tools=[charge], store=store)

    script = [Call("charge"), Say("word " * 320, deltas=320), Say("Done")]
    with SimulatedProvider(script, pace=0.005) as provider:
        with open_session(provider) as session:
            session.send("Hello")
        data = log.read_bytes()
        data = data[: data.rindex(b"\n", 0, data.index(b"response.output_text.done")) + 1]
        log.with_suffix(".synced").unlink()

        synced = data.index(b"\n", data.index(b'"type":"ToolFinished"'))
        for start in range(0, synced, 256):
            for end in (start + 512, synced + 4096):
                log.write_bytes(punch(data, start, bytes(end - start)))
                assert not all(map(is_whole, read(store)))
        with pytest.raises(LogDamaged), open_session(provider):
            pass

        # Deltas are logged in batches, so a page may lie within one record or span several.
        first_delta = data.index(b"output_text.delta", synced)
        pages = range(first_delta + 128, len(data) - 4096 - 512, 509)
        assert len(pages) > 50
        for start in pages:
            log.write_bytes(punch(data, start, bytes(4096)))
            assert read(store) == data[:start].decode().split("\n")[:-1]
        with open_session(provider) as session:
            assert session.resume().text == "Done"
    assert charges == [1]
