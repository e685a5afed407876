"""A log as format 1 wrote it. The sample is never regenerated: later releases must open it."""

import json
import shutil
from pathlib import Path

import pytest

from support.sessions import session_with
from turnfold import FormatTooNew, Usage
from turnfold.engine import decode, fold
from turnfold.engine.checksum import seal
from turnfold.engine.events import Conclusion
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import EVENT_TYPES
from turnfold.testing import SimulatedProvider

SAMPLE = Path(__file__).with_name("format-1.jsonl")
RECORDS = SAMPLE.read_text().splitlines()


def test_the_sample_has_every_event_of_its_format():
    later = {name for name, kind in EVENT_TYPES.items() if issubclass(kind, Conclusion)}
    assert len({json.loads(record)["type"] for record in RECORDS} - later) == 27


def test_it_verifies_and_folds_to_the_same_conversation():
    assert verify(map(decode, RECORDS)) is None
    state = fold(map(decode, RECORDS))
    assert (len(state.history), state.usage) == (14, Usage(350, 30))
    assert state.history[5]["output"][0]["text"] == "2 kg, café"
    assert state.turn.response.text == "Briefly."


@pytest.mark.trio
async def test_it_can_be_continued(tmp_path):
    shutil.copy(SAMPLE, tmp_path / "s.jsonl")
    provider = SimulatedProvider()
    async with session_with(provider, store=tmp_path) as session:
        await session.send("Again")
    assert provider.requests[0].user_texts == ["Weigh it", "Stop", "Shorter", "Again"]


@pytest.mark.trio
async def test_a_newer_format_is_refused_by_name_and_left_alone(tmp_path):
    newer = seal(f'{{"seq":{len(RECORDS) + 1},"at":1e9,"type":"Resumed","format":3}}')
    content = "\n".join([*RECORDS, newer, ""])
    (tmp_path / "s.jsonl").write_text(content)
    with pytest.raises(FormatTooNew, match="format 3"):
        async with session_with(SimulatedProvider(), store=tmp_path):
            pass
    assert (tmp_path / "s.jsonl").read_text() == content
