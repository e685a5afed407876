import os
import shutil
from codecs import BOM_UTF8
from contextlib import closing

import pytest

from turnfold.engine.checksum import is_whole
from turnfold.engine.errors import SessionNotFound, StoreError
from turnfold.properties.store_contract import AWKWARD_IDS, records, write
from turnfold.stores import JsonlStore, Snapshot, files


@pytest.fixture
def store(tmp_path):
    return JsonlStore(tmp_path)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "order-17.jsonl"


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, pread = [], os.pread

    def counting(*arguments):
        sizes.append(len(data := pread(*arguments)))
        return data

    monkeypatch.setattr(os, "pread", counting)
    return sizes


def lines(first, last):
    return "".join(record + "\n" for record in records(first, last)).encode()


def write_with_snapshot(store, at, total):
    with closing(store.open("order-17")) as writer:
        writer.append(1, records(1, at), sync=False)
        writer.save_snapshot(Snapshot(at, "state"))
        writer.append(at + 1, records(at + 1, total), sync=False)


def snapshot_in(store):
    with closing(store.open("order-17")) as writer:
        return writer.load_snapshot()


def test_a_log_is_plain_lines_under_its_own_name(store, log):
    write(store, "order-17", 3)
    store.open("never-written").close()
    assert list(log.parent.iterdir()) == [log]
    assert log.read_bytes() == lines(1, 3)


def test_file_names_are_safe_on_any_system(store, tmp_path):
    for session in AWKWARD_IDS:
        write(store, session, 1)
    names = [path.name for path in tmp_path.glob("*.jsonl")]
    assert len({name.lower() for name in names}) == len(AWKWARD_IDS)
    for name in names:
        assert name.isascii() and len(name) < 255 and name[0] not in ".-"
        assert not set(name) & set('<>:"/\\|?* ')
        assert name.split(".")[0].lower() not in ("con", "nul", "com1")


def test_other_files_in_the_folder_are_not_sessions(store, tmp_path):
    for name in ("notes.txt", "Not Ours.jsonl", "%FF.jsonl", "a~b.jsonl"):
        (tmp_path / name).write_text("text\n")
    (tmp_path / "folder.jsonl").mkdir()
    (tmp_path / "blank.jsonl").write_text("\n\n")
    assert store.sessions() == []


def test_a_log_cut_at_any_byte_keeps_its_whole_records(store, log):
    whole, torn_file = lines(1, 2), log.with_suffix(".torn")
    for cut in range(1, len(whole)):
        log.write_bytes(whole[:cut])
        torn_file.unlink(missing_ok=True)
        kept = whole[: cut + 1].count(b"\n")
        torn = whole[len(lines(1, kept)) : cut]
        assert store.sessions() == (["order-17"] if kept else [])
        with closing(store.open("order-17")) as writer:
            assert list(writer.read()) == records(1, kept)
            assert ("order-17.torn" in writer.set_aside) if torn else writer.set_aside is None
            writer.append(kept + 1, records(kept + 1, 3), sync=False)
        assert log.read_bytes() == lines(1, 3)
        assert torn_file.read_bytes() == torn + b"\n" if torn else not torn_file.exists()


def test_each_torn_record_is_kept(store, log):
    write(store, "order-17", 1)
    for seq, torn in enumerate([b'{"first', b"\0\0\0"], 2):
        log.write_bytes(log.read_bytes() + torn)
        assert list(store.read("order-17")) == records(1, seq - 1)
        with closing(store.open("order-17")) as writer:
            writer.append(seq, records(seq, seq), sync=True)
    assert log.with_suffix(".torn").read_bytes() == b'{"first\n\0\0\0\n'


def test_a_log_saved_with_bare_carriage_returns_is_damaged_and_not_empty(store, log):
    log.write_bytes(lines(1, 3).replace(b"\n", b"\r"))
    with closing(store.open("order-17")) as writer:
        assert (list(map(is_whole, writer.read())), writer.set_aside) == ([False], None)


