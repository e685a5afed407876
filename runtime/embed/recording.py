"""What a run's earlier attempts were answered, found again by what they asked."""

import json
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable
from hashlib import sha256
from itertools import groupby
from typing import Any

from turnfold.engine.embedding import Request
from turnfold.engine.history.items import Item
from turnfold.engine.inspection.answers import Answer
from turnfold.transports.replay import ReplayMismatch, diff

_ADVICE = (
    "A second run must make the requests of the first. Give normalize= for what changes, such as "
    "a date, or use a new id for new work."
)


class Recording:
    """Gives out each logged answer once.

    What timing decides is not compared: the order of parallel calls' results, which of several
    equal guarded calls got which result, and what the host said of a call that it cancelled.
    """

    def __init__(self, answers: Iterable[Answer], normalize: Callable[[Item], Item]) -> None:
        self._normalize = normalize
        answers = sorted(answers, key=lambda answer: answer.at)
        calls = [call for answer in answers for call in answer.calls if call.request.id]
        claimed = [call for call in calls if call.status != "pending"]
        copies = Counter((call.name, call.arguments) for call in calls)
        self._ids = {call.request.id for call in calls}
        self._unsteady = {
            call.request.id
            for call in claimed
            if call.result is None or copies[call.name, call.arguments] > 1
        }
        self._left: dict[tuple[bool, bytes], deque[Answer]] = defaultdict(deque)
        self._owed: dict[str | None, dict[Answer, None]] = defaultdict(dict)
        for answer in answers:
            self._left[answer.finished, self._digest(answer.request)].append(answer)
            if answer.finished:
                self._owed[answer.request.within][answer] = None

    def owes(self, within: str | None) -> bool:
        """Says whether a finished response has yet to be asked for, inside this call or none."""
        return bool(self._owed[within])

    def take(self, request: Request, *, finished: bool) -> Answer | None:
        """Returns the oldest unused answer to this request that is finished, or that is not."""
        if not (waiting := self._left.get((finished, self._digest(request)))):
            return None
        answer = waiting.popleft()
        self._owed[request.within].pop(answer, None)
        return answer

    def mismatch(self, request: Request) -> ReplayMismatch:
        """Returns the error that shows how a request differs from the most similar one."""
        if not (owed := self._owed[request.within]):
            return ReplayMismatch(f"the log has no more responses. {_ADVICE}")
        texts = set(request.history.texts)
        nearest = min(owed, key=lambda each: len(texts ^ set(each.request.history.texts)))
        recorded, sent = self._normalize(nearest.request.body), self._normalize(request.body)
        return ReplayMismatch(
            f"this request differs from that of event {nearest.seq} of the log:\n"
            f"{diff(recorded, sent)}\n{_ADVICE}"
        )

    def _digest(self, request: Request) -> bytes:
        body = self._settled(self._normalize(request.body))
        return sha256(_text([request.within, request.settings.dialect, body]).encode()).digest()

    def _settled(self, value: Any) -> Any:
        """Sorts the neighbours in a list that each name a call, and blanks the unsteady ones."""
        if isinstance(value, dict):
            if (named := self._call_in(value)) in self._unsteady:
                return {"id": named}
            return {name: self._settled(inner) for name, inner in value.items()}
        if not isinstance(value, list):
            return value
        settled: list[Any] = []
        for name_calls, entries in groupby(value, lambda entry: bool(self._call_in(entry))):
            neighbours = list(map(self._settled, entries))
            settled += sorted(neighbours, key=_text) if name_calls else neighbours
        return settled

    def _call_in(self, entry: object) -> str | None:
        """Returns the id of the call that an entry is, or answers."""
        fields = entry.items() if isinstance(entry, dict) else ()
        ids = (value for name, value in fields if name.endswith("id") and isinstance(value, str))
        return next(filter(self._ids.__contains__, ids), None)


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)
