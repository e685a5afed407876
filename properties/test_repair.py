import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnfold.engine.dialects import DIALECTS
from turnfold.engine.pairing import detect, repair, without_reasoning
from turnfold.properties.histories import corrupted_histories, sound_histories
from turnfold.properties.repair_laws import REPAIR_LAWS, trim_keeps_pairs_whole
from turnfold.properties.validity import violations

pytestmark = pytest.mark.parametrize("dialect", DIALECTS)
seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])


@settings(seeded, max_examples=60)
@given(st.data())
def test_a_sound_history_comes_back_equal(dialect, data):
    history = data.draw(sound_histories(dialect))
    assert violations(history, dialect) == []
    assert detect(history) in (dialect, None)
    repaired = repair(history, dialect)
    assert (repaired.messages, repaired.changes) == (history, ())
    assert violations(without_reasoning(history, dialect), dialect) == []


@settings(seeded, max_examples=200)
@given(st.data())
def test_a_corrupted_history_obeys_every_law(dialect, data):
    history = data.draw(corrupted_histories(dialect))
    for law in REPAIR_LAWS:
        law(history, dialect)
    trim_keeps_pairs_whole(history, dialect, data.draw(st.integers(0, len(history))))


@settings(seeded, max_examples=60)
@given(st.data())
def test_a_message_inside_a_step_costs_no_result(dialect, data):
    history = data.draw(sound_histories(dialect))
    closed = repair([*history, {"role": "user", "content": "end"}], dialect).messages
    closed.insert(data.draw(st.integers(0, len(closed))), {"role": "user", "content": "wait"})
    faults = {change.fault for change in repair(closed, dialect).changes}
    assert faults <= {"misplaced_result", "stranded_reasoning", "bad_item_id"}
