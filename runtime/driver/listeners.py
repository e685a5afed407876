"""Those who hear of each event once it is logged, standard `logging` among them."""

import logging
from collections.abc import Callable
from typing import TypeAlias

from turnfold.engine import events
from turnfold.engine.events import Event
from turnfold.engine.state import State

Listener: TypeAlias = Callable[[Event, State], object]
"""Called on the event loop with each logged event and the state after it."""

logger = logging.getLogger("turnfold")


def log_event(session: str, event: Event, state: State) -> None:
    """Say what happened, but none of what was said."""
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
