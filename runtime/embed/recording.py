"""What a run's earlier attempts were answered, found again by what they asked."""

import json
from collections import defaultdict, deque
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

    Two requests are the same even if the results of parallel calls come in another order, or if
    equal calls have swapped theirs: threads decide both.
    """

    def __init__(self, answers: Iterable[Answer], normalize: Callable[[Item], Item]) -> None:
        self._normalize = normalize
        answers = sorted(answers, key=lambda answer: answer.at)
        self._first_equal: dict[str, str] = {}
        for answer in answers:
            firsts: dict[tuple[str, str], str] = {}
            for call in filter(lambda call: call.request.id, answer.calls):
                first = firsts.setdefault((call.name, call.arguments), call.request.id)
                self._first_equal.setdefault(call.request.id, first)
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
        """Names equal calls alike, and sorts the neighbours in a list that each name a call."""
        if isinstance(value, str):
            return self._first_equal.get(value, value)
        if isinstance(value, dict):
            return {name: self._settled(inner) for name, inner in value.items()}
        if not isinstance(value, list):
            return value
        settled: list[Any] = []
        for name_calls, entries in groupby(map(self._settled, value), self._names_call):
            neighbours = list(entries)
            settled += sorted(neighbours, key=_text) if name_calls else neighbours
        return settled

    def _names_call(self, entry: object) -> bool:
        values = entry.values() if isinstance(entry, dict) else ()
        return any(isinstance(value, str) and value in self._first_equal for value in values)


def _text(value: object) -> str:
    return json.dumps(value, sort_keys=True)
