"""The conversation that the server and every contender agree on.

A prompt or a tool's result ends in a cue, such as `@3@`, and the server answers the last cue of
a request. So it parses no JSON, and a contender that does not send its results cannot finish.
"""

from typing import Any, NamedTuple

MODEL = "gpt-4o-mini"
KEY = "not-a-key"
STAMP_WIDTH = 20

_WORDS = (" the", " log", " is", " what", " we", " keep", ",", " and", " fold", ".")


class Script(NamedTuple):
    """Each turn is `calls` responses with a tool call, then one with `deltas` pieces of text."""

    calls: int = 0
    deltas: int = 5
    least: int = 0
    """The bytes that a first request must have, which shows that it holds the history."""
    crowd: int = 0
    """If set, wait for this many requests, then send each its deltas at `rate` a second."""
    rate: int = 50
    down: int = 0
    """If set, each request over HTTP is told that the quota is used up."""

    def url(self, scheme: str, port: int, route: str = "") -> str:
        """The base URL that selects this script, with `route` after it."""
        return f"{scheme}://127.0.0.1:{port}/{'-'.join(map(str, self))}/v1{route}"

    @classmethod
    def from_path(cls, path: str) -> "Script":
        """The script that `url` put in a path."""
        return cls(*map(int, path.split("/")[1].split("-")))

    def pieces(self) -> list[str]:
        """The deltas of the closing text. Paced ones are filled with the time of sending."""
        return ["~" * STAMP_WIDTH] * self.deltas if self.crowd else words(self.deltas)

    def text(self) -> str:
        """The text that ends a turn."""
        return "".join(self.pieces())

    def cues(self, turn: int) -> range:
        """The cues of a turn's requests."""
        return range(turn * (self.calls + 1), (turn + 1) * (self.calls + 1))

    def prompt(self, turn: int = 0) -> str:
        """What the user says to start a turn."""
        return f"Please take the next steps, and tell me how they went. @{self.cues(turn)[0]}@"


CHAT = Script(calls=1, deltas=200)
"""A turn of a stored session: four items and 200 deltas of text."""


def words(count: int) -> list[str]:
    """Pieces of text, each the size of a token."""
    return [_WORDS[index % len(_WORDS)] for index in range(count)]


def result_of(n: int) -> str:
    """What the tool returns for step `n`."""
    return f"That step is done. @{n}@"


def continuation(parent: str, call_id: str, output: str) -> dict[str, Any]:
    """The fields of a chained request, for contenders that write their own."""
    result = {"type": "function_call_output", "call_id": call_id, "output": output}
    return {"previous_response_id": parent, "input": [result]}


def last_cue(request: bytes) -> int:
    """The number in a request's last cue."""
    end = request.rindex(b"@")
    return int(request[request.rindex(b"@", 0, end) + 1 : end])
