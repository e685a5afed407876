"""An intent or a conclusion that does not fit the state is damage, and is never skipped."""

import pytest

from support.play import Play, answered, asked, calling
from turnfold import LogDamaged
from turnfold.engine import events
from turnfold.engine.results import Failure, Response

KEY = "u-7-0-0"


@pytest.mark.parametrize(
    ("play", "event", "problem"),
    [
        (calling("plain"), events.ToolStarted("other"), "no open call has the key other"),
        (calling("plain"), events.ToolStarted(KEY), "is running already"),
        (calling("gated"), events.ToolStopping(KEY), "is not running"),
        (answered(), events.CallClosed(KEY, "unknown", ""), "no open call"),
        (calling("plain"), events.ResultsAdded(()), "a call has no result yet"),
        (answered(), events.LateResultNoted(KEY, ()), "has no late result"),
        (answered(), events.ResponseAccepted(Response("r", "completed", "")), "no response is in"),
        (answered(), events.TurnEnded("completed"), "no turn is running"),
        (answered(), events.Compacted(((0, 3),)), "the history has no items 0 to 3"),
        (answered(), events.RequestSent(1, 0, 5, None, ""), "the history has 2 items"),
        (
            answered(),
            events.RequestSent(1, 0, 2, None, "", fields={"a": "$99"}),
            "refers to nothing",
        ),
        (asked(), events.RequestSent(1, 0, 1, None, ""), "a response is in flight already"),
        (asked(), events.Dialing(2), "a link is open already"),
        (asked(), events.HungUp(2, "failure"), "attempt 2 is not the latest"),
        (asked(), events.SteerSent(1, 3, ""), "input 3 is not the next in line"),
        (asked(), events.SteerAnswered("taken"), "no steer is waiting"),
        (asked(), events.ProbeAnswered(True), "no probe is in flight"),
        (asked(), events.SearchEnded(True), "no search is under way"),
        (Play(), events.AttemptFailed(Failure("No."), "give_up"), "no attempt is under way"),
    ],
)
def test_it_is_refused_with_the_reason(play, event, problem):
    with pytest.raises(
        LogDamaged, match=f"{type(event).__name__}, does not fit the log: .*{problem}"
    ):
        play.add(event)
