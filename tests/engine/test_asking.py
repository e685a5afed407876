import math
from types import MappingProxyType

import pytest
from attrs import evolve

from support.play import (
    GO,
    HI,
    Play,
    answered,
    asked,
    call,
    calling,
    completed,
    output,
    texts,
    user,
)
from turnfold.engine import Settings, State, ToolSpec, asking, events
from turnfold.engine.errors import TranscriptError, UsageError
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.engine.results import Image, Result

KEY, SECOND = "u-7-0-0", "u-7-0-1"
SETTINGS = Settings("m")
PICTURE = {"type": "input_image", "image_url": "data:image/png;base64,AA", "detail": "auto"}
WRONG_KIND = "input must be text, an Image, or the provider's items, not "
EMPTY = "input must hold something, and no unanswered call"


def refusal(ask, *arguments, **options):
    with pytest.raises(UsageError) as caught:
        ask(*arguments, **options)
    return str(caught.value)


def text(words, kind="input_text"):
    return {"type": kind, "text": words}


def without_tools(play):
    return evolve(play.state, settings=SETTINGS)


def test_a_new_log_starts_with_its_settings_and_its_history_repaired():
    assert asking.opening(State(), SETTINGS, [GO, call(), GO], "u", 3) == [
        events.Started("u", 3),
        events.Configured(SETTINGS),
        events.Imported((GO, call(), output(UNKNOWN_OUTCOME), GO), reply_due=True),
    ]
    assert asking.opening(State(), Settings(), [], "u", 3) == [events.Started("u", 3)]


@pytest.mark.parametrize("scene", [answered, lambda: Play().imports(*(GO, HI))])
def test_a_session_that_has_begun_keeps_its_history(scene):
    state = scene().state
    assert asking.opening(state, state.settings, [GO], "u", 3) == [events.Resumed(3)]


def test_a_session_in_which_nothing_was_said_may_change_dialect():
    chat = Settings(dialect="chat")
    opened = asking.opening(Play().state, chat, None, "u", 3)
    assert opened == [events.Resumed(3), events.Configured(chat)]


def test_a_history_that_is_not_json_is_refused():
    message = refusal(asking.opening, State(), SETTINGS, [{**GO, "n": math.nan}], "u", 3)
    assert message.startswith("the history cannot be sent as JSON: Out of range")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fields": {"tools": []}}, "the request field 'tools' cannot be set: use tools="),
        (
            {"tools": tuple(map(ToolSpec, "abb"))},
            "two tools are named 'b': rename one with tool(name=...)",
        ),
        ({"model": 5}, "model and instructions must be strings"),
        ({"instructions": ["Be brief."]}, "model and instructions must be strings"),
    ],
)
def test_settings_that_cannot_work(changes, message):
    assert refusal(asking.configure, State(), Settings(**changes)) == message


def test_settings_change_at_once_between_turns_and_else_after_the_step():
    assert asking.configure(answered().state, SETTINGS) == [events.Configured(SETTINGS)]
    play = asked()
    before = play.state.settings
    state = play.take(*asking.configure(play.state, SETTINGS)).state
    assert (state.settings, state.configured) == (before, SETTINGS)
    assert play.hear(completed("r1", HI)).state.settings == play.crash().state.settings == SETTINGS


def test_nothing_is_asked_of_a_session_without_a_model():
    state = Play(model="").imports(*(GO,)).state
    message = "this session has no model yet: pass model= to open_session"
    assert refusal(asking.add_input, state, "Go") == message
    assert refusal(asking.resume, state) == refusal(asking.warm_up, state) == message
    assert asking.warm_up(Play().state) == events.WarmUpAsked()


@pytest.mark.parametrize(
    ("given", "items"),
    [
        (" Go ", [user(" Go ")]),
        (MappingProxyType(GO), [GO]),
        (Image("image/png", "AA"), [user([PICTURE])]),
        (("a", PICTURE), [user([text("a"), PICTURE])]),
        (["a", GO, "b"], [user([text("a")]), GO, user([text("b")])]),
        ([call(), output()], [call(), output()]),
    ],
)
def test_input_becomes_messages(given, items):
    assert asking.add_input(Play().state, given) == events.InputAdded(tuple(items), steer=False)


def test_input_is_in_the_sessions_dialect_and_is_a_private_copy():
    document = {"type": "document", "source": {"data": "AA"}}
    event = asking.add_input(Play(dialect="anthropic").state, ["a", document], steer=True)
    document["source"].clear()
    content = [text("a", "text"), {"type": "document", "source": {"data": "AA"}}]
    assert event == events.InputAdded((user(content),), steer=True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (" ", WRONG_KIND + "blank text"),
        (["a", b"b"], WRONG_KIND + "bytes"),
        ([], EMPTY),
        ([call()], EMPTY),
    ],
)
def test_input_that_says_nothing_or_the_wrong_kind_of_thing(given, message):
    assert refusal(asking.add_input, Play().state, given) == message


