import pytest

from support.dialects import FILE, FULL, HOSTED, RESULTS, SCHEMA, assemble, read, request
from support.play import GO, HI, call, completed, created, delta, incomplete, output, said
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.dialects.reading.signals import (
    MALFORMED,
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
    expect,
)
from turnfold.engine.results import Response, Usage
from turnfold.engine.updates import ReasoningDelta

DIALECT = DIALECTS["responses"]

PLAIN = {
    "model": "m",
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "input": [GO, GO],
}
FORMAT = {"type": "json_schema", "name": "output", "schema": SCHEMA, "strict": True}
CANCELLED = "the server broke off the response: cancelled"
WHY = {"code": "server_error"}


def test_a_request_by_either_route():
    assert request(DIALECT) == {"stream": True, **PLAIN}
    extra = {"previous_response_id": "r1", "generate": None}
    frame = {"type": "response.create", "previous_response_id": "r1", **PLAIN}
    assert request(DIALECT, "websocket", extra) == frame


def test_a_request_with_everything():
    step = {"name": "step", "description": "Do a step.", "parameters": SCHEMA, "strict": False}
    assert request(DIALECT, **FULL) == {
        **request(DIALECT),
        "instructions": "Be brief.",
        "tools": [{"type": "function", **step}, HOSTED],
        "text": {"format": FORMAT},
    }


def test_the_users_fields_add_to_replace_or_remove_ours():
    fields = {"store": None, "top_p": 0, "text": {"verbosity": "low"}}
    body = request(DIALECT, fields=fields, output_schema=SCHEMA)
    assert "store" not in body
    assert (body["top_p"], body["text"]) == (0, {"format": FORMAT, "verbosity": "low"})
    assert request(DIALECT, fields=fields)["text"] == {"verbosity": "low"}
    assert "text" not in request(DIALECT, fields={"text": None}, output_schema=SCHEMA)


@pytest.mark.parametrize(
    ("frame", "signals"),
    [
        (delta("a"), ["a"]),
        ({"type": "response.refusal.delta", "delta": "a"}, ["a"]),
        ({"type": "response.reasoning_text.delta", "delta": "a"}, [ReasoningDelta("a")]),
        (created(), [Begun("r1")]),
        ({"type": "response.failed", "response": {"error": WHY}}, [Errored({"error": WHY})]),
        (completed("r1", status="failed", error=WHY), [Errored({"error": WHY})]),
        (completed("r1", status="cancelled"), [Errored({"message": CANCELLED, "error": None})]),
        ({"type": "response.web_search_call.searching", "error": WHY}, [Mark.UNKNOWN]),
        ({"type": "keepalive"}, []),
        ("[DONE]", []),
    ],
)
def test_what_a_frame_means(frame, signals):
    assert read(DIALECT, frame) == signals


@pytest.mark.parametrize("kind", ["completed", "incomplete", "done"])
def test_endings(kind):
    frame = completed("r1") | {"type": f"response.{kind}"}
    assert read(DIALECT, frame) == [Ended("r1", frame, may_repeat=kind == "done")]


@pytest.mark.parametrize("kind", ["error", "response.error", "response.completed", None])
def test_errors(kind):
    frame = {"type": kind, "error": WHY}
    assert read(DIALECT, frame) == [Errored(frame)]


@pytest.mark.parametrize("frame", ["", "[]", {}, {"type": 5}, delta(None), created(5)])
def test_malformed_frames(frame):
    with pytest.raises(MALFORMED):
        read(DIALECT, frame)


def test_a_wrong_type_is_named():
    with pytest.raises(TypeError, match=r"^expected str, not int$"):
        expect(5, str)


def test_the_text_is_that_of_all_messages_and_nothing_else():
    thought = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hm"}]}
    message = {"type": "message"}
    items = [thought, said("A"), message | {"content": "B"}, message, message | {"content": [{}]}]
    usage = {
        "input_tokens": 9,
        "output_tokens": 7,
        "input_tokens_details": {"cached_tokens": 5},
        "output_tokens_details": {"reasoning_tokens": 3},
    }
    response = Response("r1", "completed", "AB", None, Usage(9, 7, 5, 3))
    assert assemble(DIALECT, completed("r1", *items, usage=usage)) == Assembled(response, items)


@pytest.mark.parametrize("usage", [None, {"input_tokens": "9", "input_tokens_details": 5}])
def test_odd_usage_or_a_missing_id_costs_no_answer(usage):
    assert assemble(DIALECT, completed(None, HI, usage=usage)).response == Response(
        "", "completed", "Hi"
    )


def test_a_refusal_is_the_text_and_the_reason():
    item = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    response = assemble(DIALECT, completed("r1", item)).response
    assert (response.text, response.reason) == ("No.", "refusal")
    filtered = incomplete("r1", item, reason="content_filter")
    assert assemble(DIALECT, filtered).response.reason == "content_filter"


def test_an_empty_output_is_rebuilt_from_the_stream():
    def done(text, **index):
        return {"type": "response.output_item.done", "item": said(text), **index}

    indexed = [done("B", output_index=1), done("old", output_index=0), done("A", output_index=0)]
    for frames in (indexed, [done("A"), done("B")]):
        assert assemble(DIALECT, *frames, completed("r1")).items == [said("A"), said("B")]


@pytest.mark.parametrize(
    ("frame", "cut"),
    [
        (completed("r1", call(), call(status="in_progress")), 0),
        (completed("r1", call(status="incomplete")), 1),
        (completed("r1", call(), status="incomplete"), 1),
        (incomplete("r1", call(), call(), call()), 1),
        (incomplete("r1", call(), HI), 0),
        (incomplete("r1", call(status="completed")), 0),
        (incomplete("r1", call(status="in_progress"), call(status="incomplete")), 2),
    ],
)
def test_which_calls_were_cut_short(frame, cut):
    assert assemble(DIALECT, frame).cut_calls == cut


def test_results_are_text_where_they_can_be():
    picture = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"}
    assert DIALECT.answer(RESULTS) == [
        output("Failed.", "a"),
        output([{"type": "input_text", "text": "Look."}, picture], "b"),
        output([FILE], "c"),
    ]
