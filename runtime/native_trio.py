"""trio's half of `native`, apart so that importing turnfold does not import trio."""

import math

import trio


class TrioBell:
    """The `Bell` used under trio."""

    def __init__(self) -> None:
        self._rung: trio.Event | None = None

    def ring(self) -> None:
        """Wake every task that is waiting."""
        if self._rung is not None:
            self._rung.set()
            self._rung = None

    async def wait(self, deadline: float = math.inf) -> None:
        """Wait for a ring, or until the event loop's clock reaches `deadline`."""
        if self._rung is None:
            self._rung = trio.Event()
        if deadline == math.inf:
            await self._rung.wait()
        else:
            with trio.CancelScope(deadline=deadline):
                await self._rung.wait()
