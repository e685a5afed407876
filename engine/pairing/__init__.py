"""Keeping every tool call beside its result, in a live session and in a broken transcript."""

from turnfold.engine.pairing.calls import ToolCall
from turnfold.engine.pairing.changes import Change, Fault
from turnfold.engine.pairing.live import admit, answer, without_reasoning
from turnfold.engine.pairing.offline import Repaired, check, pending_calls, repair
from turnfold.engine.pairing.placeholders import UNKNOWN_OUTCOME
from turnfold.engine.pairing.survey import detect
from turnfold.engine.pairing.trimming import trim

__all__ = [
    "UNKNOWN_OUTCOME",
    "Change",
    "Fault",
    "Repaired",
    "ToolCall",
    "admit",
    "answer",
    "check",
    "detect",
    "pending_calls",
    "repair",
    "trim",
    "without_reasoning",
]
