"""The logs of Codex, Claude Code and pi."""

import json
from io import BytesIO

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.damage import damaged
from support.messages import (
    asks,
    assistant,
    call,
    output,
    reasoning,
    said,
    text,
    thinking,
    tool,
    use,
    used,
    user,
)
from support.recordings import recordings
from turnfold.engine.dialects import DIALECTS
from turnfold.engine.errors import TranscriptError
from turnfold.engine.pairing import UNKNOWN_OUTCOME, repair
from turnfold.properties.validity import violations
from turnfold.stores.transcripts import load_transcript
from turnfold.stores.transcripts.loading import read_stream


def jsonl(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def read(records, dialect=None):
    return read_stream(BytesIO(jsonl(records)), "f", dialect)


def prompt(words):
    return {"type": "message", "role": "user", "content": [{"type": "input_text", "text": words}]}


def codex(kind="response_item", **payload):
    return {"type": kind, "payload": payload}


def items(*payloads):
    return [{"type": "response_item", "payload": payload} for payload in payloads]


CODEX = [
    codex("session_meta", id="s"),
    *items(prompt("forgotten"), said()),
    codex("compacted", replacement_history=[prompt("summary")]),
    codex("turn_context", model="gpt"),
    *items(prompt("kept"), call("a"), {"type": "ghost_snapshot"}, output("a")),
    *items(prompt("undone"), said(), prompt("<turn_aborted>")),
    codex("event_msg", type="thread_rolled_back", num_turns=1),
    codex("future_record"),
    *items(prompt("last")),
]


def test_codex_follows_compactions_and_rollbacks():
    transcript = read(CODEX)
    expected = [prompt("summary"), prompt("kept"), call("a"), output("a"), prompt("last")]
    assert (transcript.messages, transcript.changes) == (expected, ())
    assert (transcript.model, transcript.lines) == ("gpt", (4, 6, 7, 9, 15))


def test_an_old_codex_compaction_keeps_the_users_messages():
    transcript = read([*items(prompt("first"), said()), codex("compacted", message="summary")])
    assert transcript.messages == [prompt("first"), prompt("summary")]


def test_codex_from_before_envelopes_is_read_even_if_a_later_release_went_on():
    header, state = {"id": "s", "timestamp": "2025-09-01"}, {"record_type": "state"}
    bare = [prompt("first"), call("a"), output("a")]
    transcript = read([header, state, *bare, state, codex("future_record"), *items(said())])
    assert (transcript.messages, transcript.format) == ([*bare, said()], "codex")


def test_what_codex_keeps_to_itself_is_not_sent():
    marked = {**prompt("go"), "internal_chat_message_metadata_passthrough": {"turn_id": "t"}}
    records = [codex("compacted", replacement_history=[marked]), *items(marked)]
    assert read(records).messages == [prompt("go")] * 2


def claude(uuid, parent, message, reply=None, **fields):
    message = {**message, "id": reply, "model": "claude"} if reply else message
    kind = message["role"]
    return {"type": kind, "uuid": uuid, "parentUuid": parent, "message": message, **fields}


def boundary(uuid, **metadata):
    fields = {"subtype": "compact_boundary", "compactMetadata": metadata}
    return {"type": "system", "uuid": uuid, "parentUuid": None, **fields}


CLAUDE = [
    {"type": "summary", "summary": "title"},
    claude("1", None, user()),
    claude("x", "1", assistant([text("abandoned")]), "m0"),
    claude("2", "1", assistant([thinking()]), "m1"),
    claude("3", "2", assistant([use("a")]), "m1"),
    claude("4", "3", assistant([use("b")]), "m1"),
    claude("5", "4", user([used("b")])),
    claude("6", "3", user([used("a"), text("also")])),
    claude("7", "6", assistant([text("API Error")]), "m2", isApiErrorMessage=True),
    claude("8", "7", assistant([text("done")]), "m3"),
    claude("s", None, user("subagent"), isSidechain=True),
]


def test_claude_code_gathers_the_parallel_calls_that_one_walk_would_lose():
    transcript = read(CLAUDE)
    assert transcript.messages == [
        user(),
        assistant([thinking(), use("a"), use("b")]),
        user([used("a"), used("b")]),
        user([text("also")]),
        assistant([text("done")]),
    ]
    assert (transcript.changes, transcript.model) == ((), "claude")


def test_claude_code_starts_at_the_last_compaction_with_what_that_kept():
    summary, after = claude("c", "b", user("summary")), claude("d", "c", user("next"))
    assert read([*CLAUDE, boundary("b"), summary, after]).messages == [
        user("summary"),
        user("next"),
    ]
    kept = boundary("b", preservedSegment={"headUuid": "8", "anchorUuid": "c", "tailUuid": "8"})
    expected = [user("summary"), assistant([text("done")]), user("next")]
    assert read([*CLAUDE, kept, summary, after]).messages == expected
    assert read([*CLAUDE, kept, summary]).messages == expected[:2]


@pytest.mark.parametrize("parents", [(None, "gone"), ("2", "1")], ids=["missing", "circular"])
def test_a_broken_link_loses_no_history(parents):
    records = [claude(uuid, parent, user(uuid)) for uuid, parent in zip("12", parents, strict=True)]
    assert read(records).messages == [user("1"), user("2")]


@pytest.mark.parametrize("typed", ["wait", [text("wait"), {"type": "image", "source": {}}]])
def test_claude_code_keeps_what_the_user_typed_during_a_tool(typed):
    def attached(uuid, parent, **attachment):
        return {"type": "attachment", "uuid": uuid, "parentUuid": parent, "attachment": attachment}

    step = [assistant([use("a")]), user([used("a")])]
    records = [
        claude("1", None, step[0]),
        claude("2", "1", step[1]),
        attached("3", "2", type="todo_reminder"),
        attached("4", "3", type="queued_command", commandMode="prompt", prompt=typed),
    ]
    assert read(records).messages == [*step, user(typed)]
    reply = assistant([text("done")])
    assert read([*records, claude("5", "4", reply)]).messages == [*step, user(typed), reply]


def test_a_subagents_own_log_is_read():
    assert read(CLAUDE[-1:]).messages == [user("subagent")]


def pi(key, parent, kind="message", **fields):
    return {"type": kind, "id": key, "parentId": parent, **fields}


def pi_session(api, signature, call_id="a"):
    blocks = [
        {"type": "thinking", "thinking": "hm", "thinkingSignature": signature},
        text("so"),
        *({"type": "toolCall", "id": k, "name": "f", "arguments": {}} for k in (call_id, "b")),
    ]
    result = {"role": "toolResult", "toolCallId": call_id, "content": [text("ok")]}
    return [
        {"type": "session", "version": 3, "id": "s"},
        pi("1", None, message=user()),
        pi("x", "1", message=user("abandoned")),
        pi("2", "1", message={**assistant(blocks), "api": api, "model": "m"}),
        pi("3", "2", message=result),
        pi("4", "3", message={**result, "toolCallId": "b", "isError": True}),
    ]


PI = pi_session("anthropic-messages", "sig")


def test_pi_is_read_in_the_dialect_of_its_last_reply():
    assert (read(PI).model, read(PI).changes) == ("m", ())
    assert read(PI).messages == [
        user([text("go")]),
        assistant([thinking(), text("so"), use("a"), use("b")]),
        user([used("a"), used("b", is_error=True)]),
    ]
    chat = [user([text("go")]), {**asks("a", "b"), "content": "so"}, tool("a"), tool("b")]
    assert read(pi_session("openai-completions", None)).messages == chat
    assert read(PI, "chat").messages == chat
    assert read(pi_session("openai-responses", json.dumps(reasoning()), "a|fc_1")).messages == [
        user([{"type": "input_text", "text": "go"}]),
        {"type": "reasoning", "summary": [], "encrypted_content": "sealed"},
        *(assistant("so"), call("a"), call("b"), output("a"), output("b")),
    ]


def test_pi_keeps_what_its_compaction_kept_and_what_the_user_ran():
    ran = {"role": "bashExecution", "command": "ls", "output": "no", "exitCode": 2}
    rest = [
        pi("5", "4", message=ran),
        pi("6", "5", "compaction", summary="{S}", firstKeptEntryId="5"),
        pi("7", "6", message={**ran, "excludeFromContext": True}),
        pi("8", "7", "branch_summary", summary="B"),
        pi("9", "8", "custom_message", content="C"),
        pi("10", "9", "model_change", modelId="next"),
    ]
    transcript = read(PI + rest)
    assert [message["content"][0]["text"] for message in transcript.messages] == [
        "A summary of the conversation so far:\n\n{S}",
        "I ran `ls`:\n\nno\n\nExit code 2",
        "A summary of a branch that was left:\n\nB",
        "C",
    ]
    assert transcript.model == "next"


def test_pi_applies_the_last_edit_of_each_entry_on_its_branch():
    def edit(key, parent, target, content):
        replacement = content and {"content": content}
        return pi(key, parent, "context_edit", targetId=target, replacement=replacement)

    rest = [
        pi("5", "4", message=user("removed")),
        edit("6", "5", "5", None),
        edit("7", "6", "3", None),
        edit("8", "7", "3", "shortened"),
        edit("y", "8", "1", None),
        edit("9", "8", "1", [text("reworded")]),
    ]
    transcript = read(PI + rest)
    assert transcript.messages[::2] == [
        user([text("reworded")]),
        user([used("a", "shortened"), used("b", is_error=True)]),
    ]
    assert (len(transcript.messages), transcript.changes) == (3, ())


@pytest.mark.parametrize(("stop", "kept"), [("error", 0), ("aborted", 0), ("length", 1)])
def test_pi_leaves_out_a_reply_that_broke_off(stop, kept):
    reply = pi("5", "4", message={**assistant([text("half")]), "stopReason": stop})
    assert read([*PI, reply]).messages == read(PI).messages + [assistant([text("half")])] * kept


def test_pi_is_recognised_without_its_header():
    assert read(PI[1:]).messages == read(PI).messages


def test_a_pi_message_of_unknown_role_is_not_skipped_in_silence():
    with pytest.raises(TranscriptError, match="f:2: pi has no message with the role 'User'"):
        read([PI[0], pi("1", None, message={"role": "User"})])


def test_a_pi_entry_or_block_of_unknown_type_is_a_finding():
    entry, video = pi("5", "4", "Message", message=user()), {"type": "video", "url": "v.mp4"}
    rest = [entry, pi("6", "5", "label"), pi("7", "6", message=user([video]))]
    transcript = read(PI + rest)
    found = [(c.fault, transcript.lines[c.position], c.removed) for c in transcript.changes]
    assert found == [("unknown_entry", 7, entry), ("foreign_content", 9, video)]
    assert transcript.messages[-1] == user([text('[video: {"url": "v.mp4"}]')])


def test_the_first_version_of_pi_counts_entries_from_its_header():
    entries = [{"type": "message", "message": user(words)} for words in "12"]
    compaction = {"type": "compaction", "summary": "S", "firstKeptEntryIndex": 2}
    assert read([{"type": "session"}, *entries, compaction]).messages[1:] == [user([text("2")])]


@pytest.mark.parametrize("dialect", DIALECTS)
def test_pi_images_are_kept(dialect):
    image = {"type": "image", "mimeType": "image/png", "data": "PIXELS"}
    assert "PIXELS" in str(read([PI[0], pi("1", None, message=user([image]))], dialect).messages)
    result = pi("3", "2", message={"role": "toolResult", "toolCallId": "a", "content": [image]})
    transcript = read([*PI[:4], result, PI[5]], dialect)
    assert ("PIXELS" in str(transcript.messages), transcript.changes) == (True, ())


@pytest.mark.parametrize("records", [CODEX, CLAUDE, PI], ids=["codex", "claude-code", "pi"])
@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.data())
def test_a_damaged_log_ends_in_a_settled_history_or_an_error_of_ours(records, data):
    try:
        transcript = read(
            data.draw(damaged(records)), data.draw(st.sampled_from([None, *DIALECTS]))
        )
    except TranscriptError as error:
        assert str(error).startswith("f:")
    else:
        assert repair(transcript.messages, transcript.dialect).messages == transcript.messages


@pytest.mark.parametrize("path", recordings("transcripts/*/*.jsonl"))
def test_a_recorded_session_is_valid_and_has_the_results_of_its_live_branch(path):
    records = [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.name == "branched.jsonl":
        del records[7:11]
    elif path.name == "v1_compaction.elided.jsonl":
        del records[:551]
    expected = []
    for record in records:
        match record.get("payload") or record.get("message"):
            case {"call_id": _, "output": content}:
                expected.append(content)
            case {"role": "toolResult", "content": [{"text": content}]}:
                expected.append(content)
            case {"content": [{"type": "tool_result", "content": content}]}:
                expected.append(content)

    transcript = load_transcript(path)
    blocks = [
        b for m in transcript.messages if isinstance(m.get("content"), list) for b in m["content"]
    ]
    found = [m["output"] for m in transcript.messages if "output" in m]
    found += [b["content"] for b in blocks if b["type"] == "tool_result"]
    assert [content for content in found if content != UNKNOWN_OUTCOME] == expected
    assert violations(transcript.messages, transcript.dialect) == []
    assert transcript.format == path.parent.name
