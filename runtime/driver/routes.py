"""The transports that a session or connection dials through."""

from turnfold.engine.settings import Route
from turnfold.transports import Endpoint, Transport, transport_for


class Routes:
    """Makes each route's transport when it is first dialled, unless the host brought its own."""

    def __init__(self, target: Endpoint | Transport) -> None:
        self._target = target
        self._made: dict[Route, Transport] = {}

    def __call__(self, route: Route) -> Transport:
        target = self._target
        if not isinstance(target, Endpoint):
            return target
        if route not in self._made:
            self._made[route] = transport_for(
                target if route == target.route else target.over_http()
            )
        return self._made[route]

    async def aclose(self) -> None:
        """Close the transports that were made here."""
        for transport in self._made.values():
            await transport.aclose()