def test_a_message_of_any_dialect_is_taken_as_it_is():
    assert asking.add_input(Play(dialect="chat").state, GO).items == (GO,)


def test_items_of_another_dialect_are_refused():
    state, items = Play(dialect="chat").state, [GO, call(), output()]
    with pytest.raises(TranscriptError, match="does not translate"):
        asking.compact(state, items)
    with pytest.raises(TranscriptError, match="does not translate"):
        asking.opening(state, state.settings, items, "u", 3)
    message = user([{"type": "tool_result", "tool_use_id": "a"}])
    assert "does not translate" in refusal(asking.add_input, state, message)


def test_input_that_no_provider_would_take():
    state, loop = Play().state, {}
    loop["again"] = loop
    assert refusal(asking.add_input, state, user({1})) == (
        "the input cannot be sent as JSON: Object of type set is not JSON serializable"
    )
    assert refusal(asking.add_input, state, loop).endswith("more than 200 levels deep")
    orphan = refusal(asking.add_input, state, output())
    assert orphan.startswith("a provider would reject this input: ")
    assert "c0" in orphan
    invalid = refusal(asking.add_input, Play(dialect="chat").state, {"role": 5})
    assert invalid.startswith("the input is not valid: ")


def test_only_an_unfinished_turn_is_resumed():
    assert asking.resume(answered().state) is None
    assert asking.resume(asked().cancel().state) == events.TurnResumed(run_open_calls=False)


def test_a_writer_without_the_tool_may_not_use_up_its_call():
    play = calling("gated")
    assert asking.resume(without_tools(play)) == events.TurnResumed()
    play.take(events.CallApproved(KEY))
    assert asking.resume(play.state) == events.TurnResumed()
    message = (
        "the unfinished turn has to run 'gated': pass that tool to open_session, "
        f"or supply() the result of call '{KEY}'"
    )
    assert refusal(asking.resume, without_tools(play)) == message
    assert refusal(asking.add_input, without_tools(play), "Go") == message


def test_a_tool_is_needed_only_for_a_call_that_would_run():
    imported = Play().imports(*(GO, call("missing"))).state
    assert asking.resume(imported) == events.TurnResumed()
    assert "has to run 'missing'" in refusal(asking.resume, imported, run_open_calls=True)
    started = without_tools(calling("plain").crash())
    skipped = asked().add(events.Received(1, texts(completed("r1", call("missing"))))).crash().state
    for state in (started, skipped):
        assert asking.resume(state, run_open_calls=True) == events.TurnResumed(True)


def test_a_call_takes_only_what_it_waits_for():
    state = calling("gated", "outside").state
    assert asking.approve(state, KEY) == events.CallApproved(KEY)
    assert asking.deny(state, KEY) == events.CallDenied(KEY, "")
    assert asking.deny(state, SECOND, OSError("No.")) == events.CallDenied(SECOND, "No.")
    assert asking.supply(state, SECOND, Result("r")) == events.ToolFinished(SECOND, Result("r"))
    waiting = f"; '{KEY}' (gated) waits for approval; '{SECOND}' (outside) waits for result"
    for ask, arguments, what in [
        (asking.approve, [SECOND], "approval"),
        (asking.deny, ["other"], "approval or result"),
        (asking.supply, ["other", Result()], "a result"),
    ]:
        expected = f"call '{arguments[0]}' does not wait for {what}{waiting}"
        assert refusal(ask, state, *arguments) == expected


def test_a_result_may_replace_a_placeholder_but_not_a_running_or_finished_call():
    play = calling("slow", "plain", "plain").finish(2).wait()
    assert asking.supply(play.state, KEY, Result()) == events.ToolFinished(KEY, Result())
    for each in play.calls[1:]:
        assert "does not wait" in refusal(asking.supply, play.state, each.key, Result())


def test_compaction_takes_a_summary_or_a_sound_history():
    state = answered().state
    summary = user("Summary of the conversation so far:\n\nShort")
    assert asking.compact(state, "Short") == events.Compacted((summary,))
    assert asking.compact(state, iter([GO, HI])) == events.Compacted(((0, 2),))
    assert refusal(asking.compact, state, " ") == WRONG_KIND + "blank text"
    for items in ([], [GO, call()]):
        assert refusal(asking.compact, state, items) == (
            "a compacted history must hold something, and no unanswered call"
        )
    assert asking.compact(calling("gated").state, "Short") == events.Compacted((summary, (1, 2)))
