"""Decides when the host is consulted, and what follows from its answer."""

from turnfold.engine.commands import Action, Consult, Record
from turnfold.engine.events import Consulting, ReplyRejected
from turnfold.engine.state import State


def about_reply(state: State) -> Action | None:
    """Has the host check a turn's reply, and asks the model again if it does not fit."""
    turn = state.turn
    if turn.rejected_replies >= state.settings.output_retries:
        return None
    if turn.response is None or turn.response.status != "completed" or turn.response.reason:
        return None
    if turn.question is None:
        return Consult(Consulting("reply"))
    if turn.question.objection is None:
        return None
    text = (
        f"[Not a message from the user] Your reply does not fit the required format: "
        f"{turn.question.objection:.2000}\nReply again, with only the corrected JSON."
    )
    return Record(ReplyRejected(({"role": "user", "content": text},)))


def about_step(state: State) -> Action | None:
    """Has the host's hook run once before each step, however often that step is tried."""
    asked = state.turn.question is not None and state.turn.question.about == "step"
    return Consult(Consulting("step")) if state.settings.before_step and not asked else None
