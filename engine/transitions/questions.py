"""What asking the host, and its answer, do to a turn."""

from turnfold.engine.events import Consulted, Consulting, ReplyRejected
from turnfold.engine.state import Question, State
from turnfold.engine.state.copying import evolve
from turnfold.engine.transitions.conversation import require, revise, revise_turn, with_input_placed


def on_consulting(state: State, event: Consulting) -> State:
    """Makes the turn wait for the host's answer."""
    require(state.turn.status == "running" and not state.draft, "no turn is between steps")
    return revise_turn(state, question=Question(event.about, event.seq))


def on_consulted(state: State, event: Consulted) -> State:
    """Notes the answer, unless the turn that asked was interrupted meanwhile."""
    question = state.turn.question
    if question is None or question.seq != event.question:
        return state
    return revise_turn(state, question=evolve(question, answered=True, objection=event.objection))


def on_reply_rejected(state: State, event: ReplyRejected) -> State:
    """Tells the model what was wrong, and has it answer again."""
    turn = state.turn
    require(turn.question and turn.question.objection, "the host has not objected to a reply")
    state = revise_turn(
        state, question=None, reply_due=True, rejected_replies=turn.rejected_replies + 1
    )
    return with_input_placed(revise(state, history=state.history.plus(event.items)))
