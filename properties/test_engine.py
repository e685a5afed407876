from hypothesis import HealthCheck, given, settings

from turnfold.properties import LOG_LAWS, SessionMachine, logs

quick = settings(
    max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)


@quick
@given(logs())
def test_every_law_holds_of_any_log(log):
    for law in LOG_LAWS:
        law(log)


TestSessionMachine = SessionMachine.TestCase
TestSessionMachine.settings = settings(quick, stateful_step_count=50)
