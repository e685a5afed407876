"""A simulated provider for tests: scripted, strict, and able to fail in every known way.

Names load on first use, because pytest imports this package for its plugin in every project.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
    from turnfold.testing.steps import (
        Answer,
        Call,
        Compact,
        Frames,
        Incomplete,
        PauseTurn,
        Say,
        Step,
    )
else:

    def __getattr__(name: str) -> object:
        homes = ("faults", "steps", "request", "script", "provider") if name in __all__ else ()
        for home in homes:
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return list(__all__)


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