def test_damage_is_handed_over_and_the_file_left_alone(store, log):
    damaged = lines(1, 1) + b"\xff\x85\x0c\0bad\n" + lines(3, 3) + b'{"edited":1}\n{"torn'
    log.write_bytes(damaged)
    with closing(store.open("order-17")) as writer:
        assert list(map(is_whole, writer.read())) == [True, False, True, False]
    assert list(map(is_whole, store.read("order-17"))) == [True, False, True, False]
    assert (list(log.parent.iterdir()), log.read_bytes()) == ([log], damaged)


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: BOM_UTF8 + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n \n") + b"  ",
        lambda data: BOM_UTF8 + data.replace(b"\n", b"\r\n\r\n").rstrip(),
        lambda data: data.replace(b"\n", b"\r\n")[:-1],
    ],
)
@pytest.mark.parametrize("count", [1, 3000])
def test_a_resaved_log_reads_and_appends_the_same(store, log, resave, count):
    write_with_snapshot(store, count, count)
    assert list(store.read("order-17")) == records(1, count)
    log.write_bytes(resave(log.read_bytes()))
    with closing(store.open("order-17")) as writer:
        assert writer.set_aside is None
        writer.append(count + 1, records(count + 1, count + 1), sync=False)
        assert list(writer.read(count)) == records(count + 1, count + 1)
    assert list(store.read("order-17", count)) == records(count + 1, count + 1)
    assert list(store.read("order-17")) == records(1, count + 1)


@pytest.mark.parametrize(
    "meddle",
    [
        lambda log: log.unlink(),
        lambda log: log.write_bytes(lines(1, 1)),
        lambda log: os.replace(shutil.copy(log, f"{log}.new"), log),  # noqa: PTH105
    ],
)
def test_a_log_changed_under_its_writer_stops_it(store, log, meddle):
    with closing(store.open("order-17")) as writer:
        writer.append(1, records(1, 2), sync=False)
        meddle(log)
        with pytest.raises(StoreError, match="another program"):
            writer.append(3, records(3, 3), sync=True)


def test_sync_reaches_the_file_and_every_new_folder(tmp_path, monkeypatch):
    synced = []
    for owner, name in [(os, "fsync"), (files, "sync_file")]:
        monkeypatch.setattr(owner, name, lambda fd: synced.append(os.fstat(fd).st_ino))
    folder = tmp_path / "a" / "b"
    with closing(JsonlStore(folder).open("s")) as writer:
        assert synced == [tmp_path.stat().st_ino, folder.parent.stat().st_ino]
        synced.clear()
        writer.append(1, records(1, 1), sync=False)
        assert synced == []
        writer.append(2, [], sync=True)
        writer.append(2, records(2, 2), sync=True)
    log = (folder / "s.jsonl").stat().st_ino
    assert synced == [log, folder.stat().st_ino, log]


def test_a_failed_sync_takes_the_batch_back(store, log, monkeypatch):
    def failing(descriptor):
        raise OSError(5, "Input/output error")

    write(store, "order-17", 1)
    monkeypatch.setattr(files, "sync_file", failing)
    with closing(store.open("order-17")) as writer, pytest.raises(StoreError, match="Input/"):
        writer.append(2, records(2, 3), sync=True)
    assert log.read_bytes() == lines(1, 1)


def test_with_a_snapshot_opening_does_not_scan(store, bytes_read):
    write_with_snapshot(store, 5000, 5002)
    for last in (5002, 5003):
        with closing(store.open("order-17")) as writer:
            assert writer.load_snapshot() == Snapshot(5000, "state")
            assert list(writer.read(5000)) == records(5001, last)
            writer.append(last + 1, records(last + 1, last + 1), sync=False)
    assert 0 < sum(bytes_read) < 1000


@pytest.mark.parametrize("at", [1, 2, 5000])
def test_the_last_record_of_a_snapshot_is_read_without_a_scan(store, bytes_read, at):
    write_with_snapshot(store, at, at + 1)
    with closing(store.open("order-17")) as writer:
        assert list(writer.read(at - 1)) == records(at, at + 1)
    assert sum(bytes_read) < 1000


@pytest.mark.parametrize("gap", ["\n", "\r\n \r\n", "\n" * 999, "\n\x1c\n"])
def test_the_last_record_of_a_snapshot_is_found_behind_blank_lines(store, log, gap):
    kept = [*records(7, 7), *records(90, 90, 100_000)]
    log.write_bytes(BOM_UTF8 + "".join(record + gap for record in kept).encode())
    with closing(store.open("order-17")) as writer:
        writer.save_snapshot(Snapshot(2, "state"))
        assert list(writer.read(1)) == kept[1:]


