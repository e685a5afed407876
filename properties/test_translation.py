from itertools import permutations

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from turnfold.engine.dialects import DIALECTS
from turnfold.properties.histories import corrupted_histories, sound_histories
from turnfold.properties.translation_laws import TRANSLATION_LAWS

seeded = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])

PNG, PDF = "data:image/png;base64,AAAA", "data:application/pdf;base64,JVBER"
CITED = [{"type": "url_citation", "url": "<<901>>"}]
CONTENT = {
    "responses": [
        {"type": "input_image", "image_url": PNG},
        {"type": "input_image", "file_id": "<<902>>"},
        {"type": "input_file", "file_data": PDF},
        {"type": "input_file", "file_url": "https://example.com/<<903>>.pdf"},
        {"type": "input_audio", "input_audio": {"data": "<<904>>", "format": "wav"}},
        {"type": "input_text", "text": " "},
    ],
    "chat": [
        {"type": "image_url", "image_url": {"url": PNG, "detail": "<<905>>"}},
        {"type": "file", "file": {"file_id": "<<906>>"}},
        {"type": "file", "file": {"file_data": PDF, "filename": "<<907>>.pdf"}},
        {"type": "input_audio", "input_audio": {"data": "<<908>>", "format": "wav"}},
        {"type": "text", "text": ""},
    ],
    "anthropic": [
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}},
        {"type": "image", "source": {"type": "file", "file_id": "<<909>>"}},
        {"type": "document", "source": {"type": "url", "url": "https://example.com/<<910>>.pdf"}},
        {"type": "search_result", "source": "<<911>>", "content": []},
    ],
}
ITEMS = {
    "responses": [
        {"type": "compaction", "encrypted_content": "<<912>>"},
        {"type": "web_search_call", "action": {"query": "<<913>>"}},
        {"role": "developer", "content": "<<914>>"},
        {
            "role": "assistant",
            "content": [{"type": "output_text", "text": "a", "annotations": CITED}],
        },
        {"type": "function_call", "call_id": "slow", "name": "f", "arguments": "[]", "async": True},
        {"type": "function_call_output", "call_id": "slow", "output": "<<915>>"},
    ],
    "chat": [
        {"role": "system", "content": "<<916>>"},
        {"role": "user", "name": "<<917>>", "content": "Hi"},
        {"role": "assistant", "content": ""},
        {"role": "assistant", "reasoning": "<<918>>", "content": "a", "extra_content": "<<919>>"},
        {"role": "assistant", "audio": {"id": "<<920>>"}},
    ],
    "anthropic": [
        {"role": "system", "content": "<<921>>"},
        {"role": "assistant", "content": [{"type": "compaction", "content": "<<922>>"}]},
        {"role": "assistant", "content": [{"type": "text", "text": "a", "citations": CITED}]},
    ],
}


@st.composite
def varied_histories(draw, dialect):
    """A history with what cannot cross as it is, in prompts, in results and between them."""
    history = draw(sound_histories(dialect))
    blocks = [b for m in history if isinstance(m.get("content"), list) for b in m["content"]]
    for holder in history + blocks:
        kind = holder.get("type") or holder["role"]
        if kind == "tool_result":
            holder["is_error"] = draw(st.booleans())
        field = "output" if kind == "function_call_output" else "content"
        takes_parts = kind in ("user", "tool", "tool_result", "function_call_output")
        if takes_parts and isinstance(holder[field], str):
            text = {
                "type": "input_text" if dialect == "responses" else "text",
                "text": holder[field],
            }
            holder[field] = [text, *draw(st.lists(st.sampled_from(CONTENT[dialect]), max_size=2))]
    for item in draw(st.lists(st.sampled_from(ITEMS[dialect]), max_size=4)):
        history.insert(draw(st.integers(0, len(history))), item)
    return history


@pytest.mark.parametrize("histories", [sound_histories, corrupted_histories, varied_histories])
@pytest.mark.parametrize(("dialect", "to"), list(permutations(DIALECTS, 2)))
@settings(seeded, max_examples=30)
@given(st.data())
def test_a_translation_obeys_every_law(histories, dialect, to, data):
    history = data.draw(histories(dialect))
    for law in TRANSLATION_LAWS:
        law(history, dialect, to)
