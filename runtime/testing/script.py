"""Scripts and rules, which choose the step and the fault for each request."""

import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from attrs import define, field, frozen
from attrs.validators import optional

from turnfold.engine.dialects.pieces import NOTES
from turnfold.engine.errors import UsageError
from turnfold.engine.history.jsontext import dump
from turnfold.testing.faults import Error, Fault, Together
from turnfold.testing.quirks import Quirk
from turnfold.testing.request import Request
from turnfold.testing.steps import Answer, Call, Say, Step
from turnfold.testing.value import Value, instance_of, not_negative

Script: TypeAlias = Iterable[Step | Fault] | Callable[[Request], Step | Fault | tuple[Fault, Step]]
"""Steps and faults in order, or a function that chooses one for each request."""

_PLACEHOLDER = Say("This answer stands in for a step that the script did not give.")
_SAMPLES = {"string": "example", "integer": 1, "number": 1, "boolean": True, "array": []}


@frozen(repr=False)
class Rule(Value):
    """A standing fault, or a step in place of the script's, for each request that `when` accepts.

    `outcome` may be a function of the request, which returns None to let it pass. The rule lapses
    after it has applied `times` times, or `seconds` after it first applied.
    """

    outcome: Step | Fault | Callable[[Request], Step | Fault | None] = field(
        validator=instance_of((Step, Fault, Callable), "a fault, a step or a function")
    )
    when: Callable[[Request], object] | None = field(
        default=None, kw_only=True, validator=optional(instance_of(Callable, "a function"))
    )
    times: int | None = field(default=None, kw_only=True, validator=optional(not_negative))
    seconds: float | None = field(default=None, kw_only=True, validator=optional(not_negative))


@define
class _RuleInForce:
    rule: Rule
    uses: int = 0
    first_used: float = math.inf

    def apply(self, request: Request, now: float) -> Step | Fault | None:
        rule = self.rule
        if rule.times is not None and self.uses >= rule.times:
            return None
        if rule.seconds is not None and now >= min(self.first_used, now) + rule.seconds:
            return None
        if rule.when and not rule.when(request):
            return None
        outcome = rule.outcome(request) if callable(rule.outcome) else rule.outcome
        if not isinstance(outcome, Step | Fault | None):
            raise UsageError(f"a rule returned {outcome!r}; return a step, a fault or None")
        if outcome:
            self.uses, self.first_used = self.uses + 1, min(self.first_used, now)
        return outcome


def echo(request: Request) -> Step:
    """Calls the first tool on offer once in each turn, then echoes the user. The default script."""
    said = f"You said: {''.join(request.user_texts[-1:])}"
    if request.results_since_user:
        return Say(f"{said}\nThe tool returned: {request.results[-1].output}")
    for name, schema in request.tools.items():
        return Call(name, _sample({"type": "object", **schema}))
    return Say(said)


def _sample(schema: dict[str, Any]) -> Any:
    if choices := schema.get("enum"):
        return choices[0]
    if choices := schema.get("anyOf"):
        return _sample(choices[0])
    if schema.get("type") != "object":
        return _SAMPLES.get(str(schema.get("type")))
    properties = schema.get("properties", {})
    return {name: _sample(properties.get(name, {})) for name in schema.get("required", ())}


def checked(entries: Iterable[Any], kind: Any, name: str, expected: str) -> list[Any]:
    """Returns the argument `name` as a list. Raises `UsageError` if an entry is not a `kind`."""
    if not isinstance(entries, Iterable) or isinstance(entries, str):
        raise UsageError(f"{name} must be a list, not {entries!r}")
    entries = list(entries)
    for entry in entries:
        if not isinstance(entry, kind):
            raise UsageError(f"{name} holds {entry!r}; expected {expected}")
    return entries


class ScriptCursor:
    """Tracks the position in a script. A step is repeated until its whole response is sent."""

    def __init__(self, script: Script) -> None:
        self._function = script if callable(script) else None
        self._entries: list[Step | Fault] = []
        if not callable(script):
            self._entries = checked(script, Step | Fault, "script", "a step such as Say('text')")
        self._position = 0
        self._rules: list[_RuleInForce] = []
        self._last_struck: tuple[Request, Fault] | None = None
        self.errors: list[Exception] = []

    def set_rules(self, rules: Iterable[Rule]) -> None:
        """Puts these rules in force, in place of any others."""
        self._rules = [*map(_RuleInForce, checked(rules, Rule, "rules", "Rule(fault, when=...)"))]

    def fault_for_probe(self, request: Request) -> Fault | None:
        """Returns the listed fault that struck the last request, if this one probes for its cause.

        Such a fault has no cause in the history, so leaving something out must not cure it.
        """
        struck, fault = self._last_struck or (None, None)
        return fault if struck and _notes_in(request) > _notes_in(struck) else None

    def choose(
        self, request: Request, fault: Fault | None, now: float
    ) -> tuple[Step, Together, int]:
        """Returns the step, its faults, and a bookmark for `advance`.

        The faults are those of the rules, and then `fault` or else the script's own.
        """
        listed = fault is not None or not self._function
        try:
            outcomes = [rule.apply(request, now) for rule in self._rules]
            step, bookmark = next((each for each in outcomes if isinstance(each, Step)), None), 0
            if step is None or request.warm_up:
                step, fault, bookmark = self._follow_script(request, fault)
        except Exception as error:
            return _PLACEHOLDER, Together(self.note_error(error)), 0
        self._last_struck = (request, fault) if fault and listed and not any(outcomes) else None
        standing = (each for each in outcomes if isinstance(each, Fault))
        return step, Together(*standing, fault), bookmark

    def note_error(self, error: Exception) -> Error:
        """Keeps what a user's function raised, and returns the error that tells the client."""
        self.errors.append(error)
        return _fatal_error("script_failed", f"The script raised {error!r}.")

    def _follow_script(
        self, request: Request, fault: Fault | None
    ) -> tuple[Step, Fault | None, int]:
        if request.warm_up:
            return Answer(), fault, 0
        if self._function:
            step, own_fault = _step_and_fault(self._function(request))
            return step, fault or own_fault, 0
        if fault is None and self._position < len(self._entries):
            entry = self._entries[self._position]
            if isinstance(entry, Fault):
                fault = entry
                self._position += 1
        for position in range(self._position, len(self._entries)):
            if isinstance(entry := self._entries[position], Step):
                return entry, fault, position + 1
        message = f"The script has no step left for request {request.number}. Add one."
        exhausted = _fatal_error("script_exhausted", message)
        interrupts = not all(isinstance(each, Quirk) for each in Together(fault).faults)
        return _PLACEHOLDER, fault if interrupts else exhausted, 0

    def advance(self, bookmark: int) -> None:
        """Moves past a step whose response was delivered."""
        self._position = max(self._position, bookmark)


def _notes_in(request: Request) -> int:
    history = dump(request.history)
    return sum(map(history.count, {*NOTES.values()}))


def _step_and_fault(chosen: object) -> tuple[Step, Fault | None]:
    if isinstance(chosen, Step):
        return chosen, None
    if isinstance(chosen, Fault):
        return _PLACEHOLDER, chosen
    match chosen:
        case (fault, step) if isinstance(fault, Fault) and isinstance(step, Step):
            return step, fault
    raise UsageError(f"the script returned {chosen!r}; return a step, a fault, or (fault, step)")


def _fatal_error(code: str, message: str) -> Error:
    return Error(code, status=400, message=message)
