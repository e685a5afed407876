"""In format 1, the next input took back what a provider had rejected."""

import pytest

from support.play import (
    GO,
    HI,
    THOUGHT,
    Play,
    answered,
    asked,
    call,
    calling,
    completed,
    error,
    output,
    user,
)
from turnfold.engine import Close
from turnfold.engine.log.format1.errors import close_details
from turnfold.engine.log.format1.remedies import blames_input
from turnfold.engine.results import Failure

TOO_LONG = error("context_length_exceeded")
WITHHELD = output("Error: the tool ran, but the provider rejected its result, so it is not shown.")


def then(play, text):
    return play.say(text).open().request[1]


def test_rejected_input_is_withdrawn_by_the_next_input_and_not_before():
    play = answered(format=1).say("Huge").hear(TOO_LONG)
    assert play.history == [GO, HI, user("Huge")]
    assert then(play, "Also huge") == [GO, HI, user("Also huge")]
    assert then(play.hear(TOO_LONG), "Small") == [GO, HI, user("Small")]


def test_input_that_was_not_at_fault_stays():
    assert then(asked(format=1).hear(error("insufficient_quota")), "Again") == [GO, user("Again")]


def test_a_rejected_result_is_withheld():
    play = calling("plain", format=1).finish(text="huge").hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), WITHHELD, user("Next")]


def test_input_is_suspected_before_results():
    play = calling("plain", format=1).say("Also").finish().hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), output(), user("Next")]
    assert then(play.hear(TOO_LONG), "Last") == [GO, call(), WITHHELD, user("Last")]


def test_an_answer_clears_the_suspicion():
    play = asked(format=1).hear(TOO_LONG).say().open().hear(completed("r1", call()))
    play.say("Also").finish().hear(TOO_LONG)
    assert then(play, "Next") == [GO, call(), output(), user("Next")]


def test_imported_items_are_never_withdrawn():
    items = [GO, call(), output(), HI]
    play = Play(format=1).imports(*tuple(items)).say("Huge").open().hear(TOO_LONG)
    assert then(play, "Big") == [*items, user("Big")]
    assert then(play.hear(TOO_LONG), "Small") == [*items, user("Small")]


@pytest.mark.parametrize("rejections", [1, 2])
def test_a_rewrite_does_not_lose_track_of_what_is_unaccepted(rejections):
    play = asked(format=1).hear(completed("r1", THOUGHT, call())).say("Also").finish()
    play.hear(error("invalid_encrypted_content")).open()
    for _ in range(rejections):
        items = then(play.hear(TOO_LONG), "Next")
    assert items == [GO, call(), output() if rejections == 1 else WITHHELD, user("Next")]


@pytest.mark.parametrize(
    ("failure", "blames"),
    [
        (Failure("No.", status=413), True),
        (close_details(Close(1009), 0), True),
        (Failure("No.", code="context_length_exceeded", type="invalid_request_error"), True),
        (Failure("No.", type="request_too_large"), True),
        (Failure("No.", code="content_policy_violation"), True),
        (Failure("No.", status=400, param="input[3].content"), True),
        (Failure("messages.2.content: too long", status=400), True),
        (Failure("prompt is too long: 300000 tokens", status=400), True),
        (Failure("input could not be fetched", status=503), False),
        (Failure("The input is fine.", status=401, param="model"), False),
        (close_details(Close(1008), 0), False),
    ],
)
def test_which_failures_blame_the_input(failure, blames):
    assert blames_input(failure) is blames
