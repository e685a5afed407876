"""Strict schemas, checked against the providers' own SDKs and a JSON Schema validator."""

import enum
from copy import deepcopy
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import anthropic
import jsonschema
import pytest
from openai.lib._pydantic import _ensure_strict_json_schema
from pydantic import BaseModel, Field, create_model

from support.dialects import request
from turnfold.blocking import open_session
from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.writing.schemas import ANTHROPIC, OPENAI, NotStrict, strict_schema
from turnfold.errors import OutputInvalid
from turnfold.testing import Say, SimulatedProvider


class Mood(enum.Enum):
    GOOD = "good"


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]
    default: int = 1  # a property with a keyword's name


class Tree(BaseModel):
    child: "Tree | None" = Field(description="The next")


def model_of(kind):
    return create_model("Output", x=(kind, ...))


def holding(x, **more):
    return {"type": "object", "properties": {"x": x}, **more}


def schema_of(given):
    return holding(given) if isinstance(given, dict) else model_of(given).model_json_schema()


NUMBER = {"type": "integer"}
CASES = [
    (Annotated[Mood, Field(description="How")], "good", "bad"),
    (Annotated[Cat, Field(description="Who")], {"kind": "cat"}, {"kind": "cat", "more": 1}),
    (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "default": 2}, {}),
    (Annotated[int, Field(ge=1, le=5)], 3, "3"),
    (Annotated[list[str], Field(min_length=2, max_length=3)], ["a", "b"], [1, 2]),
    (set[str], ["a"], "a"),
    (tuple[int, Cat], [1, {"kind": "cat"}], [1, "cat"]),
    (Path, "/a", 1),
    (Decimal, "1.5", None),
    (Literal[1, "a", None], None, 2),
    ({"type": ["string", "null"], "pattern": "(?!a)"}, None, 1),
    ({"type": "array", "items": [NUMBER, {"type": "string"}]}, [1, "a"], [None]),
    ({"type": "string", "oneOf": [{"format": "date"}, {"const": "now"}]}, "now", 1),
    ({"allOf": [holding(NUMBER), {"properties": {"y": NUMBER}}]}, {"x": 1, "y": 2}, {"x": 1}),
    (holding({"$ref": "#/properties/x/definitions/n"}, definitions={"n": NUMBER}), {"x": 1}, 1),
]


def keywords(node):
    inner = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    inner += [*node.get("anyOf", ()), *filter(None, [node.get("items")])]
    return set(node).union(*map(keywords, inner))


@pytest.mark.parametrize("rules", [OPENAI, ANTHROPIC], ids=["openai", "anthropic"])
@pytest.mark.parametrize(("given", "good", "bad"), CASES)
def test_the_strict_form_means_the_same_and_the_sdk_has_nothing_to_add(given, good, bad, rules):
    schema = schema_of(given)
    original, strict = deepcopy(schema), strict_schema(schema, rules)
    assert schema == original
    assert strict_schema(strict, rules) == strict
    validator = jsonschema.Draft202012Validator(strict)
    assert validator.is_valid({"x": good}) and not validator.is_valid({"x": bad})
    assert not keywords(strict) & {"oneOf", "allOf", "uniqueItems", "prefixItems", "definitions"}
    if rules is OPENAI:
        copy = deepcopy(strict)
        assert _ensure_strict_json_schema(copy, path=(), root=copy) == strict
    else:  # what it does not support, it moves into a description, in braces
        theirs = anthropic.transform_schema(strict)
        assert str(theirs).count("{") == str(strict).count("{")


def test_a_constraint_is_kept_where_it_is_enforced_and_described_where_it_is_not():
    score = {"type": "integer", "description": "Stars", "maximum": 5}
    assert strict_schema(holding(score), OPENAI)["properties"]["x"] == score
    assert strict_schema(holding(score), ANTHROPIC)["properties"]["x"] == {
        "type": "integer",
        "description": 'Stars\n\nMust also meet this JSON schema: {"maximum": 5}',
    }


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (dict[str, int], "#/properties/x is an object whose keys are not all listed"),
        (Any, "#/properties/x has no type"),
        (list, "#/properties/x/items has no type"),
        ({"enum": [[1]]}, "as a constant"),
        ({"$ref": "other.json"}, "outside the schema"),
        ({"$ref": "#/nowhere"}, "malformed"),
        ({"allOf": [NUMBER, {"type": "string"}]}, "differ in type"),
        ({"$ref": "#/properties/x", "type": "object"}, "defined as itself"),
    ],
)
def test_a_schema_with_no_strict_form_says_why_and_goes_as_it_is(given, cause):
    schema = schema_of(given)
    with pytest.raises(NotStrict, match=cause):
        strict_schema(schema, OPENAI)
    sent = request(dialect_named("chat"), output_schema=schema)["response_format"]["json_schema"]
    assert (sent["schema"], sent["strict"]) == (schema, False)


def test_only_openai_takes_recursion():
    strict = strict_schema(Tree.model_json_schema(), OPENAI)
    jsonschema.validate({"child": {"child": None}}, strict)
    with pytest.raises(NotStrict, match="Tree contains itself"):
        strict_schema(Tree.model_json_schema(), ANTHROPIC)


def test_a_session_still_enforces_the_original():
    transport = SimulatedProvider([Say('{"x": 9}')]).transport("anthropic")
    stars = model_of(Annotated[int, Field(le=5)])
    with (
        open_session(model="m", transport=transport, output=stars, output_retries=0) as session,
        pytest.raises(OutputInvalid, match="less than or equal to 5"),
    ):
        session.send("Rate it")
