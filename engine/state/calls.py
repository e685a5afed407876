"""The state of a tool call, and of all the calls of one response."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Literal, TypeAlias, overload

from attrs import Factory, frozen

from turnfold.engine.events import CloseReason
from turnfold.engine.results import Result, ToolCall
from turnfold.engine.settings import Gate
from turnfold.engine.state.copying import evolve

CallStatus: TypeAlias = Literal["pending", "running", "stopping", "unknown", "finished"]

_CHUNK = 64


@frozen(slots=False)
class Call:
    """One tool call and how far it has come."""

    key: str
    """Unique, and the same after a crash. It names the session, the response and the position."""
    request: ToolCall
    status: CallStatus = "pending"
    gate: Gate | None = None
    approved: bool = False
    started_at: float | None = None
    rerun: bool = False
    """Whether an earlier run, of unknown outcome, came before the latest start."""
    skip_reason: CloseReason | None = None
    """Why it is to get a placeholder and not to run."""
    result: Result | None = None
    check: Literal["due", "running", "waived"] | None = None
    """How far the host's check has come. "waived" means that it found no need for approval."""
    began_at: float | None = None
    """When its tool really began, if the host reports that."""
    crashes: int = 0
    """How many writers died while it was running."""

    @property
    def name(self) -> str:
        """The tool's name."""
        return self.request.name

    @property
    def arguments(self) -> str:
        """The arguments as the model wrote them."""
        return self.request.arguments

    @property
    def executing(self) -> bool:
        """Whether its tool is at work in this process."""
        return self.status == "running" or self.status == "stopping"

    @property
    def unchecked(self) -> bool:
        """Whether the host has yet to check it."""
        return self.check in ("due", "running") and not (self.result or self.skip_reason)


@frozen(repr=False, eq=False)
class Calls(Sequence[Call]):
    """One response's calls, in the model's order. It compares as a tuple of them does.

    A response may hold thousands, so nothing that is done for each call walks the others.
    """

    chunks: tuple[tuple[Call, ...], ...] = ()
    positions: dict[str, int] = Factory(dict)
    executing: tuple[Call, ...] = ()
    """Those whose tools are at work, in order."""
    settled: int = 0
    """How many at the start have a result, or are at work."""
    checked: int = 0
    """How many at the start need no check."""

    @property
    def next_up(self) -> Call | None:
        """The first that has no result and is not at work."""
        return self[self.settled] if self.settled < len(self) else None

    @property
    def next_unchecked(self) -> Call | None:
        """The first that the host has yet to check."""
        return self[self.checked] if self.checked < len(self) else None

    def get(self, key: str) -> Call | None:
        """Returns the call with this key."""
        return self[self.positions[key]] if key in self.positions else None

    def replaced(self, call: Call) -> "Calls":
        """Returns these calls with `call` in place of the one that has its key."""
        position = self.positions[call.key]
        number, offset = divmod(position, _CHUNK)
        chunk = (*self.chunks[number][:offset], call, *self.chunks[number][offset + 1 :])
        executing = [other for other in self.executing if other.key != call.key]
        if call.executing:
            executing = sorted([*executing, call], key=lambda each: self.positions[each.key])
        return Calls(
            (*self.chunks[:number], chunk, *self.chunks[number + 1 :]),
            self.positions,
            tuple(executing),
            self.settled if call.result or call.executing else min(self.settled, position),
            self.checked,
        ).counted()

    def counted(self) -> "Calls":
        """Returns these calls with `settled` and `checked` moved on as far as they go."""
        settled, checked = self.settled, self.checked
        while settled < len(self) and (self[settled].result or self[settled].executing):
            settled += 1
        while checked < len(self) and not self[checked].unchecked:
            checked += 1
        return evolve(self, settled=settled, checked=checked)

    @overload
    def __getitem__(self, index: int) -> Call: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[Call, ...]: ...
    def __getitem__(self, index: int | slice) -> Call | tuple[Call, ...]:
        if isinstance(index, slice):
            return tuple(self)[index]
        number, offset = divmod(range(len(self))[index], _CHUNK)
        return self.chunks[number][offset]

    def __iter__(self) -> Iterator[Call]:
        return chain(*self.chunks)

    def __len__(self) -> int:
        return len(self.positions)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (Calls, tuple)) and tuple(self) == tuple(other)

    def __repr__(self) -> str:
        return repr(tuple(self))


def calls_of(given: Iterable[Call]) -> Calls:
    """Returns the given calls as `Calls`."""
    if type(given) is Calls:
        return given
    calls = tuple(given)
    return Calls(
        tuple(calls[start : start + _CHUNK] for start in range(0, len(calls), _CHUNK)),
        {call.key: position for position, call in enumerate(calls)},
        tuple(call for call in calls if call.executing),
    ).counted()
