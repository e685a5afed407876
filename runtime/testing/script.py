"""Scripts, which choose the step and the fault for each request."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from turnfold.engine.errors import UsageError
from turnfold.testing.faults import Error, Fault
from turnfold.testing.request import Request
from turnfold.testing.steps import Answer, Call, Say, Step

Script: TypeAlias = Iterable[Step | Fault] | Callable[[Request], Step | Fault | tuple[Fault, Step]]
"""Steps and faults in order, or a function that chooses one for each request."""

_PLACEHOLDER = Say("This answer stands in for a step that the script did not give.")
_SAMPLES = {"string": "example", "integer": 1, "number": 1, "boolean": True, "array": []}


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
        self.errors: list[Exception] = []

    def choose(self, request: Request, fault: Fault | None) -> tuple[Step, Fault | None, int]:
        """Returns the step, `fault` or else the script's fault, and a bookmark for `advance`."""
        if request.warm_up:
            return Answer(), fault, 0
        if self._function:
            try:
                step, own_fault = _step_and_fault(self._function(request))
            except Exception as error:
                self.errors.append(error)
                return (
                    _PLACEHOLDER,
                    _fatal_error("script_failed", f"The script raised {error!r}."),
                    0,
                )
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
        return _PLACEHOLDER, fault or _fatal_error("script_exhausted", message), 0

    def advance(self, bookmark: int) -> None:
        """Moves past a step whose response was delivered."""
        self._position = max(self._position, bookmark)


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
