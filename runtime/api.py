"""The names that `turnfold` exports."""

from turnfold.connection import Connection, open_connection
from turnfold.driver.readers import Stream
from turnfold.driver.tool_runner import current_call
from turnfold.engine.dialects.errors import error_details
from turnfold.engine.errors import (
    FormatTooNew,
    LogDamaged,
    NotConnected,
    SessionBusy,
    SessionClosed,
    SessionNotFound,
    StoreError,
    TranscriptError,
    TurnfoldError,
    UsageError,
)
from turnfold.engine.pairing import Change, Repaired, check, repair, trim
from turnfold.engine.results import Failure, Image, Result, Usage
from turnfold.engine.settings import RetryPolicy
from turnfold.engine.state import Call, State
from turnfold.engine.updates import (
    CallFinished,
    CallStarted,
    ConnectionChanged,
    Discard,
    OtherFrame,
    ReasoningDelta,
    Reply,
    ResponseFinished,
    TextDelta,
    TurnFinished,
    Update,
)
from turnfold.errors import (
    ConnectionFailed,
    OutputInvalid,
    ProviderError,
    RetriesExhausted,
    StepLimitReached,
    TurnFailed,
)
from turnfold.opening import open_session
from turnfold.session import Session
from turnfold.stores.transcripts import load_transcript
from turnfold.tools.definitions import Tool, external_tool, tool
from turnfold.transports import Tls

__all__ = [
    "Call",
    "CallFinished",
    "CallStarted",
    "Change",
    "Connection",
    "ConnectionChanged",
    "ConnectionFailed",
    "Discard",
    "Failure",
    "FormatTooNew",
    "Image",
    "LogDamaged",
    "NotConnected",
    "OtherFrame",
    "OutputInvalid",
    "ProviderError",
    "ReasoningDelta",
    "Repaired",
    "Reply",
    "ResponseFinished",
    "Result",
    "RetriesExhausted",
    "RetryPolicy",
    "Session",
    "SessionBusy",
    "SessionClosed",
    "SessionNotFound",
    "State",
    "StepLimitReached",
    "StoreError",
    "Stream",
    "TextDelta",
    "Tls",
    "Tool",
    "TranscriptError",
    "TurnFailed",
    "TurnFinished",
    "TurnfoldError",
    "Update",
    "Usage",
    "UsageError",
    "check",
    "current_call",
    "error_details",
    "external_tool",
    "load_transcript",
    "open_connection",
    "open_session",
    "repair",
    "tool",
    "trim",
]
