"""A simulated provider for tests: scripted, strict, and able to fail in every known way."""

from turnfold.testing.faults import (
    AgeLimit,
    DeadPeer,
    Done,
    Drop,
    Error,
    Failed,
    Fault,
    ForgetParent,
    HandshakeFault,
    Hold,
    Insert,
    Junk,
    NoOutput,
    Refuse,
    Stall,
)
from turnfold.testing.provider import SimulatedProvider
from turnfold.testing.request import Handshake, Rejection, Request, Result
from turnfold.testing.script import Script, echo
from turnfold.testing.steps import Answer, Call, Compact, Frames, Incomplete, PauseTurn, Say, Step

__all__ = [
    "AgeLimit",
    "Answer",
    "Call",
    "Compact",
    "DeadPeer",
    "Done",
    "Drop",
    "Error",
    "Failed",
    "Fault",
    "ForgetParent",
    "Frames",
    "Handshake",
    "HandshakeFault",
    "Hold",
    "Incomplete",
    "Insert",
    "Junk",
    "NoOutput",
    "PauseTurn",
    "Refuse",
    "Rejection",
    "Request",
    "Result",
    "Say",
    "Script",
    "SimulatedProvider",
    "Stall",
    "Step",
    "echo",
]
