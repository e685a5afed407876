"""Waking tasks, under each event loop."""

import anyio
import anyio.lowlevel
import pytest

from support.loops import anyio_backend as anyio_backend
from turnfold.transports.wakeups import new_wakeup

pytestmark = pytest.mark.anyio


async def let_others_run():
    for _ in range(10):
        await anyio.lowlevel.checkpoint()


async def test_it_wakes_those_who_wait_and_remembers_nothing():
    wakeup, woken = new_wakeup(), []

    async def sleeper(name, scope):
        with scope:
            await wakeup.wait()
            woken.append(name)

    wakeup.notify()
    async with anyio.create_task_group() as tasks:
        scopes = {name: anyio.CancelScope() for name in "abc"}
        for name, scope in scopes.items():
            tasks.start_soon(sleeper, name, scope)
        await let_others_run()
        scopes["b"].cancel()
        await let_others_run()
        assert woken == []
        wakeup.notify()
    assert sorted(woken) == ["a", "c"]


async def test_a_deadline_ends_the_wait():
    with anyio.move_on_after(60) as patience:
        await new_wakeup().wait(anyio.current_time() - 1)
    assert not patience.cancelled_caught


async def test_a_task_that_is_woken_without_pause_can_be_cancelled():
    wakeup, wakes = new_wakeup(), 0

    async def notify_for_ever():
        while True:
            wakeup.notify()
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        for _ in range(2):  # one on each side of the cancellation, in the loop's order
            tasks.start_soon(notify_for_ever)
        with anyio.CancelScope() as scope:
            while wakes < 1000:
                await wakeup.wait()
                wakes += 1
                scope.cancel()
        tasks.cancel_scope.cancel()
    assert scope.cancelled_caught
