from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnfold.engine.dialects import DIALECTS
from turnfold.properties.histories import corrupted_histories, sound_histories
from turnfold.properties.translation_laws import TRANSLATION_LAWS

seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])


@pytest.mark.parametrize("histories", [sound_histories, corrupted_histories])
@pytest.mark.parametrize(("dialect", "to"), list(permutations(DIALECTS, 2)))
@settings(seeded, max_examples=30)
@given(st.data())
def test_a_translation_obeys_every_law(histories, dialect, to, data):
    history = data.draw(histories(dialect))
    for law in TRANSLATION_LAWS:
        law(history, dialect, to)
