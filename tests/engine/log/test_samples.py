"""Stores as each released format left them. They are never written again: all must keep opening."""

import json
import shutil
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from benchmarks.upgrade.checks import check
from benchmarks.upgrade.release import conversation
from support.postgres import fresh_schema, query
from support.scenes import DIALECTS, SCENES, record
from turnfold.engine import dialects, fold, reduce
from turnfold.engine.policy.recovery import attempts, remedies
from turnfold.engine.state import State
from turnfold.replay import read_log
from turnfold.stores import open_store

SAMPLES = sorted(Path(__file__).with_name("samples").iterdir())
every_sample = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)


@contextmanager
def copy_of(sample, kind, folder):
    if kind == "postgres.sql":
        with fresh_schema() as url:
            query(url, (sample / kind).read_text())
            yield url
    else:
        yield shutil.copytree(sample, folder / "copy") / kind


def expected(sample):
    return json.loads((sample / "expected.json").read_text())


@every_sample
@pytest.mark.parametrize("kind", ["jsonl", "sessions.db", "postgres.sql"])
def test_a_stored_session_opens_as_it_did_and_goes_on(sample, kind, tmp_path):
    with copy_of(sample, kind, tmp_path) as place, closing(open_store(place)) as store:
        assert store.sessions() == sorted(DIALECTS)
        for session, described in expected(sample).items():
            check(store, session, described)


def break_all_judgement(patch):
    """Makes each frame malformed, and each use of an error table or of repair a failure."""

    def misread(*_):
        raise ValueError("a later release reads this otherwise")

    def forbidden(*_):
        pytest.fail("the fold judged again")

    for dialect in dialects.DIALECTS.values():
        patch.setattr(type(dialect), "read", misread)
        patch.setattr(type(dialect), "assemble", forbidden)
        patch.setattr(type(dialect), "error_codes", {"give_up": ".*"})
        patch.setattr(type(dialect), "error_phrases", {"give_up": ""})
    patch.setattr(remedies, "remedy_for", forbidden)
    patch.setattr(attempts, "remedy_for", forbidden)
    patch.setattr("turnfold.engine.pairing.repair", forbidden)


def each_conversation(log):
    state = State()
    return [conversation(state := reduce(state, event)) for event in log]


@every_sample
@pytest.mark.parametrize("dialect", DIALECTS)
def test_a_sample_folds_the_same_however_frames_are_read_now(sample, dialect, monkeypatch):
    break_all_judgement(monkeypatch)
    assert (
        conversation(fold(read_log(sample / "jsonl", dialect))) == expected(sample)[dialect]["last"]
    )


@pytest.mark.parametrize("dialect", DIALECTS)
@pytest.mark.parametrize("scene", SCENES)
def test_a_new_log_folds_the_same_however_frames_are_read_later(scene, dialect, monkeypatch):
    log = record(**SCENES[scene], dialect=dialect)
    before = each_conversation(log)
    break_all_judgement(monkeypatch)
    assert each_conversation(log) == before
