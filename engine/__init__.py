"""The pure core: events, state, and the two functions that hold all the judgement.

    reduce(state, event) -> state       what is true now
    decide(state)        -> commands    what to do next

Nothing here does I/O, reads a clock or draws a random number.
"""

from turnfold.engine import asking, commands, events
from turnfold.engine.close import Close
from turnfold.engine.decisions import decide
from turnfold.engine.events import FORMAT, Event
from turnfold.engine.inspection.overview import receipt_in
from turnfold.engine.log.codec import decode, encode
from turnfold.engine.policy.outcomes import receipt
from turnfold.engine.reducer import advance, fold, reduce, stamp
from turnfold.engine.settings import Settings, ToolSpec
from turnfold.engine.state import State
from turnfold.engine.transitions.receipts import Receipt

__all__ = [
    "FORMAT",
    "Close",
    "Event",
    "Receipt",
    "Settings",
    "State",
    "ToolSpec",
    "advance",
    "asking",
    "commands",
    "decide",
    "decode",
    "encode",
    "events",
    "fold",
    "receipt",
    "receipt_in",
    "reduce",
    "stamp",
]
