"""The checks on a user's own tools: that they worked at all, and that no effect was repeated."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from turnfold.driver.tools.runner import running_call
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Event, ResponseAccepted, ToolFinished
from turnfold.engine.results import Result
from turnfold.properties.simulation.schedules import Schedule

# Not a context variable, which a framework's threads may not inherit.
_simulations: list[list[tuple[str, str | None]]] = []


def happens_once(effect: str) -> None:
    """States that this effect has just happened, and must not happen again for the same call.

    Call it where your fake takes the money or sends the mail. A repeat fails the simulation. In a
    tool that has no `embed.once`, and so no call, `effect` must be unique in the whole program.
    Outside a simulation it does nothing.
    """
    call = running_call.get()
    for effects in _simulations[-1:]:
        effects.append((effect, call.key if call else None))


@contextmanager
def no_effect_repeated() -> Iterator[None]:
    """Raises `AssertionError` if an effect of `happens_once` is repeated within the block."""
    _simulations.append([])
    try:
        yield
    finally:
        counts = Counter(_simulations.pop())
    for (effect, key), count in counts.items():
        call = f" for call {key}, whose tool is not idempotent" if key else ""
        assert count == 1, f"the effect {effect!r} happened {count} times{call}"


@contextmanager
def noted(schedule: Schedule) -> Iterator[None]:
    """Adds the schedule to a failure of the block, in a form that can be pasted into a test."""
    try:
        yield
    except AssertionError as failure:
        failure.add_note(repr(schedule))
        raise


def tool_names(given: Iterable[str]) -> frozenset[str]:
    """Returns the names that were given as `may_raise`."""
    names = [None] if isinstance(given, str) else list(given)
    if not all(isinstance(name, str) for name in names):
        raise UsageError("may_raise must be a list of tools' names")
    return frozenset(filter(None, names))


def check_tools_worked(log: Iterable[Event], may_raise: Collection[str]) -> None:
    """Raises `AssertionError` for a tool whose every result is an error, which proves nothing."""
    names: dict[str, str] = {}
    results: dict[str, list[Result]] = {}
    for event in log:
        if isinstance(event, ResponseAccepted):
            names |= {call.key: call.request.name for call in event.calls}
        elif isinstance(event, ToolFinished) and event.key in names:
            results.setdefault(names[event.key], []).append(event.result)
    for name, given in results.items():
        assert name in may_raise or not all(result.is_error for result in given), (
            f"tool {name!r} only ever raised: {given[0].text:.500}\n"
            f"If that is meant, pass may_raise=[{name!r}]"
        )
