"""Earlier conversations, at about 400 bytes an item."""

from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

from benchmarks.script import Script, continuation, result_of, words
from benchmarks.server.responses import events

Item = dict[str, Any]

QUESTION, RESULT, ANSWER = ("".join(words(count)) for count in (60, 120, 150))


class Turn(NamedTuple):
    """The ids of one earlier turn, which is a question, a call, its result and an answer."""

    call_id: str
    arguments: str
    message_id: str


def turns(items: int) -> Iterator[Turn]:
    """Enough turns for this many items."""
    for n in range(items // 4):
        yield Turn(f"call_old{n:021}", f'{{"n":{n}}}', f"msg_old{n:047}")


def text_size(items: int) -> int:
    """The bytes of text in a history, in whatever form a library sends it."""
    return items // 4 * len(QUESTION + RESULT + ANSWER)


def responses(items: int) -> list[Item]:
    """Responses items. Plain questions make up a count that whole turns do not."""
    history: list[Item] = [{"role": "user", "content": QUESTION} for _ in range(items % 4)]
    for call_id, arguments, message_id in turns(items):
        part = {"type": "output_text", "annotations": [], "logprobs": [], "text": ANSWER}
        message = {"id": message_id, "type": "message", "status": "completed", "role": "assistant"}
        history += [
            {"role": "user", "content": QUESTION},
            {"type": "function_call", "call_id": call_id, "name": "step", "arguments": arguments},
            {"type": "function_call_output", "call_id": call_id, "output": RESULT},
            {**message, "content": [part]},
        ]
    return history


def chat(items: int) -> list[Item]:
    """Chat Completions messages."""
    history: list[Item] = []
    for call_id, arguments, _ in turns(items):
        function = {"name": "step", "arguments": arguments}
        call = {"id": call_id, "type": "function", "function": function}
        history += [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": RESULT},
            {"role": "assistant", "content": ANSWER},
        ]
    return history


def anthropic(items: int) -> list[Item]:
    """Anthropic messages."""
    history: list[Item] = []
    for n, (call_id, _, _) in enumerate(turns(items)):
        call = {"type": "tool_use", "id": call_id, "name": "step", "input": {"n": n}}
        result = {"type": "tool_result", "tool_use_id": call_id, "content": RESULT}
        history += [
            {"role": "user", "content": QUESTION},
            {"role": "assistant", "content": [call]},
            {"role": "user", "content": [result]},
            {"role": "assistant", "content": [{"type": "text", "text": ANSWER}]},
        ]
    return history


def build(dialect: str, items: int, *, broken: bool = False) -> list[Item]:
    """A history. If `broken`, one turn in ten has lost its result, and one has it late."""
    history = {"responses": responses, "chat": chat, "anthropic": anthropic}[dialect](items)
    if not broken:
        return history
    for result in range(22, len(history) - 1, 40):
        history[result], history[result + 1] = history[result + 1], history[result]
    return [item for position, item in enumerate(history) if position % 40 != 2]


@cache
def scripted(script: Script, turns: int) -> list[Item]:
    """The Responses items of a conversation that followed `script`."""
    history: list[Item] = []
    for turn in range(turns):
        history.append({"role": "user", "content": script.prompt(turn)})
        for cue in script.cues(turn):
            history.append(item := events(script, cue)[-1]["response"]["output"][0])
            if "call_id" in item:
                history += continuation("", item["call_id"], result_of(cue + 1))["input"]
    return history
