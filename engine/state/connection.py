"""The connection's state machine, shared by sessions and standalone connections.

idle -> connecting -> open -> idle            hung up, or closed with nothing to send
            |          |----> reconnecting    a failure worth a retry; then connecting again
            +----------+----> closed          a final failure, no retries left, or stopped
"""

from typing import Literal, TypeAlias

from attrs import Factory, frozen

from turnfold.engine.close import Close
from turnfold.engine.events import Dialing, Fallback, HangUpReason
from turnfold.engine.results import Failure
from turnfold.engine.settings import Route
from turnfold.engine.state.copying import evolve

Status: TypeAlias = Literal["idle", "connecting", "open", "reconnecting", "closed"]


@frozen(slots=False)
class ConnectionState:
    """What is true of the connection now."""

    status: Status = "idle"
    attempt: int = 0
    """The number of the latest dial."""
    route: Route = "websocket"
    since: float = 0.0
    """When it was dialled or opened, or finished its one HTTP response."""
    retries: int = 0
    """Failures since the connection last proved useful."""
    retry_at: float | None = None
    last_close: Close | None = None
    last_failure: Failure | None = None
    unwanted: HangUpReason | None = None
    """Set while the host still holds a link that we have given up."""
    ended: bool = False
    """Set from the link's end, which is `last_close`, until the engine has concluded from it."""
    spent: bool = False
    """An HTTP link has served its one request."""
    stopped: bool = False
    seed: int = 0
    fallback: Fallback = Factory(Fallback)

    @property
    def live(self) -> bool:
        """Whether a link is open or being opened."""
        return self.status == "open" or self.status == "connecting"

    def hears(self, attempt: int) -> bool:
        """Says whether this attempt's events count. Those of a replaced or failed link do not."""
        return attempt == self.attempt and self.live and not self.ended

    def awaits(self, attempt: int) -> bool:
        """Says whether this attempt is the one that is being opened."""
        return self.hears(attempt) and self.status == "connecting"

    def dialing(self, event: Dialing) -> "ConnectionState":
        """Returns the state once the next attempt has begun."""
        return evolve(
            self,
            status="connecting",
            attempt=event.attempt,
            route=event.route,
            since=event.at,
            retry_at=None,
            spent=False,
        )

    def opened(self, at: float) -> "ConnectionState":
        """Returns the open state. Retries stand, or a server could accept and close for ever."""
        return evolve(self, status="open", since=at)

    def lost(self, close: Close) -> "ConnectionState":
        """Returns the state once the link has ended by itself."""
        return evolve(self, status="idle", last_close=close)

    def given_up(self, reason: HangUpReason) -> "ConnectionState":
        """Gives up the link and any pending retry."""
        if self.status == "closed":
            return self
        unwanted = reason if self.live and not self.ended else self.unwanted
        return evolve(self, status="idle", retry_at=None, unwanted=unwanted, ended=False)

    def hung_up(self) -> "ConnectionState":
        """Returns the state once the host has been told to drop the link."""
        return evolve(self, status="idle" if self.live else self.status, unwanted=None, ended=False)

    def retrying(self, failure: Failure, at: float) -> "ConnectionState":
        """Books one more retry, for time `at`."""
        return evolve(
            self, status="reconnecting", retries=self.retries + 1, retry_at=at, last_failure=failure
        )

    def served(self, at: float) -> "ConnectionState":
        """Notes that an HTTP link has carried its one response, which proves that HTTP works."""
        return evolve(self, spent=True, since=at, fallback=evolve(self.fallback, unproven=None))

    def closed(self, failure: Failure) -> "ConnectionState":
        """Closes the connection until the host asks for something new."""
        return evolve(self, status="closed", retry_at=None, last_failure=failure)

    def renewed(self) -> "ConnectionState":
        """Resets the retry count, after a response or when the host asks for something new."""
        if self.stopped or (self.live and not self.retries):
            return self
        return evolve(self, status=self.status if self.live else "idle", retries=0, retry_at=None)

    def shut(self) -> "ConnectionState":
        """Closes the connection for good, from any state."""
        return evolve(self.given_up("stopped"), status="closed", stopped=True)
