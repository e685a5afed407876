import math

import pytest

from turnfold.engine import Settings, ToolSpec
from turnfold.engine.errors import UsageError
from turnfold.engine.settings import RetryPolicy


def refusal(kind, **arguments):
    with pytest.raises(UsageError) as caught:
        kind(**arguments)
    return str(caught.value)


@pytest.mark.parametrize(
    "value", [0, -1, math.inf, math.nan, "5", pytest.param(10**400, id="huge")]
)
def test_a_limit_must_be_positive_and_finite(value):
    expected = f"idle_timeout must be a finite number above 0, not {value!r}"
    assert refusal(Settings, idle_timeout=value) == expected


@pytest.mark.parametrize("value", [None, 0.5, 1])
def test_a_limit_may_be_small_or_off(value):
    assert ToolSpec("t", timeout=value).timeout == value


@pytest.mark.parametrize(
    ("kind", "name"), [(RetryPolicy, "max_wait"), (Settings, "fallback_cooldown")]
)
def test_limits_that_cannot_be_switched_off(kind, name):
    assert name in refusal(kind, **{name: None})


@pytest.mark.parametrize("delays", [(), 5, (1, -1), "12"])
def test_delays_must_list_seconds(delays):
    expected = f"delays must list seconds, such as (1, 2, 4), not {delays!r}"
    assert refusal(RetryPolicy, delays=delays) == expected


def test_a_policy_may_have_no_retries_delay_or_jitter_but_no_less():
    assert RetryPolicy(max_retries=0, delays=[0], jitter=0).delays == (0,)
    assert refusal(RetryPolicy, max_retries=-1) == "max_retries must be 0 or more, not -1"
    assert refusal(RetryPolicy, max_retries=1.5) == "max_retries must be 0 or more, not 1.5"
    assert refusal(RetryPolicy, jitter=-1) == "jitter must be 0 or more, not -1"


def test_tools_are_found_by_name():
    settings = Settings(tools=(ToolSpec("a"), ToolSpec("b")))
    assert (settings.tool("b"), settings.tool("c")) == (ToolSpec("b"), None)
