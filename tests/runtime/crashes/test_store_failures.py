"""A session meets a store that fails, or a log that is torn or damaged."""

import errno
from itertools import count

import pytest

from support.postgres import drop_connections, fresh_schema
from support.trials import Trial, in_memory, log_of, two_steps
from turnfold import LogDamaged, StoreError
from turnfold.engine import events
from turnfold.stores import MemoryStore
from turnfold.testing import SimulatedProvider

pytestmark = pytest.mark.anyio


class FillingStore(MemoryStore):
    """Has room for so many appends."""

    def __init__(self, room):
        super().__init__()
        self.room = room

    def open(self, session):
        writer = super().open(session)
        append = writer.append

        def append_if_room(*arguments, **options):
            self.room -= 1
            if self.room < 0:
                raise OSError(errno.ENOSPC, "No space left on device")
            append(*arguments, **options)

        writer.append = append_if_room
        return writer


async def test_no_effect_follows_any_failed_append():
    for room in count(1):
        provider, store = SimulatedProvider(two_steps), FillingStore(room)
        trial = Trial(provider)
        try:
            await trial.run(store=store, **in_memory(provider))
        except StoreError as error:
            assert "No space left" in str(error)
        else:
            break
        logged = [type(event) for event in log_of(store)]
        assert store.room == -1, "a failed append is not tried again"
        assert len(trial.ran) <= logged.count(events.ToolStarted)
        assert len(provider.requests) <= logged.count(events.RequestSent)
    assert store.room >= 0, "no failure went unreported"
    assert room > 5


async def test_lost_database():
    with fresh_schema() as url, SimulatedProvider(two_steps) as provider:
        trial = Trial(provider)

        def step(n: int) -> str:
            trial.ran.append(n)
            drop_connections(url)
            return f"did {n}"

        async with trial.open(store=url, tools=[step]) as session:
            with pytest.raises(StoreError):
                await session.send("Go")
            with pytest.raises(StoreError):
                await session.resume()
        assert (trial.ran, len(provider.requests)) == ([1], 1)
        async with trial.open(store=url) as session:
            assert (await session.resume()).text == "All done."
    assert trial.ran == [1, 2]


@pytest.fixture
async def finished(tmp_path):
    """A trial whose turn is over, the options that open it again, and its log file."""
    trial = Trial(SimulatedProvider(two_steps))
    options = {"store": tmp_path, **in_memory(trial.provider)}
    await trial.run(**options)
    return trial, options, tmp_path / "trial.jsonl"


async def test_torn_last_record(finished, caplog):
    trial, options, path = finished
    whole = path.read_bytes()
    path.write_bytes(whole[: whole.index(b"TurnEnded") + 4])
    async with trial.open(**options) as session:
        assert (await session.resume()).text == "All done."
    assert "torn" in caplog.text
    assert path.with_suffix(".torn").read_text().strip().endswith('"Turn')
    assert (trial.ran, len(trial.provider.requests)) == ([1, 2], 3)


DAMAGE = {
    "altered": lambda line: line.replace(b'"at":', b'"at":1'),
    "cut": lambda line: line[:20] + b"\n",
    "removed": lambda _: b"",
    "not_text": lambda _: b"\x00\xff\xfe\n",
}


@pytest.mark.parametrize("kind", DAMAGE)
async def test_damage_in_the_middle(kind, finished):
    trial, options, path = finished
    lines = path.read_bytes().splitlines(keepends=True)
    lines[6] = DAMAGE[kind](lines[6])
    path.write_bytes(damaged := b"".join(lines))
    for _ in range(2):  # the second opening shows that the first let go of the session
        with pytest.raises(LogDamaged, match="record 7 of session 'trial'"):
            await trial.run(**options)
    assert path.read_bytes() == damaged
    assert len(trial.provider.requests) == 3
