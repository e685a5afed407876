"""Holds back the frames of deltas that have been shown, until the log's next append.

A real model sends its deltas one at a time. To make each an event, a state and a record would cost
more than all else that is done with it. Frames feed only the draft, so they can wait for company.
"""

from collections.abc import Sequence

from attrs import Factory, define

from turnfold.engine.events import Received
from turnfold.engine.reducer import reduce, stamp
from turnfold.engine.state import State

LARGEST_BATCH = 3 << 10
"""Characters. Held frames are parsed twice, so a larger batch is worth an event of its own."""

_MOST_CHARACTERS = 64 << 10


@define
class HeldFrames:
    """Frames that came after `state`, the last of them at time `at`."""

    state: State
    frames: list[str] = Factory(list)
    at: float = 0.0
    size: int = 0

    def add(self, frames: Sequence[str], at: float) -> bool:
        """Adds frames, and says whether there is room for more."""
        self.frames += frames
        self.at = at
        self.size += sum(map(len, frames))
        return self.size < _MOST_CHARACTERS

    def event(self) -> Received:
        """Returns the event that they will be."""
        return Received(self.state.connection.attempt, tuple(self.frames))

    def state_after(self) -> State:
        """Returns the state with these frames read. It changes nothing, so any thread may ask."""
        return reduce(self.state, stamp(self.state, self.event(), self.at))
