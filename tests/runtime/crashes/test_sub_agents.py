"""The documented sub-agent, killed for real."""

import signal

import pytest

from turnfold.testing import Call, Say, SimulatedProvider


def model(request):
    if request.results:
        return Say(request.results[-1].output)
    return Call("delegate", {"task": "Ship"}) if request.user_texts == ["Go"] else Call("deploy")


@pytest.fixture
def lives(start_host, tmp_path):
    """Runs the host once for each point, killed there, and returns what each life printed."""

    def live(*points):
        printed = []
        with SimulatedProvider(model) as provider:
            for point in points:
                host = start_host("asyncio", provider.url, tmp_path, point, "delegating_host.py")
                printed.append(host.stdout.read().splitlines())
                assert host.wait(30) in (0, -signal.SIGKILL), host.stderr.read()
        assert {len(request.user_texts) for request in provider.requests} == {1}
        return printed

    return live


@pytest.mark.parametrize(("point", "answer"), [("deploy", "unknown"), ("after", "deployed")])
def test_its_effect_happens_once(lives, point, answer):
    first, second = lives(point, "never")
    assert (first[-1], [*first, *second].count("deploy")) == (point, 1)
    assert answer in second[-1]


def test_a_call_that_kills_three_processes_is_given_up(lives):
    *killed, [reply] = lives(*["before"] * 4)
    assert killed == [["before"]] * 3
    assert "crashed 3 times" in reply
