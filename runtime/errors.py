"""The errors of a turn. After each, the session is still usable, and `resume` tries again."""

from turnfold.engine.errors import TurnfoldError
from turnfold.engine.policy.recovery.remedies import is_overflow, is_rejection
from turnfold.engine.results import Failure, Kind
from turnfold.engine.updates import Reply


class TurnFailed(TurnfoldError):
    """A turn, or a standalone connection's first dial, failed. `failure` has the details."""

    def __init__(self, failure: Failure, next_step: str = "") -> None:
        super().__init__(failure, next_step)
        self.failure = failure

    def __str__(self) -> str:
        return " ".join(filter(None, map(str, self.args)))


class ProviderError(TurnFailed):
    """The provider refused, in a way that waiting a little would not cure."""


class ConnectionFailed(TurnFailed):
    """The connection ended, in a way that dialling again would not cure."""


class RetriesExhausted(TurnFailed):
    """Every retry that the policy allows has failed."""


class StepLimitReached(TurnFailed):
    """The model was still calling tools after `max_steps` responses."""


class BudgetExceeded(TurnFailed):
    """The turn had used up its `budget` before the model replied. `resume` gives it a new one."""


class OutputInvalid(TurnfoldError):
    """The reply's text does not fit the session's `output` type. `reply` has the text."""

    def __init__(self, message: str, reply: Reply) -> None:
        super().__init__(message, reply)
        self.reply = reply

    def __str__(self) -> str:
        return str(self.args[0])


_ERRORS: dict[Kind, type[TurnFailed]] = {
    "provider": ProviderError,
    "connection": ConnectionFailed,
    "retries": RetriesExhausted,
    "steps": StepLimitReached,
    "budget": BudgetExceeded,
}


def error_for(failure: Failure, *, in_session: bool = True) -> TurnFailed:
    """Returns the exception that reports this failure."""
    if not in_session:
        next_step = ""
    elif is_overflow(failure):
        next_step = (
            "[compact() shortens a history; the next send() leaves out input that cannot fit]"
        )
    elif is_rejection(failure):
        next_step = "[resume() tries again; the next send() finds and leaves out what is rejected]"
    else:
        next_step = "[nothing is lost: resume() goes on with the turn]"
    if failure.set_aside:
        next_step += f" [set aside: {'; '.join(failure.set_aside)}]"
    return _ERRORS[failure.kind](failure, next_step)
