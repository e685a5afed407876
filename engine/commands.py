"""What the engine asks its host to do. Log and reduce a command's intent, then perform it."""

from typing import TypeAlias

from attrs import field, frozen

from turnfold.engine.events import (
    CallClosed,
    CheckStarted,
    Conclusion,
    Consulting,
    Dialing,
    HungUp,
    RequestSent,
    SteerSent,
    ToolStarted,
    ToolStopping,
    TurnEnded,
)
from turnfold.engine.state import Call


@frozen
class Dial:
    """Open a connection, and report `Opened`, `Received` and `Closed` for its attempt."""

    intent: Dialing


@frozen
class HangUp:
    """Drop the connection."""

    intent: HungUp


@frozen
class Send:
    """Send `text` on the connection."""

    intent: RequestSent | SteerSent
    text: str = field(repr=False)


@frozen
class CheckCall:
    """Check the call as its `ToolSpec.check` says, and report `CallChecked` or `ToolFinished`."""

    intent: CheckStarted
    call: Call


@frozen
class RunTool:
    """Run the call's tool, and report `ToolFinished`."""

    intent: ToolStarted
    call: Call


@frozen
class StopTool:
    """Cancel a running tool, and report `ToolStopped`, or `ToolFinished` if it finishes."""

    intent: ToolStopping | CallClosed


@frozen
class Consult:
    """Run the host's step hook, or check the reply against its type, and report `Consulted`."""

    intent: Consulting


@frozen
class Record:
    """Log the intent. There is nothing to perform."""

    intent: CallClosed | TurnEnded | HungUp | Conclusion


@frozen
class Wake:
    """Report `Woke` at time `at`, unless another event comes first. It always comes alone."""

    at: float


Action: TypeAlias = Dial | HangUp | Send | CheckCall | RunTool | StopTool | Consult | Record
Command: TypeAlias = Action | Wake
