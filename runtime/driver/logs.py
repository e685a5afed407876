"""What turnfold tells standard `logging`."""

import logging

from turnfold.engine import events
from turnfold.engine.events import Event
from turnfold.engine.state import State

logger = logging.getLogger("turnfold")


def log_event(session: str, event: Event, state: State) -> None:
    """Logs what happened, but nothing that a user, model or tool said."""
    connection = state.connection
    if isinstance(event, events.Dialing) and connection.retries and connection.last_failure:
        failure = connection.last_failure
        cause = failure.code or failure.type or failure.status or failure.kind
        logger.info("session %r: retry %d, after %r", session, connection.retries, cause)
    elif isinstance(event, events.CallClosed):
        logger.info("session %r: call %s closed as %s", session, event.key, event.reason)
    elif isinstance(event, events.TurnEnded):
        logger.info("session %r: turn %s", session, event.status)
    else:
        logger.debug("session %r: event %d, %s", session, event.seq, type(event).__name__)
