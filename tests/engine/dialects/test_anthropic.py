import pytest

from support.dialects import FILE, FULL, HOSTED, RESULTS, SCHEMA, assemble, read, request
from support.play import GO, user
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.dialects.reading.signals import (
    MALFORMED,
    Assembled,
    Begun,
    Ended,
    Errored,
    Mark,
)
from turnfold.engine.results import Response, Usage
from turnfold.engine.updates import ReasoningDelta

DIALECT = DIALECTS["anthropic"]

USE = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
TEXT = {"type": "text", "text": "Hi"}


def begin(**message):
    return {"type": "message_start", "message": message}


def start(index, block):
    return {"type": "content_block_start", "index": index, "content_block": block}


def more(index, kind, **delta):
    delta = {"type": f"{kind}_delta", **delta}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop(reason, **usage):
    return {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}


def blocks(*frames):
    [message] = assemble(DIALECT, *frames).items
    return message["content"]


def test_requests():
    plain = {"model": "m", "stream": True, "max_tokens": 8192, "messages": [GO, GO]}
    plain["cache_control"] = {"type": "ephemeral"}
    assert request(DIALECT) == plain
    assert request(DIALECT, **FULL) == {
        **plain,
        "system": "Be brief.",
        "tools": [{"name": "step", "description": "Do a step.", "input_schema": SCHEMA}, HOSTED],
        "output_config": {"format": {"type": "json_schema", "schema": SCHEMA}},
    }


@pytest.mark.parametrize(
    ("frame", "signals"),
    [
        (begin(id="m1"), [Mark.KEEP, Begun("m1")]),
        (begin(), [Mark.KEEP, Begun("")]),
        (start(0, TEXT), [Mark.KEEP, "Hi"]),
        (more(0, "text", text="a"), [Mark.KEEP, "a"]),
        (more(0, "thinking", thinking="Hm"), [Mark.KEEP, ReasoningDelta("Hm")]),
        (more(0, "signature", signature="s"), [Mark.KEEP]),
        ({"type": "message_stop"}, [Ended(None, {"type": "message_stop"})]),
        ({"type": "error"}, [Errored({"type": "error"})]),
        ({"type": "novel"}, [Mark.UNKNOWN]),
        ({"type": "content_block_stop"}, []),
        ({"type": "ping"}, []),
        ("[DONE]", []),
    ],
)
def test_what_an_event_means(frame, signals):
    assert read(DIALECT, frame) == signals


@pytest.mark.parametrize("frame", [{}, begin(id=5), more(0, "text", text=5), start(0, None)])
def test_malformed_events(frame):
    with pytest.raises(MALFORMED):
        read(DIALECT, frame)


def test_blocks_join_by_index_into_one_message():
    usage = {"input_tokens": 1, "cache_creation_input_tokens": 20, "cache_read_input_tokens": 300}
    details = {"thinking_tokens": 3}
    assembled = assemble(
        DIALECT,
        begin(id="m1", content=[TEXT], usage={**usage, "output_tokens": 1}),
        start(1, {"type": "text", "text": ", "}),
        start(0, {"type": "thinking", "thinking": ""}),
        more(0, "thinking", thinking="H"),
        more(1, "citations", citation={"n": 1}),
        more(1, "text", text="you", note=None),
        more(0, "thinking", thinking="m"),
        more(0, "signature", signature="s"),
        more(1, "citations", citation={"n": 2}),
        start(2, USE),
        more(2, "input_json", partial_json='{"n"'),
        more(2, "input_json", partial_json=": 1}"),
        stop("tool_use", input_tokens=None, output_tokens=7, output_tokens_details=details),
    )
    content = [
        TEXT,
        {"type": "thinking", "thinking": "Hm", "signature": "s"},
        {"type": "text", "text": ", you", "citations": [{"n": 1}, {"n": 2}]},
        USE | {"input": {"n": 1}},
    ]
    response = Response("m1", "completed", "Hi, you", None, Usage(321, 7, 300, 3, 20))
    assert assembled == Assembled(response, [{"role": "assistant", "content": content}])


@pytest.mark.parametrize(("partial", "given"), [("", {}), ('{"n', '{"n')])
def test_arguments_that_are_empty_or_not_whole(partial, given):
    joined = blocks(start(0, USE), more(0, "input_json", partial_json=partial))
    assert joined == [USE | {"input": given}]


@pytest.mark.parametrize(
    ("reason", "status", "said"),
    [
        ("end_turn", "completed", None),
        ("pause_turn", "continued", None),
        ("max_tokens", "incomplete", "max_tokens"),
        ("compaction", "continued", None),
        ("novel", "incomplete", "novel"),
        ("refusal", "incomplete", "refusal"),
    ],
)
def test_stop_reasons(reason, status, said):
    assert assemble(DIALECT, stop(reason)).response == Response("", status, "", said)


@pytest.mark.parametrize(
    ("last", "cut", "kept"),
    [
        (USE, 1, 3),
        (TEXT, 0, 3),
        ({"type": "server_tool_use"}, 0, 2),
        ({"type": "mcp_tool_use"}, 0, 2),
    ],
)
def test_an_early_stop_cuts_only_the_last_block(last, cut, kept):
    frames = [start(0, USE), start(1, TEXT), start(2, last), stop("max_tokens")]
    assert (assemble(DIALECT, *frames).cut_calls, len(blocks(*frames))) == (cut, kept)


def test_usage_includes_every_iteration():
    summary = {"type": "compaction", "input_tokens": 900, "output_tokens": 40}
    own = {"input_tokens": 5, "output_tokens": 2, "cache_creation_input_tokens": 30}
    ending = stop("end_turn", **own, iterations=[summary, {"type": "message", **own}])
    assert assemble(DIALECT, ending).response.usage == Usage(935, 42, cache_write_tokens=30)


def test_with_no_stop_reason_a_call_that_had_only_begun_is_cut():
    assert assemble(DIALECT, start(0, USE)).cut_calls == 1
    assert assemble(DIALECT, start(0, USE), more(0, "input_json", partial_json="")).cut_calls == 0


def test_a_block_without_its_start_is_unreadable():
    with pytest.raises(ValueError, match=r"^a block's deltas came without its start$"):
        blocks(more(0, "text", text="a"))


def test_results_share_one_user_message():
    def result(call_id, content):
        return {"type": "tool_result", "tool_use_id": call_id, "content": content}

    source = {"type": "base64", "media_type": "image/png", "data": "AA"}
    look = [{"type": "text", "text": "Look."}, {"type": "image", "source": source}]
    failed = result("a", "Failed.") | {"is_error": True}
    assert DIALECT.answer(RESULTS) == [user([failed, result("b", look), result("c", [FILE])])]
