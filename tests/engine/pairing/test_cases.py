"""Stored histories: broken ones with what must survive, and ones that providers answered."""

import json
from pathlib import Path

import pytest

from support.recordings import recordings
from turnfold.engine.pairing import UNKNOWN_OUTCOME, check, repair
from turnfold.properties.repair_laws import REPAIR_LAWS
from turnfold.properties.validity import violations
from turnfold.stores.transcripts import load_transcript

CASES = Path(__file__).with_name("cases")
EXPECTED = json.loads((CASES / "expect.json").read_bytes())
FAULTS = {
    "anthropic/assistant_turn_split": "split_turn:2",
    "anthropic/call_ids_reused_across_turns": "repeated_call_id:5",
    "anthropic/dangling_call_with_thinking": "missing_result:1",
    "anthropic/empty_content": "empty_message:1 blank_text:3",
    "anthropic/orphan_result_beside_text": "orphan_result:0",
    "anthropic/results_split_over_user_messages": "misplaced_result:3",
    "anthropic/text_before_tool_result": "misplaced_result:2",
    "anthropic/unsigned_thinking": "unsigned_reasoning:1",
    "chat/dangling_call": "missing_result:1",
    "chat/duplicate_ids_in_one_block": "repeated_call_id:1",
    "chat/duplicate_result": "repeated_result:3 repeated_result:5",
    "chat/empty_or_missing_call_id": "bad_call_id:1 bad_call_id:1",
    "chat/empty_tool_calls_array": "empty_tool_calls:1 empty_message:3",
    "chat/interleaved_user_message": "misplaced_result:3 misplaced_result:4",
    "chat/orphan_result_after_trim": "orphan_result:1",
    "chat/partly_answered_mid_thread": "missing_result:1",
    "chat/real_result_after_placeholder": "stale_placeholder:2 misplaced_result:4",
    "chat/result_before_call": "misplaced_result:1",
    "chat/truncated_arguments": "bad_arguments:1",
    "chat/two_different_results": "split_result:3",
    "responses/custom_tool_call": "missing_result:3",
    "responses/dangling_function_call": "missing_result:2",
    "responses/items_replayed_twice": "repeated_item:4 repeated_item:5 repeated_result:6",
    "responses/orphan_output_after_trim": "orphan_result:0",
    "responses/reasoning_without_follower": "stranded_reasoning:1",
}


def rows(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


@pytest.mark.parametrize("name", EXPECTED)
def test_case(name):
    history, dialect = rows(CASES / name), name.split("/")[0]
    loaded = load_transcript(CASES / name)
    faults = FAULTS.get(name.removesuffix(".jsonl"), "")
    written = json.dumps(loaded.messages, ensure_ascii=False)

    assert loaded.dialect == dialect
    assert (loaded.messages == history) == EXPECTED[name]["unchanged"]
    assert (violations(history, dialect) == []) == EXPECTED[name]["unchanged"]
    assert violations(loaded.messages, dialect) == []
    assert [kept for kept in EXPECTED[name]["keeps"] if kept not in written] == []
    assert " ".join(f"{change.fault}:{change.position}" for change in loaded.changes) == faults
    assert written.count(UNKNOWN_OUTCOME) == faults.count("missing_result")
    for law in REPAIR_LAWS:
        law(history, dialect)


@pytest.mark.parametrize("path", recordings("accepted/*.jsonl"))
def test_what_a_provider_accepted_comes_back_equal(path):
    for row in rows(path):
        chained = bool(row["previous_response_id"] or row["conversation"])
        for dialect in (path.stem, None):
            repaired = repair(row["messages"], dialect, chained=chained)
            assert bool(repaired.changes) == bool(row.get("lenient")), row["source"]
            assert row.get("lenient") or repaired.messages == row["messages"]
            assert chained or violations(repaired.messages, path.stem) == []


@pytest.mark.parametrize("path", recordings("rejected/responses.jsonl"))
def test_what_a_provider_refused_for_its_shape_is_repaired(path):
    [history] = [row["messages"] for row in rows(path) if not row["previous_response_id"]]
    assert violations(history, "responses")
    assert [change.fault for change in check(history)] == ["misplaced_result"]
    assert violations(repair(history).messages, "responses") == []
