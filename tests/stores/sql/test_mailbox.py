"""The queue and the mailbox, with the workers played by the test."""

import select
from contextlib import closing
from itertools import count

import pytest

from support.postgres import fresh_schema
from turnfold import StoreError
from turnfold.engine.state import State
from turnfold.stores import open_store
from turnfold.stores.serving import Filter, Release


@pytest.fixture(params=["sqlite", "postgres"])
def store(request, tmp_path):
    if request.param == "sqlite":
        with closing(open_store(tmp_path / "s.db")) as store, closing(store.mailbox.connect(1)):
            yield store
    else:
        with fresh_schema() as url, closing(open_store(url)) as store:
            yield store


def post(store, session, mail="mail"):
    return store.mailbox.post(session, mail, key="k", metadata={}, revive=False)


def test_mail_leaves_with_the_append_of_its_event_or_not_at_all(store):
    post(store, "s", "first"), post(store, "s", "second")
    with closing(store.open("s")) as writer:
        writer.settle(1, 1), writer.settle(2, 2)
        writer.describe(State(seq=1))
        writer.append(1, ["one"], sync=True)
        assert store.mailbox.assignment("s").mail == [(2, "second")]
        writer.describe(State(seq=2))
        with pytest.raises(StoreError):
            writer.append(2, ["not\none line"], sync=True)
    assert store.mailbox.assignment("s").mail == [(2, "second")]


def test_records_that_were_appended_early_are_stored_once(store):
    with closing(store.open("s")) as writer:
        writer.append(1, ["1"], sync=False)
        store.append_early([(writer, 2, ["2"])])
        store.append_early([(writer, 2, ["2", "3"])])
        assert list(store.read("s")) == ["1", "2", "3"]
        writer.append(2, ["2", "3", "4"], sync=False)
        store.append_early([(writer, 2, ["2", "3"])])
    store.append_early([(writer, 5, ["5"])])
    assert list(store.read("s")) == ["1", "2", "3", "4"]


def test_a_session_that_kills_its_workers_is_set_aside_without_its_neighbours(store):
    mailbox, sessions, deaths = store.mailbox, ["a", "b", "poison", "y", "z"], 0
    for session in sessions:
        post(store, session)

    def finish(worker, session):
        with closing(store.open(session)) as writer:
            writer.settle(1, 1), writer.describe(State(seq=1))
            writer.append(1, ["done"], sync=False)
        mailbox.exchange(worker, 0, [Release(session)], [])

    for worker in count(1001):
        with closing(mailbox.connect(worker)):
            claimed = []
            while "poison" not in claimed and store.index.page(Filter(status="queued"), 1):
                for session in claimed:
                    finish(worker, session)
                mailbox.recover(worker, 10)
                claimed = [found.session for found in mailbox.exchange(worker, 10, [], [])]
        if "poison" not in claimed:
            break
        deaths += 1
    [aside] = store.index.page(Filter(status="set_aside"), 10)
    assert (aside.summary.session, deaths) == ("poison", 5)
    assert post(store, "poison") == aside.reason
    assert store.sessions() == ["a", "b", "y", "z"]


def test_more_signals_than_one_notification_holds_all_arrive(store):
    sent, received = {f"{n:0200}" for n in range(100)}, set()
    with closing(store.mailbox.connect(1002)) as signals:
        store.mailbox.send(sent)
        while received != sent:
            assert select.select([signals], [], [], 10)[0]
            received |= signals.receive()
