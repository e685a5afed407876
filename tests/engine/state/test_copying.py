from functools import cached_property

import attrs
import pytest

from support.play import calling
from turnfold.engine.state.copying import evolve

STATE = calling("plain").state
PARTS = [STATE, STATE.conversation, STATE.turn, STATE.connection, STATE.conversation.calls[0]]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: type(part).__name__)
def test_the_quick_copy_skips_nothing_that_attrs_would_do(part):
    kind, first = type(part), attrs.fields(type(part))[0].name
    assert not any(field.converter or field.validator for field in attrs.fields(kind))
    assert not any(isinstance(member, cached_property) for member in vars(kind).values())
    assert evolve(part, **{first: 99}) == attrs.evolve(part, **{first: 99}) != part
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        evolve(part).anything = 1
