"""The tests that every store must pass. To run them on your own, give them a `store` fixture:

class TestMyStore(StoreContract):
    @pytest.fixture
    def store(self):
        return MyStore()
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Barrier

import pytest

from turnfold.engine.checksum import seal
from turnfold.engine.errors import SessionBusy, SessionNotFound, StoreError, UsageError
from turnfold.stores import ReplacingWriter, Snapshot, Store, Writer

AWKWARD_IDS = [
    *("order-17", "Order-17", "ORDER-17", "order-17.jsonl", "order-17.", "order-17 "),
    *(".", "..", "../up", "/root", "a/b", "a\\b", "a%2Fb", "%", "~", "-rf", " ", "a\nb", "a\0b"),
    *("con", "NUL", "com1.txt", "c:", "'; DROP TABLE records; --", "\u00e9", "e\u0301"),
    *("\ud800", "\ud83d\ude00", "\U0001f600", "x" * 200, "x" * 10_000, "x" * 9_999 + "y"),
]


def records(first: int, last: int, size: int = 0) -> list[str]:
    """Returns checksummed records `first` to `last`, each padded with `size` characters."""
    return [seal(f'{{"seq":{seq},"text":"{"x" * size}"}}') for seq in range(first, last + 1)]


def write(store: Store, session: str, count: int) -> None:
    """Writes `count` records to a new session, and closes it."""
    with closing(store.open(session)) as writer:
        writer.append(1, records(1, count), sync=False)


@contextmanager
def replacing(store: Store, session: str) -> Iterator[ReplacingWriter]:
    """Opens a session, and skips the test if its writer cannot replace the log."""
    with closing(store.open(session)) as writer:
        if not isinstance(writer, ReplacingWriter):
            pytest.skip("This store's writers have no `replace`, which is optional.")
        yield writer


class StoreContract:
    """Subclass this, with a name that starts with `Test` and a fixture for an empty `store`."""

    @pytest.mark.parametrize("sync", [True, False])
    def test_records_come_back_in_order(self, store: Store, sync: bool) -> None:
        with closing(store.open("a")) as writer:
            writer.append(1, records(1, 2), sync=sync)
            writer.append(3, records(3, 3), sync=sync)
            assert list(writer.read()) == list(store.read("a")) == records(1, 3)

    def test_a_new_session_is_empty_and_unlisted(self, store: Store) -> None:
        with closing(store.open("a")) as writer:
            writer.append(1, [], sync=True)
            assert (list(writer.read()), writer.load_snapshot(), writer.set_aside) == (
                [],
                None,
                None,
            )
            assert store.sessions() == []
            with pytest.raises(SessionNotFound):
                list(store.read("a"))
        assert store.sessions() == []

    def test_a_reopened_session_goes_on(self, store: Store) -> None:
        write(store, "a", 2)
        with closing(store.open("a")) as writer:
            assert writer.set_aside is None
            writer.append(3, [], sync=True)
            writer.append(3, records(3, 4), sync=True)
            assert list(writer.read()) == records(1, 4)

    def test_reading_starts_after_any_number(self, store: Store) -> None:
        write(store, "a", 4500)
        with closing(store.open("a")) as writer:
            for after in (4499, 0, 2500, 1, 4500, 2000, 9999):
                expected = records(after + 1, 4500)
                assert list(store.read("a", after)) == list(writer.read(after)) == expected

    def test_records_may_be_large_and_hold_any_json(self, store: Store) -> None:
        odd = seal(r'{"text":"\u0000 \ud800 \n \\ \" %s $1 {a,b} NULL"}')
        batch = [*records(1, 1), *records(2, 2, 5_000_000), odd]
        with closing(store.open("a")) as writer:
            writer.append(1, batch, sync=False)
        assert list(store.read("a")) == batch

    @pytest.mark.parametrize("first", [0, 2, 4])
    def test_a_wrong_number_adds_nothing_and_stops_the_writer(
        self, store: Store, first: int
    ) -> None:
        write(store, "a", 2)
        with closing(store.open("a")) as writer:
            with pytest.raises(StoreError):
                writer.append(first, records(first, first + 2), sync=True)
            with pytest.raises(StoreError):
                writer.append(3, records(3, 3), sync=True)
        assert list(store.read("a")) == records(1, 2)

    def test_a_second_writer_is_refused_until_the_first_closes(self, store: Store) -> None:
        with closing(store.open("a")) as writer:
            for seq in (1, 2):
                with pytest.raises(SessionBusy):
                    store.open("a")
                writer.append(seq, records(seq, seq), sync=False)
                assert list(store.read("a")) == records(1, seq)
        store.open("a").close()

    def test_a_closed_writer_has_no_hold_on_its_successor(self, store: Store) -> None:
        old = store.open("a")
        old.close()
        with closing(store.open("a")) as new:
            old.close()
            with pytest.raises(StoreError):
                old.append(1, records(1, 1), sync=False)
            with pytest.raises(SessionBusy):
                store.open("a")
            assert list(new.read()) == []

    def test_of_racing_threads_one_becomes_the_owner(self, store: Store) -> None:
        start = Barrier(6)

        def race(_: int) -> Writer | None:
            start.wait()
            try:
                return store.open("a")
            except SessionBusy:
                return None

        with ThreadPoolExecutor(6) as threads:
            owners = [writer for writer in threads.map(race, range(6)) if writer is not None]
        for owner in owners:
            owner.close()
        assert len(owners) == 1

    def test_threads_write_their_own_sessions_at_once(self, store: Store) -> None:
        def work(session: str) -> list[str]:
            with closing(store.open(session)) as writer:
                for seq in range(1, 21):
                    writer.append(seq, records(seq, seq), sync=seq % 5 == 0)
            return list(store.read(session))

        with ThreadPoolExecutor(12) as threads:
            assert list(threads.map(work, map(str, range(24)))) == [records(1, 20)] * 24

    def test_a_follower_sees_each_record_once_and_whole(self, store: Store) -> None:
        log = records(1, 60, 100_000)

        def work(writer: Writer) -> None:
            for first in range(2, 61):
                writer.append(first, [log[first - 1]], sync=False)

        with closing(store.open("a")) as writer, ThreadPoolExecutor(1) as thread:
            writer.append(1, log[:1], sync=False)
            writing, seen, finished = thread.submit(work, writer), list[str](), False
            while not finished:
                finished = writing.done()
                seen += store.read("a", len(seen))
            writing.result()
        assert seen == log

    def test_a_paused_reader_does_not_hold_up_the_writer(self, store: Store) -> None:
        write(store, "a", 3)
        reader = store.read("a")
        seen = [next(reader)]
        with closing(store.open("a")) as writer:
            writer.append(4, records(4, 4), sync=True)
        assert [*seen, *reader] in (records(1, 3), records(1, 4))

    def test_any_id_is_its_own_session(self, store: Store) -> None:
        for count, session in enumerate(AWKWARD_IDS, 1):
            write(store, session, count)
        assert store.sessions() == sorted(AWKWARD_IDS)
        for count, session in enumerate(AWKWARD_IDS, 1):
            assert list(store.read(session)) == records(1, count)
            store.delete(session)
        assert store.sessions() == []

    def test_an_empty_id_is_refused(self, store: Store) -> None:
        with pytest.raises(UsageError):
            store.open("")

    def test_the_last_snapshot_comes_back_or_none_does(self, store: Store) -> None:
        with closing(store.open("a")) as writer:
            for seq in (1, 2):
                writer.append(seq, records(seq, seq), sync=False)
                writer.save_snapshot(Snapshot(seq, f"state\n{seq}"))
            writer.append(3, records(3, 3), sync=False)
        with closing(store.open("a")) as writer:
            assert writer.load_snapshot() in (Snapshot(2, "state\n2"), None)
            assert list(writer.read(2)) == records(3, 3)
            assert list(writer.read(1)) == records(2, 3)

    def test_a_deleted_session_leaves_nothing_to_its_namesake(self, store: Store) -> None:
        write(store, "other", 1)
        with closing(store.open("a")) as writer:
            writer.append(1, records(1, 2, 9), sync=False)
            writer.save_snapshot(Snapshot(2, "state"))
        assert list(store.read("a")) == records(1, 2, 9)
        store.delete("a")
        assert store.sessions() == ["other"]
        write(store, "a", 5)
        assert list(store.read("a", 2)) == records(3, 5)
        with closing(store.open("a")) as writer:
            assert writer.load_snapshot() is None

    def test_an_owned_or_unknown_session_cannot_be_deleted(self, store: Store) -> None:
        write(store, "a", 1)
        with closing(store.open("a")), pytest.raises(SessionBusy):
            store.delete("a")
        with pytest.raises(SessionNotFound):
            store.delete("b")
        assert store.sessions() == ["a"]

    def test_a_log_is_replaced_by_a_part_of_itself(self, store: Store) -> None:
        write(store, "a", 4500)
        kept = records(1, 4500)[::2]
        assert list(store.read("a", 4499)) == records(4500, 4500)
        with replacing(store, "a") as writer:
            writer.replace(record for n, record in enumerate(writer.read()) if n % 2 == 0)
            assert list(writer.read()) == list(store.read("a")) == kept
            writer.append(2251, records(4501, 4501), sync=False)
        with closing(store.open("a")) as reopened:
            for after in (2250, 2249, 1, 4500):
                expected = [*kept, *records(4501, 4501)][after:]
                assert list(reopened.read(after)) == list(store.read("a", after)) == expected

    @pytest.mark.parametrize("session", ["b", "long" * 100], ids=["short", "long"])
    def test_a_new_session_is_filled_from_another(self, store: Store, session: str) -> None:
        log = [*records(1, 30, 100_000), seal(r'{"text":"\u0000 \n \\ %s"}')]
        with closing(store.open("a")) as writer:
            writer.append(1, log, sync=False)
        with replacing(store, session) as writer:
            writer.replace(store.read("a"))
        assert store.sessions() == ["a", session]
        assert list(store.read(session)) == list(store.read("a")) == log

    def test_replacing_drops_the_snapshot(self, store: Store) -> None:
        with replacing(store, "a") as writer:
            writer.append(1, records(1, 2), sync=False)
            writer.save_snapshot(Snapshot(2, "state"))
            writer.replace(records(1, 3))
            assert writer.load_snapshot() is None
        with closing(store.open("a")) as reopened:
            assert reopened.load_snapshot() is None

    def test_a_session_replaced_by_nothing_is_gone(self, store: Store) -> None:
        write(store, "a", 2)
        with replacing(store, "a") as writer:
            writer.replace([])
        assert store.sessions() == []
        write(store, "a", 1)
        assert list(store.read("a")) == records(1, 1)

    @pytest.mark.parametrize("count", [0, 3])
    def test_a_failed_replacement_changes_nothing(self, store: Store, count: int) -> None:
        def failing() -> Iterator[str]:
            yield from records(1, 30, 100_000)
            raise KeyError("no more")

        write(store, "a", count)
        with replacing(store, "a") as writer, pytest.raises(KeyError, match="no more"):
            writer.replace(failing())
        assert store.sessions() == (["a"] if count else [])
        with closing(store.open("a")) as reopened:
            assert list(reopened.read()) == records(1, count)

    def test_a_session_stays_owned_while_it_is_replaced(self, store: Store) -> None:
        def watching() -> Iterator[str]:
            yield from records(7, 8)
            assert list(store.read("a")) == records(1, 3)
            with pytest.raises(SessionBusy):
                store.open("a")

        write(store, "a", 3)
        with replacing(store, "a") as writer:
            writer.replace(watching())
            with pytest.raises(SessionBusy):
                store.open("a")
        store.open("a").close()

    def test_a_read_across_a_replacement_gives_the_old_log_or_fails(self, store: Store) -> None:
        old = records(1, 4500)
        write(store, "a", 4500)
        with replacing(store, "a") as writer:
            readers = [(next(reader), reader) for reader in (store.read("a"), writer.read())]
            writer.replace(records(1, 5000, 3))
            for first, rest in readers:
                with suppress(StoreError):
                    assert [first, *rest] == old