def test_a_replaced_log_is_smaller_at_once_and_keeps_its_mode(store, log):
    write_with_snapshot(store, 100, 101)
    log.chmod(0o640)
    with closing(store.open("order-17")) as writer:
        writer.replace(records(5, 6))
    assert (log.read_bytes(), log.stat().st_mode & 0o777) == (lines(5, 6), 0o640)
    assert sorted(path.suffix for path in log.parent.iterdir()) == [".jsonl", ".synced"]


def test_a_followers_place_does_not_outlive_a_replacement(store):
    last = records(9, 9, 99)
    with closing(store.open("order-17")) as writer:
        writer.append(1, [*records(1, 2), *last], sync=False)
        assert len(list(store.read("order-17"))) == 3
        one_as_long_as_two = records(1, 1, len(lines(1, 1)))
        writer.replace([*one_as_long_as_two, *last, *records(3, 4)])
    assert list(store.read("order-17", 3)) == records(4, 4)


def test_a_follower_reads_only_what_is_new(store, bytes_read):
    write(store, "order-17", 5000)
    assert len(list(store.read("order-17"))) == 5000
    with closing(store.open("order-17")) as writer:
        bytes_read.clear()
        for seq in (5001, 5002):
            writer.append(seq, records(seq, seq), sync=False)
            assert list(store.read("order-17", seq - 1)) == records(seq, seq)
    assert 0 < sum(bytes_read) < 3000


@pytest.mark.parametrize(
    "change",
    [
        lambda data: lines(1, 2999),
        lambda data: data.replace(b'"seq":7,', b'"seq":8,'),
        lambda data: data.replace(b'"seq":7,', b'"seq":8,') + lines(3003, 3003),
        lambda data: lines(2, 3003),
    ],
)
def test_a_snapshot_of_a_changed_log_is_stale(store, log, change):
    write_with_snapshot(store, 3000, 3002)
    log.write_bytes(change(log.read_bytes()))
    assert [snapshot_in(store), snapshot_in(store)] == [None, None]


def test_an_edit_while_the_log_is_owned_makes_the_snapshot_stale_too(store, log):
    with closing(store.open("order-17")) as writer:
        writer.append(1, records(1, 2), sync=False)
        writer.save_snapshot(Snapshot(2, "state"))
        log.write_bytes(log.read_bytes().replace(b'"seq":1,', b'"seq":7,'))
        writer.append(3, records(3, 3), sync=False)
    assert snapshot_in(store) is None


def test_a_snapshot_outlives_a_crash_and_a_copy(store, log, tmp_path_factory):
    write_with_snapshot(store, 2, 3)
    log.write_bytes(log.read_bytes() + lines(4, 4) + b'{"torn')
    copy = shutil.copytree(log.parent, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    assert snapshot_in(store) == snapshot_in(JsonlStore(copy)) == Snapshot(2, "state")


def test_a_torn_or_altered_snapshot_is_ignored(store, log):
    write_with_snapshot(store, 2, 3)
    path = log.with_suffix(".snapshot")
    good = path.read_bytes()
    altered = [good.replace(b"state", b"stale"), good.replace(b"\n1 2 ", b"\n1 1 "), b"\0" * 999]
    for bad in [*(good[:cut] for cut in range(len(good))), *altered]:
        path.write_bytes(bad)
        assert snapshot_in(store) is None


def test_delete_removes_the_side_files_too(store, tmp_path):
    session = "long" * 100
    write(store, session, 1)
    [log] = tmp_path.glob("*.jsonl")
    log.write_bytes(log.read_bytes() + b'{"torn')
    with closing(store.open(session)) as writer:
        writer.append(2, records(2, 2), sync=False)
        writer.save_snapshot(Snapshot(2, "state"))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    assert len(list(tmp_path.iterdir())) == 4
    store.delete(session)
    with pytest.raises(SessionNotFound):
        store.delete(session)
    assert list(tmp_path.iterdir()) == []


def test_a_file_is_not_a_folder(log):
    log.write_bytes(lines(1, 1))
    with pytest.raises(StoreError, match="is a file"):
        JsonlStore(log).open("a")
