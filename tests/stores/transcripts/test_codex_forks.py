"""Codex rollouts that hold only what was said since they were forked."""

import json
from io import BytesIO

import pytest

from support.messages import user
from turnfold.engine.errors import TranscriptError
from turnfold.stores.transcripts import load_transcript
from turnfold.stores.transcripts.loading import read_stream


@pytest.fixture
def rollout(tmp_path):
    """Writes a rollout. Each record is a user's words, or is given whole."""

    def write(key, *records, parent=None, end=0, folder="sessions/2026/10/20", numbered=True):
        base = {"thread_id": parent, "end_ordinal_exclusive": end} if parent else None
        rows = [{"type": "session_meta", "payload": {"id": key, "history_base": base}}]
        for record in records:
            said = isinstance(record, str)
            rows.append({"type": "response_item", "payload": user(record)} if said else record)
        if numbered:
            rows = [{"ordinal": ordinal, **row} for ordinal, row in enumerate(rows, end)]
        path = tmp_path / folder / f"rollout-2026-10-20T15-06-20-{key}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(json.dumps(row) + "\r\n" for row in rows))
        return path

    return write


def loaded(path):
    transcript = load_transcript(path)
    findings = [(change.fault, transcript.lines[change.position]) for change in transcript.changes]
    return [message["content"] for message in transcript.messages], findings


@pytest.mark.parametrize("numbered", [True, False])
def test_a_chain_of_forks_has_each_ancestor_up_to_its_fork(rollout, numbered):
    rollout("a", "1", "later", folder="archived_sessions", numbered=numbered)
    rollout("t_b", "2", "later", parent="a", end=2, folder="sessions/2026/9/1", numbered=numbered)
    assert loaded(rollout("c", "3", parent="b", end=4)) == (["1", "2", "3"], [])


def test_a_fork_can_undo_turns_of_its_parent_and_has_its_model(rollout):
    rollout("a", {"type": "turn_context", "payload": {"model": "m"}}, "1", "2", folder="copies")
    undo = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}
    fork = rollout("b", undo, "3", parent="a", end=4, folder="copies")
    assert (loaded(fork), load_transcript(fork).model) == ((["1", "3"], []), "m")


def test_a_parent_that_is_missing_or_too_short_is_a_finding(rollout):
    fork = rollout("b", "2", parent="a", end=3)
    assert loaded(fork) == (["2"], [("missing_parent", 1)])
    rollout("a", "1")
    assert loaded(fork) == (["1", "2"], [("missing_parent", 1)])
    [finding] = read_stream(BytesIO(fork.read_bytes()), "f", None).changes
    assert (finding.fault, finding.removed["thread_id"]) == ("missing_parent", "a")


def test_a_compacted_fork_needs_no_parent(rollout):
    compacted = {"type": "compacted", "payload": {"replacement_history": [user("summary")]}}
    assert loaded(rollout("b", compacted, "2", parent="a", end=2)) == (["summary", "2"], [])


def test_a_cycle_ends(rollout):
    assert loaded(rollout("a", "1", parent="a", end=2)) == (["1"], [("missing_parent", 1)])
    rollout("b", "1", parent="c", end=2)
    assert loaded(rollout("c", "2", parent="b", end=4)) == (["1", "2"], [("missing_parent", 1)])


def test_the_name_of_a_parent_is_neither_a_path_nor_a_pattern(rollout):
    rollout("a", "near")
    far = rollout("z", "far", folder="elsewhere")
    for parent in ("z", "*", "?", "\0", str(far), f"../../../../elsewhere/{far.stem}"):
        assert loaded(rollout("b", "2", parent=parent, end=2)) == (["2"], [("missing_parent", 1)])


def test_damage_in_a_parent_is_not_passed_over(rollout):
    parent, fork = rollout("a", "0", "1"), rollout("b", "2", parent="a", end=3)
    header, first, second = parent.read_text().splitlines(keepends=True)
    parent.write_text(header + first[:20] + "\n" + second)
    assert loaded(fork) == (["1", "2"], [("torn_line", 1)])
    parent.write_text(header + "nonsense\n")
    with pytest.raises(TranscriptError, match=r"-a\.jsonl:2: not valid JSON"):
        load_transcript(fork)
