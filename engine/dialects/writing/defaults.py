"""The parts of a request that are our own idea, and the plainer forms that can replace them."""

import re
from collections.abc import Collection

from attrs import frozen

from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.settings import Settings

SHORT_ITEMS = "short_items"
"""The default of sending items as they are, without the fields that the API lets one leave out."""

_FENCED = re.compile(r"```(?:json)?\n(.*)```", re.DOTALL | re.IGNORECASE)


@frozen
class Default:
    """Something that we send unasked, and do without where a host refuses it."""

    field: str
    """The request field that holds it."""
    pattern: str
    """Matches an error that names it."""


def output_defaults(field: str, pattern: str) -> dict[str, Default]:
    """Returns the ways to ask for structured output in `field`, in the order of giving them up."""
    default = Default(field, rf"{pattern}|response.format|json.(schema|object|mode)|structured.out")
    return {"json_schema": default, "json_object": default}


def json_mode(settings: Settings, waived: Collection[str]) -> Item | None:
    """Returns the output format that asks for any JSON, if one is wanted and the host has it."""
    wanted = settings.output_schema and "json_object" not in waived
    return {"type": "json_object"} if wanted else None


def with_schema(instructions: str | None, schema: Item | None) -> str | None:
    """Returns the instructions for a host that will not enforce the output schema itself."""
    if not schema:
        return instructions
    demand = f"Give your final answer as one JSON object, and nothing else. Schema: {dump(schema)}"
    return f"{instructions}\n\n{demand}" if instructions else demand


def unfenced(reply: str) -> str:
    """Returns a reply without the code fence that models put around JSON when they are free to."""
    match = _FENCED.fullmatch(reply.strip())
    return match[1] if match else reply
