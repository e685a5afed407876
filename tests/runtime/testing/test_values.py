"""Steps and faults as values, and mistakes in making them."""

import subprocess
import sys
from inspect import getmembers

import pytest

from turnfold import testing
from turnfold.engine.errors import UsageError


@pytest.mark.parametrize(
    "source",
    [
        "Say('Hi', reasoning='Hm')",
        "Call('f', {'n': 1}, id='c')",
        "Answer(Compact(), Call('f'))",
        "Incomplete(Call('f', '{'), cut=True)",
        "PauseTurn()",
        "Drop('text', code=1000)",
        "Error('slow_down')",
        "Error(status=None, headers={'retry-after': '1'}, then=Stall())",
        "Hold(3)",
        "Refuse(426, always=True)",
        "Together(EndWith(None), Omit(), Repeat('item'), Tokens(cache_write=5))",
        "Rule(Error(shape='list', retry_after=2), seconds=30)",
    ],
)
def test_a_repr_is_its_source(source):
    value, twin = (eval(source, dict(getmembers(testing))) for _ in range(2))
    assert repr(value) == source
    assert {value} == {twin}


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("Say(7)", "takes a string"),
        ("Call('f', {'n': {1}})", "JSON object"),
        ("Answer(Drop())", "cannot be part"),
        ("Drop('middle')", "choose from start"),
        ("Drop(code=70000)", "close code"),
        ("Together(Say('Hi'))", "expected a fault"),
        ("Endless('start')", "no frame to repeat"),
        ("KeepAlive(every=0)", "above 0"),
        ("Error(shape='round')", "choose from untyped"),
        ("Rule(Error(), when='poison')", "expected a function"),
        ("SimulatedProvider(rules=[Error()])", "expected Rule"),
        ("SimulatedProvider(warm_ups='drop')", "choose from keep"),
        ("SimulatedProvider(Say('Hi'))", "must be a list"),
        ("SimulatedProvider(faults=[Drop])", "expected a fault"),
        ("SimulatedProvider(handshakes=[Junk()])", "expected Refuse"),
        ("SimulatedProvider().url", "`with` block"),
        ("SimulatedProvider().transport('chat', 'websocket')", "served over http"),
        ("SimulatedProvider().transport('gemini')", "choose from responses"),
    ],
)
def test_mistakes_are_explained(source, why):
    with pytest.raises(UsageError, match=why):
        eval(source, dict(getmembers(testing)))


def test_importing_loads_no_test_framework():
    code = "import sys, turnfold.testing; print({'pytest', 'hypothesis'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
