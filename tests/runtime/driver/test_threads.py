"""The hop to a store's thread, under each event loop."""

import asyncio
import threading
from contextvars import ContextVar

import anyio
import pytest

from support.loops import anyio_backend as anyio_backend
from turnfold.driver.threads import Threads

pytestmark = pytest.mark.anyio


async def test_work_has_the_callers_context_and_may_run_a_loop_of_its_own():
    user = ContextVar("user")
    user.set("ada")

    async def look():
        return user.get(), threading.current_thread() is threading.main_thread()

    assert await Threads(1).run(lambda: anyio.run(look)) == ("ada", False)


async def test_an_error_comes_back_and_frees_its_thread():
    threads = Threads(1)
    with pytest.raises(ZeroDivisionError):
        await threads.run(lambda: 1 / 0)
    assert await threads.run(int) == 0


async def test_work_past_the_limit_waits_for_a_thread():
    threads, began, both, release = Threads(2), [], threading.Barrier(3), threading.Event()

    def hold():
        both.wait(30)
        release.wait(30)

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(threads.run, hold)
        tasks.start_soon(threads.run, hold)
        await anyio.to_thread.run_sync(both.wait, 30)
        tasks.start_soon(threads.run, lambda: began.append(release.is_set()))
        await anyio.wait_all_tasks_blocked()
        release.set()
    assert began == [True]


@pytest.mark.parametrize("anyio_backend", ["asyncio", ("asyncio", {"use_uvloop": True})])
async def test_asyncios_own_cancellation_waits_for_the_work():
    began, release = threading.Event(), threading.Event()
    task = asyncio.create_task(Threads(1).run(lambda: (began.set(), release.wait(30))))
    await asyncio.to_thread(began.wait, 30)
    for _ in range(3):
        task.cancel()
        await asyncio.sleep(0)
    assert not task.done()
    release.set()
    await asyncio.wait([task])
    assert task.cancelled()
