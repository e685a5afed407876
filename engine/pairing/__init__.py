"""Keeping every tool call beside its result, in a live session and in a broken transcript."""

from turnfold.engine.pairing.changes import Change, Fault
from turnfold.engine.pairing.histories import (
    Repaired,
    admit,
    check,
    pair,
    pending_calls,
    repair,
    without_reasoning,
)
from turnfold.engine.pairing.mending import UNKNOWN_OUTCOME
from turnfold.engine.pairing.trimming import trim
from turnfold.engine.pairing.validation import detect
from turnfold.engine.results import ToolCall

__all__ = [
    "UNKNOWN_OUTCOME",
    "Change",
    "Fault",
    "Repaired",
    "ToolCall",
    "admit",
    "check",
    "detect",
    "pair",
    "pending_calls",
    "repair",
    "trim",
    "without_reasoning",
]
