"""Opens a service: checks the arguments, connects, and starts its tasks."""

import math
from collections.abc import AsyncIterator, Mapping
from contextlib import ExitStack, asynccontextmanager
from os import PathLike

import anyio

from turnfold.engine.errors import UsageError
from turnfold.replay.reading import StoreLike, opened
from turnfold.service.client import Service
from turnfold.service.hub import Hub
from turnfold.service.runs import Options, checked
from turnfold.service.worker import Worker
from turnfold.stores.serving import ServingStore


@asynccontextmanager
async def open_service(
    store: StoreLike,
    options: Options | None = None,
    *,
    max_turns: int = 100,
    linger: float = 30,
    grace: float = 30,
) -> AsyncIterator[Service]:
    """Opens the service in a `postgresql://` database or a `*.db` file, under trio or asyncio.

    `options` are the keywords of `open_session`, or a function of a session's id and metadata that
    gives them. With `None`, this process runs no turns. Otherwise it runs up to `max_turns` at
    once, and keeps a session open for `linger` seconds after its turn.

    When the block ends, running tools have `grace` seconds to finish, and other workers take over.
    """
    if isinstance(options, Mapping):
        checked(options)
    elif options is not None and not callable(options):
        raise UsageError("options must be a dict of open_session's keywords, a function or None")
    if type(max_turns) is not int or not 0 < max_turns < 2**31:
        raise UsageError(f"max_turns must be a whole number above 0, not {max_turns!r}")
    for name, seconds in (("linger", linger), ("grace", grace)):
        if not isinstance(seconds, (int, float)) or not 0 <= seconds <= math.inf:
            raise UsageError(f"{name} must be 0 or more seconds, not {seconds!r}")

    with ExitStack() as stack:
        source = stack.enter_context(opened(store))
        if not isinstance(source, ServingStore):
            what = "a folder" if isinstance(store, (str, PathLike)) else type(source).__name__
            raise UsageError(
                f"{what} cannot serve, since it has no mailbox: give a postgresql:// URL, "
                "or a file that ends in .db for the processes of one machine"
            )
        hub = Hub(source)
        stack.callback(hub.close)
        await hub.connect()
        worker = None if options is None else Worker(hub, options, max_turns, linger, grace)
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(hub.run)
                if worker:
                    tasks.start_soon(worker.run)
                try:
                    yield Service(hub, options)
                finally:
                    (worker or hub).stop()
        except BaseExceptionGroup as group:
            error = group if group.exceptions[1:] else group.exceptions[0]
            raise error from error.__cause__  # as the block raised it, and not in a group
