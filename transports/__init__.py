"""Ways to reach a provider: WebSocket, and HTTP with server-sent events."""

from turnfold.transports.endpoint import DEFAULT_URL, Endpoint
from turnfold.transports.endpoint.tls import Tls
from turnfold.transports.protocol import Link, LinkClosed, Transport

__all__ = ["DEFAULT_URL", "Endpoint", "Link", "LinkClosed", "Tls", "Transport", "transport_for"]


def transport_for(endpoint: Endpoint) -> Transport:
    """Returns the transport for the endpoint's URL scheme. Nothing is dialled yet."""
    if endpoint.route == "websocket":
        from turnfold.transports.websocket import WebSocketTransport

        return WebSocketTransport(endpoint)
    from turnfold.transports.http import HttpTransport

    return HttpTransport(endpoint)
