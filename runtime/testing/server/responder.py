"""Answers the requests of one WebSocket or one HTTP exchange. It has no I/O and no clock."""

import math
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.testing.dialects.common import BadRequest, Draft, Frame
from turnfold.testing.dialects.responses_rules import ChainChecker
from turnfold.testing.faults import AgeLimit, Drop, Error, Refuse, Stall, Together
from turnfold.testing.quirks import Tokens
from turnfold.testing.request import Handshake, LinkedHistory, Request
from turnfold.testing.server.playback import Action, Ending, fail, parse_object, play, streams
from turnfold.testing.server.state import Parent, ProviderState
from turnfold.testing.server.steering import Steering
from turnfold.testing.steps import Answer

END_OF_BODY = Drop(code=1000)

# A lane is the sequence of requests that share a `stream_id` on one WebSocket.
_LANE = re.compile("[A-Za-z0-9_.-]{1,256}")
_MAX_LANES = 32


class Responder:
    """Turns requests into frames. Its owner passes in messages, and polls for what to send.

    The owner polls again at `wake_at`, after `receive`, and when `wake` is called. Once
    `ending` is set, it sends the last frames and ends the connection in that way.
    """

    def __init__(
        self, state: ProviderState, via: Handshake, now: float, wake: Callable[[], None]
    ) -> None:
        self.via = via
        self.ending: Ending | None = None
        self.wake_at = math.inf
        self._state = state
        self._wake = wake
        self._opened = now
        self._waiting: deque[Iterator[Action]] = deque()
        self._outbox: list[Frame] = []
        self._paused_until = -math.inf
        self._latest_by_lane: dict[str | None, Parent | None] = {}
        self._lane: str | None = None
        self._sequence = 0
        self._active: Draft | None = None
        self._steering = Steering(state.steering)
        state.open_connections[via.connection] = self.drop

    def close(self) -> None:
        """Takes the connection off the provider's list of open ones."""
        del self._state.open_connections[self.via.connection]

    def drop(self, how: Drop) -> None:
        """Ends the connection. Any thread may call this."""
        if not isinstance(self.ending, Drop):
            self.ending = how
            self._wake()

    def receive(self, data: str | bytes, now: float) -> None:
        """Takes one message or request body. Requests wait their turn, but steering does not."""
        if self.ending:
            return
        websocket = self.via.route == "websocket"
        if websocket and (limit := self._state.max_request_bytes) is not None:
            size = len(data.encode(errors="replace") if isinstance(data, str) else data)
            if size > limit:
                self.ending = Drop(code=1009, reason="message too big")
                return
        body = parse_object(data)
        if websocket and body and body.get("type") == "response.steer":
            if self._paused_until < math.inf and self._state.steering != "ignore":
                self._send(self._steering.submit(body, self._active))
        else:
            self._waiting.append(self._serve(body, now))

    def poll(self, now: float) -> list[Frame]:
        """Runs until the next pause, and returns the frames to send."""
        while self._waiting and not self.ending and now >= self._paused_until:
            match action := next(self._waiting[0], None):
                case dict():
                    self._send(action)
                case Frame():
                    self._outbox.append(action)
                case Stall():
                    self._paused_until = now + action.duration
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

    def _serve(self, body: Item | None, now: float, automatic: bool = False) -> Iterator[Action]:
        state = self._state
        fault = state.faults.popleft() if (queued := bool(state.faults)) else None
        self._sequence, self._lane = 0, None
        try:
            body = self._open_lane(body)
        except BadRequest as invalid:
            request = state.record(self.via, body or {}, LinkedHistory(), invalid.error, False)
            yield from fail(invalid.error, request)
            return
        steering = self._steering.input_for(body.get("previous_response_id"))
        if not steering:
            yield from self._steering.fail_queued()
        cached = {parent.id: parent for parent in self._latest_by_lane.values() if parent}
        request, checker = state.admit(self.via, body, cached, steering, automatic)
        self._latest_by_lane[self._lane] = None  # a request that fails evicts its parent
        if isinstance(checker, Error):
            yield from fail(checker, request)
        else:
            if (repeated := state.script.fault_for_probe(request)) and queued:
                state.faults.appendleft(fault)
            if not automatic and now - self._opened >= state.max_age:
                fault = AgeLimit()
            step, faults, bookmark = (
                (Answer(), Together(repeated), 0)
                if repeated
                else state.script.choose(request, fault, now)
            )
            if self._ignores(request):
                faults = Together(Tokens(), faults)
            # With the history's length in them, ids differ from those of an earlier provider.
            token = f"{request.number}_{request.resolved.length}"
            draft = Draft(request, step, faults.faults, token, f"resp_{token}")
            if (yield from self._respond(draft, checker, bookmark)):
                return  # the steering input stays queued until the tool results come
            if self._latest_by_lane[self._lane] and self._steering.input_for(draft.id):
                successor = {**body, "previous_response_id": draft.id, "input": []}
                yield from self._serve(successor, now, automatic=True)
        yield from self._steering.fail_queued()

    def _open_lane(self, body: Item | None) -> Item:
        if body is None:
            raise BadRequest("The request is not a JSON object.", code="invalid_json")
        if self.via.route == "http":
            return body
        if body.get("type") != "response.create":
            raise BadRequest(f"Unsupported event type {body.get('type')!r}.", param="type")
        if (lane := body.get("stream_id")) is not None:
            if not (isinstance(lane, str) and _LANE.fullmatch(lane)):
                raise BadRequest("Invalid stream_id.", param="stream_id", code="invalid_stream_id")
            if len({*self._latest_by_lane, lane} - {None}) > _MAX_LANES:
                raise BadRequest("Too many streams.", code="websocket_stream_limit_reached")
        self._lane = lane
        return body

    def _respond(
        self, draft: Draft, checker: ChainChecker, bookmark: int
    ) -> Generator[Action, None, bool]:
        """Plays a response, and returns whether steering input now waits for tool results."""
        streaming = streams(draft.request, draft.faults)
        pending: list[Item] = []
        for action in play(draft, self._state.pace, self._state.script.note_error):
            if not isinstance(action, str):
                if streaming or not isinstance(action, dict | Frame):
                    yield action
            elif action == "created":
                self._steering.commit()
                self._active = draft
            elif action == "end":
                self._active = None
                self._state.script.advance(bookmark)
                if self.via.dialect == "responses" and draft.whole.get("status") != "failed":
                    self._remember(draft, checker)
                    yield from (pending := self._steering.finish(draft))
                if not streaming:
                    headers = {"content-type": "application/json"}
                    yield Refuse(200, headers=headers, body=dump(draft.whole))
        self._active = None
        return bool(pending)

    def _ignores(self, request: Request) -> bool:
        return request.warm_up and self._state.warm_ups == "ignore"

    def _remember(self, draft: Draft, checker: ChainChecker) -> None:
        checker.add(draft.output)
        parent = Parent(draft.id, draft.request.resolved.extend(tuple(draft.output)), checker)
        if self._ignores(draft.request):
            parent = Parent(draft.id, LinkedHistory(), None)
        self._latest_by_lane[self._lane] = parent
        if draft.request.body.get("store") is not False:
            self._state.stored[draft.id] = parent
