import pytest
from attrs import evolve
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnfold.engine import events
from turnfold.engine.inspection.pruning import pruned
from turnfold.properties import fault_schedules, simulate
from turnfold.properties.simulation.host import DEFAULT_TOOLS
from turnfold.replay import ReplayMismatch, rerun

FIRST, *OTHERS = DEFAULT_TOOLS
CHANGES = [
    {"model": "another"},
    {"tools": OTHERS},
    {"tools": [evolve(FIRST, description="Another."), *OTHERS]},
    {"tools": [evolve(FIRST, parameters={"type": "object"}), *OTHERS]},
]


@settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(fault_schedules(), st.sampled_from(CHANGES))
def test_any_simulated_session_is_a_regression_test(schedule, change):
    log = simulate(schedule)
    # Another limit on steps changes none of them, but has each one decided again.
    options = {"model": "simulated", "tools": DEFAULT_TOOLS, "max_steps": 499}
    replies = rerun(log, **options)
    endings = [event.status for event in log if isinstance(event, events.TurnEnded)]
    assert [reply.status for reply in replies] == [each for each in endings if each != "failed"]
    assert rerun(pruned(log), **options) == replies
    with pytest.raises(ReplayMismatch, match="the request would differ"):
        rerun(log, **options | change)
