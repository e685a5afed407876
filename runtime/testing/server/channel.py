"""The server's side of one WebSocket or one HTTP exchange. No I/O and no clock."""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump, parse
from turnfold.testing.dialects.common import Draft, Frame, Invalid
from turnfold.testing.dialects.responses_rules import Ledger
from turnfold.testing.faults import AgeLimit, Drop, Error, Refuse
from turnfold.testing.request import Handshake, History
from turnfold.testing.server.core import Core, Parent
from turnfold.testing.server.playback import Action, Ending, Pause, fail, play, streams
from turnfold.testing.server.steering import Steering

END_OF_BODY = Drop(code=1000)

_LANE = re.compile("[A-Za-z0-9_.-]{1,256}")
_MAX_LANES = 32


class Connection:
    """A carrier passes in what it receives, and polls for what to send.

    It polls again at `wake_at`, after `receive`, and when `wake` is called. Once `ending` is
    set, it sends the last frames and ends the connection in that way.
    """

    def __init__(self, core: Core, via: Handshake, now: float, wake: Callable[[], None]) -> None:
        self.via = via
        self.ending: Ending | None = None
        self.wake_at = math.inf
        self._core = core
        self._wake = wake
        self._opened = now
        self._waiting: deque[Iterator[Action]] = deque()
        self._outbox: list[Frame] = []
        self._paused_until = -math.inf
        self._latest: dict[str | None, dict[str, Parent]] = {}
        self._lane: str | None = None
        self._sequence = 0
        self._active: Draft | None = None
        self._steering = Steering(core.options.steering)

    def drop(self, how: Drop) -> None:
        """End the connection. Any thread may call this."""
        if not isinstance(self.ending, Drop):
            self.ending = how
            self._wake()

    def receive(self, data: str | bytes, now: float) -> None:
        """Take one message or request body. Requests are served in turn, steering at once."""
        if self.ending:
            return
        options, websocket = self._core.options, self.via.route == "websocket"
        if websocket and (limit := options.max_request_bytes) is not None:
            size = len(data.encode(errors="replace") if isinstance(data, str) else data)
            if size > limit:
                self.ending = Drop(code=1009, reason="message too big")
                return
        try:
            body = parse(data if isinstance(data, str) else data.decode())
        except ValueError:
            body = None
        if websocket and isinstance(body, dict) and body.get("type") == "response.steer":
            if self._paused_until < math.inf:
                self._send(self._steering.submit(body, self._active))
        else:
            self._waiting.append(self._serve(body, now - self._opened >= options.max_age))

    def poll(self, now: float) -> list[Frame]:
        """Carry on as far as the time allows, and return the frames to send."""
        while self._waiting and not self.ending and now >= self._paused_until:
            match action := next(self._waiting[0], None):
                case dict():
                    self._send(action)
                case Frame():
                    self._outbox.append(action)
                case Pause():
                    self._paused_until = now + action.seconds
                case None:
                    self._waiting.popleft()
                    if self.via.route == "http":
                        self.ending = END_OF_BODY
                case _:
                    self.ending = action
        self.wake_at = self._paused_until if self._waiting and not self.ending else math.inf
        frames, self._outbox = self._outbox, []
        return frames

    def _send(self, event: Item) -> None:
        if self.via.dialect == "responses":
            event["sequence_number"] = self._sequence
            self._sequence += 1
            if self._lane:
                event["stream_id"] = self._lane
        self._outbox.append(Frame(dump(event), event.get("type")))

    def _serve(self, body: object, too_old: bool, automatic: bool = False) -> Iterator[Action]:
        core = self._core
        fault = core.faults.popleft() if core.faults else None
        self._sequence, self._lane = 0, None
        try:
            body = self._open_lane(body)
        except Invalid as invalid:
            request = core.record(
                self.via, body if isinstance(body, dict) else {}, History(), False
            )
            yield from fail(core.reject(request, invalid.error), request)
            return
        steering = self._steering.input_for(body.get("previous_response_id"))
        if not steering:
            yield from self._steering.give_back()
        cached = {key: parent for lane in self._latest.values() for key, parent in lane.items()}
        request, ledger = core.admit(self.via, body, cached, steering, automatic)
        self._latest[self._lane] = {}  # so a request that fails has evicted its parent
        if isinstance(ledger, Error):
            yield from fail(ledger, request)
        else:
            step, fault, bookmark = core.script.choose(request, AgeLimit() if too_old else fault)
            # With the history's length in them, ids differ from those of an earlier provider.
            token = f"{request.number}_{request.resolved.length}"
            draft = Draft(request, step, fault, token, f"resp_{token}")
            pending = yield from self._respond(draft, ledger, bookmark)
            if pending:
                return
            if draft.id in self._latest[self._lane] and self._steering.input_for(draft.id):
                successor = {**body, "previous_response_id": draft.id, "input": []}
                yield from self._serve(successor, False, automatic=True)
        yield from self._steering.give_back()

    def _open_lane(self, body: object) -> Item:
        if not isinstance(body, dict):
            raise Invalid("The request is not a JSON object.", code="invalid_json")
        if self.via.route == "http":
            return body
        if body.get("type") != "response.create":
            raise Invalid(f"Unsupported event type {body.get('type')!r}.", param="type")
        if (lane := body.get("stream_id")) is not None:
            if not (isinstance(lane, str) and _LANE.fullmatch(lane)):
                raise Invalid("Invalid stream_id.", param="stream_id", code="invalid_stream_id")
            if len({*self._latest, lane} - {None}) > _MAX_LANES:
                raise Invalid("Too many streams.", code="websocket_stream_limit_reached")
        self._lane = lane
        return body

    def _respond(
        self, draft: Draft, ledger: Ledger, bookmark: int
    ) -> Generator[Action, None, bool]:
        """Play a response, and return whether steering input now waits for tool results."""
        streaming = streams(draft.request)
        pending: list[Item] = []
        for action in play(draft, self._core.options.pace):
            if not isinstance(action, str):
                if streaming or not isinstance(action, dict | Frame):
                    yield action
            elif action == "created":
                self._steering.commit()
                self._active = draft
            elif action == "end":
                self._active = None
                self._core.script.advance(bookmark)
                if self.via.dialect == "responses" and draft.whole.get("status") != "failed":
                    self._remember(draft, ledger)
                    yield from (pending := self._steering.finish(draft))
                if not streaming:
                    headers = {"content-type": "application/json"}
                    yield Refuse(200, headers=headers, body=dump(draft.whole))
        self._active = None
        return bool(pending)

    def _remember(self, draft: Draft, ledger: Ledger) -> None:
        ledger.note(draft.output)
        parent = Parent(draft.request.resolved.extend(tuple(draft.output)), ledger)
        self._latest[self._lane] = {draft.id: parent}
        if draft.request.body.get("store") is not False:
            self._core.stored[draft.id] = parent
