"""One pass over a history of Responses items."""

from turnfold.engine.dialects.responses.items import (
    OUTPUT_OF,
    OUTPUTS,
    addressed,
    answered_id,
    can_lose_id,
    fits,
    from_model,
    id_field,
    is_hosted,
    mend_call,
    needs_reasoning,
)
from turnfold.engine.history.items import Item
from turnfold.engine.pairing.ledger import Block, Ledger
from turnfold.engine.pairing.mending import as_text, without
from turnfold.engine.results import APPROVAL

_LONGEST_ID = 64
_ID_PREFIX = {"function_call": "fc", "custom_tool_call": "ctc", "message": "msg"}
_TEXT_OR_PARTS = ("function_call_output", "custom_tool_call_output")


def scan(messages: list[Item], ledger: Ledger) -> None:
    """Enters a history into the ledger."""
    _Scan(ledger).run(messages)


class _Scan:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._open: Block | None = None
        """The calls that only outputs have followed so far."""
        self._reasoning: list[tuple[int, Item]] = []
        """Reasoning that stays only if the model's output comes next."""
        self._bereft = False
        """Whether the reasoning that led to the next items is gone."""
        self._by_id: dict[str, Item] = {}
        self._hosted: set[str] = set()
        self._local_shell_ids: dict[str, str] = {}

    def run(self, items: list[Item]) -> None:
        for position, given in enumerate(items):
            kind = given.get("type") or "message"
            item = given if given.get("id") is None else self._check_id(given, kind, position)
            if item is None:
                continue
            if kind in OUTPUTS:
                self._output(item, kind, position)
            elif kind == "reasoning":
                self._hold(item, position, item is not given)
            elif kind in OUTPUT_OF and not is_hosted(item):
                self._call(item, kind, position)
            elif kind == "message" and "role" in item and item.get("content") in (None, []):
                self._ledger.note("empty_message", position, "", given)
            else:
                if kind == "shell_call":
                    self._hosted.add(as_text(item.get("call_id")))
                self._keep(item)
        self._release(followed=False)

    def _check_id(self, item: Item, kind: str, position: int) -> Item | None:
        """Returns the item, without its id if that would be refused; `None` if it has to go."""
        if kind == "local_shell_call_output":  # its id is that of the call
            return item
        given = item["id"]
        prefix = _ID_PREFIX.get(kind, "") if "role" in item or kind != "message" else ""
        usable = type(given) is str and 0 < len(given) <= _LONGEST_ID and given.startswith(prefix)
        if usable and given in self._by_id:
            if item == self._by_id[given]:
                self._ledger.note("repeated_item", position, "", item)
                return None
            usable = False
        elif usable:
            self._by_id[given] = item
        if kind == APPROVAL:  # its id is a call id too, and is judged as one
            return item
        if usable and not (self._bereft and kind != "reasoning" and needs_reasoning(item)):
            return item
        if can_lose_id(item):
            self._ledger.note("bad_item_id", position, "", given)
            return without(item, "id")
        self._ledger.note("unusable_item", position, "", item)
        self._bereft |= kind == "reasoning"
        return None

    def _hold(self, item: Item, position: int, lost_id: bool) -> None:
        if self._ledger.stored or item.get("encrypted_content"):
            self._reasoning.append((position, item))
            self._open = None
            self._bereft = lost_id
        else:
            self._ledger.note("unsigned_reasoning", position, "", item)
            self._bereft = True

    def _release(self, *, followed: bool) -> None:
        for position, item in self._reasoning:
            if followed:
                self._ledger.kept.append(item)
            else:
                self._ledger.note("stranded_reasoning", position, "", item)
                self._by_id.pop(item.get("id", ""), None)
                self._bereft = True
        self._reasoning.clear()

    def _keep(self, item: Item) -> None:
        """Keeps an item that is neither a call nor an answer to one."""
        kept = self._ledger.kept
        if self._bereft and kept and from_model(kept[-1]) and not from_model(item):
            self._bereft = False
        if self._reasoning:
            self._release(followed=from_model(item))
        self._open = None
        kept.append(item)

    def _call(self, item: Item, kind: str, position: int) -> None:
        ledger, block = self._ledger, self._open
        if self._reasoning:
            self._release(followed=True)
        if block is None or block.end > block.start:
            block = self._open = ledger.open_block()
        field = id_field(kind)
        given = item.get(field)
        key = given if type(given) is str else as_text(given)
        mended = mend_call(item, position, key, ledger.note)
        well_formed = key is given and 0 < len(key) <= _LONGEST_ID
        if kind == APPROVAL and self._by_id.get(key) is not item:
            well_formed = False
        call = ledger.call(mended, position, key, block, "unanswered", well_formed)
        call.running = item.get("async") is True
        if call.id is not key:
            mended = {**mended, field: call.id}
        elif mended is not item:
            block.sound = False
        if kind == "local_shell_call" and item.get("id"):
            self._local_shell_ids[item["id"]] = key
        self._hosted.discard(key)
        ledger.kept.append(mended)
        block.start = block.end = len(ledger.kept)

    def _output(self, item: Item, kind: str, position: int) -> None:
        ledger, behind = self._ledger, self._open
        given = answered_id(item)
        key = given if type(given) is str else as_text(given)
        if kind in _TEXT_OR_PARTS:
            if not isinstance(item.get("output"), (str, list)):
                ledger.note("bad_result", position, key, item)
                item = {**item, "output": as_text(item.get("output"))}
        elif is_hosted(item) or (kind == "shell_call_output" and key in self._hosted):
            self._keep(item)
            return
        elif kind == "local_shell_call_output":
            key = self._local_shell_ids.get(key, key)
        self._bereft = self._bereft and not behind

        call = ledger.running_call(key)
        if call and call.block is behind and not (call.results or call.late):
            call = None  # answered at once, like any other
        # An output may have a tool's name in place of a call.
        free = (given is None and "name" in item) or (ledger.chained and not ledger.knows(key))
        if call or free:
            fitted = addressed(item, call.item, call.id) if call else item
            if call and fitted is not item and call.id == call.key:
                ledger.note("bad_result", position, key, item)
            item = fitted
            ledger.late_result(item, call, behind)
            if behind is None:
                self._keep(item)
        elif (call := ledger.result(item, position, key, behind)) and not (
            key is given and fits(item, call.item)
        ):
            call.block.sound = call.block.sound and addressed(item, call.item, call.id) is item
        if behind:
            ledger.kept.append(item)
            behind.end += 1
