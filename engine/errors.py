"""Every error that turnfold raises on purpose."""


class TurnfoldError(Exception):
    """The base of all turnfold's errors."""


class UsageError(TurnfoldError, ValueError):
    """An argument or a call that cannot work. Nothing was logged or sent."""


class TranscriptError(TurnfoldError, ValueError):
    """A message list or transcript file that cannot be read."""


class SessionClosed(TurnfoldError):
    """The session or connection was used after its block had ended."""


class NotConnected(TurnfoldError):
    """A standalone connection was asked to send while it was not open."""


class StoreError(TurnfoldError):
    """The store could not read or write. A session stops before any further effect."""


class SessionBusy(StoreError):
    """Another live writer owns the session."""


class SessionNotFound(StoreError):
    """The store has no session with this id."""


class LogDamaged(StoreError):
    """A record is unreadable, altered or out of sequence. The log was left as it is."""


class FormatTooNew(StoreError):
    """A later release of turnfold wrote this data."""
