"""The task that a send or a heartbeat runs in, under each event loop."""

import anyio
import pytest

from support.loops import anyio_backend as anyio_backend
from turnfold.transports.tasks import in_background

pytestmark = pytest.mark.anyio


async def test_a_task_begins_and_ends_inside_the_block():
    seen = []

    async def job():
        try:
            await anyio.sleep_forever()
        finally:
            seen.append("ended")

    async with in_background(job):
        pass
    assert seen == ["ended"]


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_shield_holds_and_cancellation_persists_after_it(cancelled):
    seen = []

    async def job():
        try:
            with anyio.CancelScope(shield=True):
                await anyio.wait_all_tasks_blocked()  # which a spinning group would never be
                seen.append("shielded")
            await anyio.sleep_forever()
        finally:
            await anyio.sleep_forever()

    with anyio.CancelScope() as outer:
        async with in_background(job):
            if cancelled:
                outer.cancel()
                await anyio.sleep_forever()
    assert seen == ["shielded"]


@pytest.mark.parametrize("raiser", ["task", "block"])
async def test_an_exception_comes_out_bare_with_its_own_context(raiser):
    async def fail():
        try:
            raise OSError
        except OSError:
            raise KeyError  # noqa: B904

    jobs = (fail, anyio.sleep_forever) if raiser == "task" else (anyio.sleep_forever, fail)
    with pytest.raises(KeyError) as caught:
        async with in_background(jobs[0]):
            await jobs[1]()
    assert type(caught.value.__context__) is OSError


async def test_a_cancellation_from_outside_comes_out_bare():
    with anyio.CancelScope() as outer, pytest.raises(anyio.get_cancelled_exc_class()):
        async with in_background(anyio.sleep_forever):
            outer.cancel()
            await anyio.sleep_forever()
