"""A simulated provider for tests, which follows a script, rejects bad requests and injects faults.

Names load on first use, because pytest imports this package for its plugin in every project.
"""

# ruff: noqa: F403, F405
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnfold.testing.faults import *
    from turnfold.testing.provider import *
    from turnfold.testing.quirks import *
    from turnfold.testing.request import *
    from turnfold.testing.script import *
    from turnfold.testing.steps import *
else:

    def __getattr__(name: str) -> object:
        modules = ("quirks", "faults", "steps", "request", "script", "provider")
        for home in modules if name in __all__ else ():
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
    "EndWith",
    "Endless",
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
    "KeepAlive",
    "NoOutput",
    "Omit",
    "PauseTurn",
    "PlainJson",
    "Refuse",
    "Rejection",
    "Repeat",
    "Request",
    "Result",
    "Rewrite",
    "Rule",
    "Say",
    "Script",
    "SimulatedProvider",
    "Stall",
    "Step",
    "Together",
    "Tokens",
    "echo",
]
