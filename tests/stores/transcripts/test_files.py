"""Message lists and request bodies, as people save them."""

import json
import os
from contextlib import suppress
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.messages import asks, call, output, reasoning, said, tool, user
from turnfold.engine.errors import TranscriptError
from turnfold.engine.pairing import UNKNOWN_OUTCOME, Change
from turnfold.stores.transcripts import load_transcript
from turnfold.stores.transcripts.loading import MAX_BYTES, read_stream
from turnfold.stores.transcripts.writing import rewrite

BROKEN = [user("größe 🙂\u2028"), asks("a"), user("more"), tool("a")]
MENDED = [BROKEN[0], asks("a"), tool("a"), user("more")]


def lines(messages, end="\n", **style):
    return "".join(json.dumps(each, ensure_ascii=False, **style) + end for each in messages)


def read(content):
    return read_stream(
        BytesIO(content.encode() if isinstance(content, str) else content), "f", None
    )


def repaired(content):
    transcript = read(content)
    return rewrite(transcript.document, transcript.messages)


FORMS = {
    "jsonl": lambda m: lines(m).encode(),
    "bom": lambda m: lines(m).encode("utf-8-sig"),
    "utf-16": lambda m: lines(m, "\r\n").encode("utf-16"),
    "crlf": lambda m: lines(m, "\r\n").encode(),
    "no last newline": lambda m: lines(m)[:-1].encode(),
    "array": lambda m: json.dumps(m, ensure_ascii=False).encode(),
    "indented array": lambda m: json.dumps(m, indent=2).encode() + b"\n",
    "tabs and crlf": lambda m: json.dumps(m, indent="\t").replace("\n", "\r\n").encode(),
    "request": lambda m: json.dumps(
        {"a": {"messages": []}, "messages": m, "n": 1}, indent=4
    ).encode(),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_file_is_repaired_on_load_and_written_back_in_its_form(form, tmp_path):
    path = tmp_path / "history"
    path.write_bytes(form(BROKEN))
    transcript = load_transcript(str(path))
    assert (transcript.messages, transcript.dialect) == (MENDED, "chat")
    assert transcript.changes == (Change("misplaced_result", 3, "a"),)
    assert path.read_bytes() == form(BROKEN)
    assert repaired(form(BROKEN)) == form(MENDED)
    assert repaired(form(MENDED)) == form(MENDED)
    placeholder = tool("a", UNKNOWN_OUTCOME)
    assert repaired(form([asks("a"), user()])) == form([asks("a"), placeholder, user()])


def test_untouched_lines_keep_their_bytes_and_findings_their_line():
    odd = '  { "role":"user" , "content":"\\u00e9", "n":1.50 } \r\n\r\n'
    first, last = lines([asks("a")]), lines([tool("a")])
    assert repaired("\n" + first + odd + last).decode() == "\n" + first + last + odd
    assert read("\n" + first + odd + last).lines == (2, 3, 5)


def test_objects_that_span_lines_are_read():
    transcript = read(lines(BROKEN, indent=1))
    assert (transcript.messages, transcript.lines[:2]) == (MENDED, (1, 5))


def test_a_lone_surrogate_is_mended_in_the_file():
    assert json.loads(repaired(json.dumps(user("\ud83d")))) == user("\ufffd")


@pytest.mark.parametrize("content", ["", " \n", "[]", '{"messages": []}'])
def test_an_empty_history_is_sound(content):
    assert (read(content).messages, repaired(content)) == ([], content.encode())


def test_a_last_line_torn_anywhere_is_reported_and_the_rest_is_saved():
    whole = lines([user()]).encode()
    last = lines([{**asks("a"), "content": "é}🙂", "n": [True, -1.5e3]}]).encode()
    for torn in [last[:cut] for cut in range(1, len(last) - 1)] + [b"\0\0\0"]:
        transcript = read(whole + torn)
        kept = torn.decode(errors="ignore").rstrip()
        assert transcript.changes == (Change("torn_line", 1, None, kept),)
        assert (transcript.lines, repaired(whole + torn)) == ((1, 2), whole)


@pytest.mark.parametrize("ending", [b"\n", b"\r\n", b""], ids=["lf", "crlf", "appended to"])
@pytest.mark.parametrize("before", [[], [user("1")]], ids=["first line", "second line"])
def test_a_line_torn_anywhere_in_mid_file_costs_no_other_record(before, ending):
    after = [user('2 "}{\\'), user("3")]
    line = lines([{**asks("a"), "content": 'é}"🙂', "n": [True, -1.5e3]}]).encode()
    for torn in [line[:cut] for cut in range(1, len(line) - 1)] + [line[:9] + b"\0\0\0"]:
        content = lines(before).encode() + torn + ending + lines(after).encode()
        transcript = read(content)
        [finding] = transcript.changes
        assert (finding.fault, transcript.lines[finding.position]) == ("torn_line", len(before) + 1)
        assert finding.removed.rstrip() == torn.decode(errors="ignore").rstrip()
        assert transcript.lines[-2] == content.count(b"\n")
        assert repaired(content) == lines(before + after).encode()


def test_each_torn_record_is_a_finding_and_whole_ones_on_its_line_stay():
    whole = json.dumps(user())
    transcript = read(f'{whole}{{"ro\n{{"content":\n{whole}\n\0\0{whole}\n')
    assert transcript.messages == [user()] * 3
    assert [change.removed for change in transcript.changes] == ['{"ro', '{"content":', "\0\0"]
    assert transcript.lines == (1, 3, 4, 1, 2, 4)


def test_a_request_says_what_its_items_cannot():
    items = [output("x"), reasoning(sealed=None), said()]
    body = {"type": "response.create", "model": "m", "input": items}
    assert [c.fault for c in read(json.dumps(body)).changes] == ["orphan_result"]
    for field in ("previous_response_id", "conversation"):
        transcript = read(json.dumps({**body, field: "r", "store": False}))
        assert [c.fault for c in transcript.changes] == ["unsigned_reasoning"]
        assert (transcript.format, transcript.model) == ("request", "m")
    assert read('{"system": "s", "messages": []}').dialect == "anthropic"
    plain = read('{"input": "go"}')
    assert (plain.messages, plain.dialect) == ([user()], "responses")


def test_one_item_with_an_input_is_not_a_request():
    item = {**call("a"), "type": "custom_tool_call", "input": "x"}
    assert read(json.dumps(item)).messages == [item]


def test_ambiguity_is_noted_only_where_it_matters():
    assert read(lines([user("")])).ambiguous
    assert not read(lines([user()])).ambiguous
    assert not read(lines([user(""), asks("a")])).ambiguous


GOOD = lines([user()]).encode()


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (b'{"role": "us\n' + GOOD + b"hello", "f:3: not valid JSON"),
        (b'{\n "messages": [\n  ' + GOOD + b"  oops\n ]\n}", "f:4: not valid JSON"),
        (GOOD + b'{"role": user, "x": {"role": "user", "content": ""}}', "f:2: not valid JSON"),
        (GOOD + b'{"role": user}\n', "f:2: not valid JSON: Expecting value"),
        (GOOD + b"hello", "f:2: not valid JSON"),
        (b'{"role": "us', "f:1: not valid JSON: Unterminated string"),
        (b'[\n{"role": "user"},\n oops]', "f:3: not valid JSON"),
        (GOOD + b'{"role": "user", "content": "\xe9"}\n', "f:2: the text is not valid UTF-8"),
        (GOOD + b"\n7\n", "f:3: a message must be an object, not int"),
        (b'{"name": "x"}', "f:1: a message needs a 'role'"),
        (b"[" * 201 + b"]" * 201, "f:1: JSON is nested more than 200 levels"),
        (GOOD + b"[" * 100_000, "f:2: JSON is nested more than 200 levels"),
        (b'{"messages": []}\n' * 2, "f:1: this is one of several requests"),
        (b"\x28\xb5\x2f\xfd....", "f:1: the file is compressed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_line_and_cause(content, error):
    with pytest.raises(TranscriptError) as caught:
        read(content)
    assert str(caught.value).startswith(error)


def test_paths_that_cannot_be_read_are_refused(tmp_path):
    path = tmp_path / "history"
    with pytest.raises(TranscriptError, match="history: No such file"):
        load_transcript(path)
    with pytest.raises(TranscriptError, match="is a folder, but not OpenWorker's"):
        load_transcript(tmp_path)
    path.touch()
    with pytest.raises(TranscriptError, match="holds one conversation"):
        load_transcript(path, session="a")
    os.truncate(path, MAX_BYTES + 1)
    with pytest.raises(TranscriptError, match="larger than 1 GiB"):
        load_transcript(path)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(list(FORMS.values())), st.data())
def test_any_bytes_end_in_a_sound_file_or_an_error_of_ours(form, data):
    content = form(BROKEN)
    start = data.draw(st.integers(0, len(content)))
    patch = data.draw(st.binary(max_size=4) | st.sampled_from([b"\n", b"}", b"]", b'"', b","]))
    content = content[:start] + patch + content[start + data.draw(st.integers(0, 60)) :]
    written = None
    with suppress(TranscriptError):
        written = repaired(content)
    assert written is None or read(written).changes == ()
