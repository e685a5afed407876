"""The states of sessions that other processes own. The last few are kept, to read on from."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnfold.engine.reducer import fold
from turnfold.engine.state import State
from turnfold.service.following import Follower
from turnfold.service.hub import Bell, Hub
from turnfold.stores.names import key_of
from turnfold.stores.serving import Tail

_KEPT = 128


class Folding:
    """Folds a session's log as it grows."""

    bell: Bell

    def __init__(self, hub: Hub, session: str) -> None:
        self._follower = Follower(hub, session)
        self._state = State()

    async def next(self) -> tuple[State, Tail]:
        """Waits for a sign of change, and returns the state and the mailbox of one instant."""
        await self.bell.wait()
        while True:
            tail, events = await self._follower.read(self.bell)
            if events is None or (tail.more and not self._state.seq):
                self._state = await self._follower.start(self.bell, fold)
                continue
            self._state = fold(events, self._state)
            if not tail.more:
                return self._state, tail


class States:
    """Lends out foldings, so that a session's log is not read again for each of its replies."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._kept: dict[str, Folding] = {}

    @contextmanager
    def following(self, session: str) -> Iterator[Folding]:
        """Gives a folding whose first `next` does not wait."""
        with self._hub.listening(key_of(session)) as bell:
            folding = self._kept.pop(session, None) or Folding(self._hub, session)
            folding.bell = bell
            bell.ring()
            yield folding
        self._kept[session] = folding
        if len(self._kept) > _KEPT:
            del self._kept[next(iter(self._kept))]

    def forget(self, session: str) -> None:
        """Drops what is kept of a session."""
        self._kept.pop(session, None)
