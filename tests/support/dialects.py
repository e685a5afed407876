"""What the tests of the three dialects share."""

import json

from support.play import GO, texts
from turnfold.engine import Settings, ToolSpec
from turnfold.engine.dialects.reading.signals import Mark
from turnfold.engine.pairing import ToolCall
from turnfold.engine.results import Image, Result

SCHEMA = {
    "type": "object",
    "properties": {"n": {"type": "integer"}},
    "required": ["n"],
    "additionalProperties": False,
}
HOSTED = {"type": "web_search"}
FULL = {
    "instructions": "Be brief.",
    "tools": (ToolSpec("step", "Do a step.", SCHEMA),),
    "hosted_tools": (HOSTED,),
    "output_schema": SCHEMA,
}
FILE = {"type": "file"}
RESULTS = [
    (ToolCall("function", "a", "f", "{}"), Result("Failed.", is_error=True)),
    (ToolCall("function", "b", "f", "{}"), Result("Look.", images=(Image("image/png", "AA"),))),
    (ToolCall("function", "c", "f", "{}"), Result(" ", parts=(FILE,))),
]


def request(dialect, route="http", extra=None, **settings):
    fields = dialect.fields(Settings("m", **settings), route) | (extra or {})
    return json.loads(dialect.request(fields, texts(GO, GO)))


def read(dialect, frame):
    return list(dialect.read(*texts(frame)))


def assemble(dialect, *frames):
    """The response, from those frames that the dialect asks to keep."""
    kept = [json.loads(text) for text in texts(*frames) if Mark.KEEP in dialect.read(text)]
    return dialect.assemble(iter(kept), frames[-1], "")
