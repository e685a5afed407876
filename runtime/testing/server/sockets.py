"""Speaks HTTP and WebSocket on one TCP connection to the simulated provider."""

import asyncio
import math
import socket
import struct
from collections.abc import Callable
from contextlib import suppress
from http.client import responses as phrases
from typing import cast

import h11
from wsproto import WSConnection
from wsproto import events as ws
from wsproto.connection import ConnectionState, ConnectionType
from wsproto.utilities import RemoteProtocolError

from turnfold.testing.dialects import APIS, http_error
from turnfold.testing.dialects.common import Frame
from turnfold.testing.faults import Drop, Error, Refuse, Stall
from turnfold.testing.request import Handshake
from turnfold.testing.server.responder import END_OF_BODY, Responder
from turnfold.testing.server.state import ProviderState

# A reset can destroy what the client has not read yet, and a test wants that read.
_GRACE_BEFORE_RESET = 0.02
_CLOSE_TIMEOUT = 1.0
_EVENT_STREAM = [("content-type", "text/event-stream; charset=utf-8")]


class SocketHandler(asyncio.Protocol):
    """Carries bytes between a client and a `Responder`."""

    def __init__(self, state: ProviderState, handlers: "set[SocketHandler]") -> None:
        self._state = state
        self._handlers = handlers
        self._loop = asyncio.get_running_loop()
        self._number = next(state.connection_numbers)
        self._http = h11.Connection(h11.SERVER)
        self._websocket: WSConnection | None = None
        self._responder: Responder | None = None
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._body: list[bytes] = []
        self._message: list[str] = []
        self._congested = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self._handlers.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._handlers.discard(self)
        self._detach()

    def data_received(self, data: bytes) -> None:
        if self._websocket:
            self._read_websocket(self._websocket, data)
        else:
            self._http.receive_data(data)
            self._read_http()

    def pause_writing(self) -> None:
        self._congested = True

    def resume_writing(self) -> None:
        self._congested = False
        self._wake()

    def reset(self) -> None:
        """Ends the connection with a TCP reset."""
        with suppress(OSError):  # the client may have gone first
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._transport.abort()

    def _after(self, seconds: float | None, action: Callable[[], None]) -> None:
        """Schedules `action`, in place of its earlier timer. With None, only cancels that timer."""
        if timer := self._timers.pop(action, None):
            timer.cancel()
        if seconds is not None and seconds < math.inf:
            self._timers[action] = self._loop.call_later(seconds, action)

    def _attach(self, via: Handshake) -> Responder:
        self._responder = Responder(self._state, via, self._loop.time(), self._wake)
        return self._responder

    def _detach(self) -> None:
        for action in list(self._timers):
            self._after(None, action)
        if self._responder:
            self._responder.close()
            self._responder = None

    def _wake(self) -> None:
        self._loop.call_soon_threadsafe(self._pump)

    def _pump(self) -> None:
        if not (responder := self._responder):
            return
        if self._congested and not responder.ending:
            return  # or an endless response that nobody reads would fill our memory
        frames = responder.poll(self._loop.time())
        self._after(responder.wake_at - self._loop.time(), self._pump)
        self._write(frames)
        match ending := responder.ending:
            case Drop(code=None | 1006):
                self._detach()
                self._after(_GRACE_BEFORE_RESET if frames else 0, self.reset)
            case Drop(code=int(code)) if self._websocket:
                self._detach()
                self._transport.write(self._websocket.send(ws.CloseConnection(code, ending.reason)))
                self._after(_CLOSE_TIMEOUT, self._transport.close)
            case Drop():
                self._start_stream()
                self._finish_exchange(keep_alive=ending is END_OF_BODY)
            case Refuse():
                self._answer(ending)

    def _write(self, frames: list[Frame]) -> None:
        if not frames:
            return
        if websocket := self._websocket:
            self._transport.write(b"".join(websocket.send(_message(frame)) for frame in frames))
        else:
            self._start_stream()
            self._send(h11.Data(b"".join(map(_server_sent_event, frames))))

    def _read_http(self) -> None:
        try:
            while not self._transport.is_closing():
                match event := self._http.next_event():
                    case h11.Request():
                        self._head, self._body = event, []
                        if self._http.they_are_waiting_for_100_continue:
                            self._send(h11.InformationalResponse(status_code=100, headers=[]))
                    case h11.Data():
                        self._body.append(event.data)
                    case h11.EndOfMessage():
                        self._route(self._head)
                    case _:
                        return
        except h11.RemoteProtocolError:
            self._transport.close()

    def _route(self, head: h11.Request) -> None:
        path = head.target.decode()
        headers: dict[str, str] = {}
        for name, value in head.headers:
            earlier = f"{headers[name.decode()]}, " if name.decode() in headers else ""
            headers[name.decode()] = earlier + value.decode("latin-1")
        upgrade = headers.get("upgrade", "").lower() == "websocket"
        bare_path = path.partition("?")[0].rstrip("/")
        dialect = next((name for name, api in APIS.items() if bare_path.endswith(api.PATH)), None)
        if dialect is None or not (dialect == "responses" if upgrade else head.method == b"POST"):
            message = f"Invalid URL ({head.method.decode()} {bare_path})"
            self._answer(http_error("responses", Error(None, status=404, message=message)))
            return
        via = Handshake(self._number, "websocket" if upgrade else "http", dialect, path, headers)
        fault = self._state.greet(via)
        if isinstance(fault, Refuse):
            self._answer(fault)
        elif isinstance(fault, Stall):
            self._after(fault.seconds, lambda: self._upgrade(via))
        elif upgrade:
            self._upgrade(via, fault)
        else:
            self._attach(via).receive(b"".join(self._body), self._loop.time())
            self._pump()

    def _send(self, event: h11.Event) -> None:
        self._transport.write(self._http.send(event) or b"")

    def _start_stream(self) -> None:
        if self._http.our_state is h11.SEND_RESPONSE:
            self._send(h11.Response(status_code=200, reason="OK", headers=_EVENT_STREAM))

    def _answer(self, answer: Refuse) -> None:
        body = _encode(answer.body)
        headers = [*answer.headers.items(), ("content-length", str(len(body)))]
        reason = phrases.get(answer.status, "Unknown")
        self._send(h11.Response(status_code=answer.status, reason=reason, headers=headers))
        if self._head.method != b"HEAD":
            self._send(h11.Data(body))
        self._finish_exchange(keep_alive=True)

    def _finish_exchange(self, keep_alive: bool) -> None:
        self._detach()
        self._send(h11.EndOfMessage())
        if keep_alive and self._http.our_state is self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
            self._loop.call_soon(self._read_http)
        else:
            self._transport.close()

    def _upgrade(self, via: Handshake, drop: Drop | None = None) -> None:
        websocket = WSConnection(ConnectionType.SERVER)
        try:
            websocket.initiate_upgrade_connection(list(self._head.headers), self._head.target)
        except RemoteProtocolError as error:
            self._answer(Refuse(400, body=str(error)))
            return
        next(websocket.events())
        self._transport.write(websocket.send(ws.AcceptConnection()))
        self._websocket = websocket
        responder = self._attach(via)
        self._after(self._state.ping_interval, self._ping)
        if drop:
            responder.ending = drop
            self._pump()

    def _read_websocket(self, websocket: WSConnection, data: bytes) -> None:
        if websocket.state is ConnectionState.CLOSED or self.reset in self._timers:
            return
        if self._responder and self._responder.ending:
            return  # a dead peer answers nothing
        websocket.receive_data(data)
        for event in websocket.events():
            if isinstance(event, ws.CloseConnection):
                self._detach()
                if websocket.state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
                    self._transport.write(websocket.send(event.response()))
                self._transport.close()
            elif not self._responder or self._responder.ending:
                continue
            elif isinstance(event, ws.Ping):
                self._transport.write(websocket.send(event.response()))
            elif isinstance(event, ws.Pong):
                self._after(None, self._miss_pong)
                self._after(self._state.ping_interval, self._ping)
            elif isinstance(event, ws.TextMessage):
                self._message.append(event.data)
                if event.message_finished:
                    text, self._message = "".join(self._message), []
                    self._responder.receive(text, self._loop.time())
                    self._pump()
            else:
                self._responder.drop(Drop(code=1003, reason="send text frames"))

    def _ping(self) -> None:
        if self._websocket and self._responder and not self._responder.ending:
            self._transport.write(self._websocket.send(ws.Ping()))
            self._after(self._state.ping_timeout, self._miss_pong)

    def _miss_pong(self) -> None:
        if self._responder and not self._responder.ending:
            self._responder.drop(Drop(code=1011, reason="keepalive ping timeout"))


def _encode(data: str | bytes) -> bytes:
    return data.encode(errors="backslashreplace") if isinstance(data, str) else data


def _message(frame: Frame) -> ws.Event:
    data = frame.data
    return ws.TextMessage(data) if isinstance(data, str) else ws.BytesMessage(bytearray(data))


def _server_sent_event(frame: Frame) -> bytes:
    name = _encode(f"event: {frame.event}\n") if frame.event else b""
    field = _encode(f"{frame.field}: ")
    return name + field + _encode(frame.data).replace(b"\n", b"\n" + field) + b"\n\n"
