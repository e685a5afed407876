"""JSON data with some of its values replaced or removed."""

from copy import deepcopy

from hypothesis import strategies as st

_WORDS = ["", " ", "user", "assistant", "tool", "message", "text", "reasoning", "tool_result"]
_JUNK = st.sampled_from([None, True, 0, -1, 2.5, [], {}, [None], [[]], [{}], {"type": []}, *_WORDS])


@st.composite
def damaged(draw, data):
    data = deepcopy(data)
    slots, containers = [], [data]
    for container in containers:
        for key in container if isinstance(container, dict) else range(len(container)):
            slots.append((container, key))
            if isinstance(container[key], (dict, list)):
                containers.append(container[key])
    for _ in range(draw(st.integers(1, 4)) if slots else 0):
        container, key = slots[draw(st.integers(0, len(slots) - 1))]
        if isinstance(container, dict) and draw(st.booleans()):
            container.pop(key, None)
        else:
            container[key] = deepcopy(draw(_JUNK))
    return data
