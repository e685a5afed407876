"""The record of one pass over a history: what stays, and which result answers which call.

A dialect walks the messages, appends those that stay to `kept`, and reports each call and result.
A sound history is then finished. Blocks that are not sound are rewritten by `settling`.
"""

from collections import deque
from typing import Any, Literal, TypeAlias

from turnfold.engine.history.items import Item
from turnfold.engine.pairing.changes import Change, Fault

IdScope: TypeAlias = Literal["block", "unanswered", "history"]
"""Among which earlier calls a dialect needs an id to be unique."""

Result: TypeAlias = "tuple[Item, int, str, Block | None]"
"""A result, its position, the id that it names, and the block directly behind which it stands."""


class Block:
    """Calls made together. What stands directly behind them is `kept[start:end]`."""

    __slots__ = ("calls", "end", "guests", "sound", "start", "tail")

    def __init__(self) -> None:
        self.calls: list[Call] = []
        self.start = self.end = 0
        self.sound = True
        self.guests: list[Item] | None = None
        """Results of long-running calls, which may stand here."""
        self.tail: list[Item] | None = None
        """Other content that shares a message with the results."""


class Call:
    """One call and the results found for it."""

    __slots__ = ("block", "earlier", "id", "item", "key", "late", "position", "results", "running")

    def __init__(self, item: Item, position: int, key: str, block: Block, earlier: "Call | None"):
        self.item = item
        self.position = position
        self.key = self.id = key
        """`key` is the id in the input, and `id` the one in the output."""
        self.block = block
        self.earlier = earlier
        """The previous call with the same key."""
        self.results: tuple[Result, ...] | list[Result] = ()
        self.running = False
        """Whether results may come at any later point, or never."""
        self.late: list[Item] | None = None
        """The results that did come later."""


class Ledger:
    """Pairs results with calls as they come, and sets aside those that need hindsight."""

    def __init__(self, *, chained: bool = False, stored: bool = True) -> None:
        self.chained = chained
        self.stored = stored
        self.kept: list[Item] = []
        self.blocks: list[Block] = []
        self.changes: list[Change] = []
        self.strays: list[tuple[Result, Call | None]] = []
        """Results that found no waiting call, each with the last call of that id before it."""
        self._latest: dict[str, Call] = {}
        self._namesakes: dict[str, deque[Call]] = {}
        self._reserved: set[str] = set()
        self._serial = 0

    def note(self, fault: Fault, position: int, key: str = "", removed: Any = None) -> None:
        """Reports a change."""
        self.changes.append(Change(fault, position, key or None, removed))

    def open_block(self) -> Block:
        """Begins a group of calls."""
        block = Block()
        self.blocks.append(block)
        return block

    def call(
        self, item: Item, position: int, key: str, block: Block, scope: IdScope, well_formed: object
    ) -> Call:
        """Records a call. Its `id` differs from `key` if it needs a new one."""
        earlier = self._latest.get(key)
        call = self._latest[key] = Call(item, position, key, block, earlier)
        block.calls.append(call)
        taken = key in self._reserved
        if earlier is not None:
            if earlier.block is block:
                self._namesakes.setdefault(key, deque([earlier])).append(call)
                taken = True
            else:
                self._namesakes.pop(key, None)
                waiting = not (earlier.results or earlier.late)
                taken = taken or scope == "history" or (scope == "unanswered" and waiting)
                if waiting and earlier.running:  # no placeholder will ever free its id
                    self._reserved.add(key)
        if taken or not well_formed:
            call.id = self._new_id()
            block.sound = False
            self.note("repeated_call_id" if well_formed else "bad_call_id", position, key)
        return call

    def result(self, item: Item, position: int, key: str, behind: Block | None) -> Call | None:
        """Records a result, and returns its call if that was waiting for one."""
        call = self._latest.get(key)
        if self._namesakes and (queue := self._namesakes.get(key)):
            call = queue.popleft()
        if call is None or call.results:
            self.strays.append(((item, position, key, behind), call))
            call = None
        else:
            call.results = ((item, position, key, behind),)
            if call.block is behind:
                return call
            call.block.sound = False
        if behind is not None:
            behind.sound = False
        return call

    def running_call(self, key: str) -> Call | None:
        """Returns the long-running call that a result with this id would belong to."""
        call = self._latest.get(key)
        return call if call and call.running and not self._namesakes.get(key) else None

    def late_result(self, item: Item, call: Call | None, behind: Block | None) -> None:
        """Records a result that may stay where it is."""
        if call is not None:
            call.late = call.late or []
            call.late.append(item)
        if behind is not None:
            behind.guests = behind.guests or []
            behind.guests.append(item)

    def knows(self, key: str) -> bool:
        """Says whether a call with this id has been seen."""
        return key in self._latest

    def close(self) -> None:
        """Unlinks blocks from their calls, so that both are freed without the cycle collector."""
        for block in self.blocks:
            block.calls.clear()

    def _new_id(self) -> str:
        while True:
            self._serial += 1
            new_id = f"call_renamed_{self._serial}"
            if new_id not in self._latest:
                self._reserved.add(new_id)
                return new_id
