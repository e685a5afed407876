"""Gives up a default of ours that a host refuses by name.

A *waiver* holds for one URL and model. Until a response has been accepted it is on trial: if the
request is refused again in words that still name it, the name was a coincidence and it is revoked.
"""

import re

from turnfold.engine.dialects import dialect_named
from turnfold.engine.dialects.writing.defaults import Default
from turnfold.engine.policy.recovery.remedies import is_overflow
from turnfold.engine.policy.requests import carried_name, request_fields
from turnfold.engine.results import Failure
from turnfold.engine.state import State, Waiver

_ABOUT_THE_ACCOUNT = (401, 402, 429)
_QUOTED_KEY = re.compile(r"""['"]\w+\\*['"]: ?""")
_QUOTES_REQUEST = re.compile(r"""['"]model\\*['"]: ?\\*['"]""")


def to_waive(state: State, failure: Failure) -> str | None:
    """Returns the name of a default that this failure names and the request can do without."""
    tried = {waiver.name for waiver in _on_trial(state)}
    for name, default in named_by(state, failure).items():
        if name not in tried and _changes_request(state, name, default):
            return name
    return None


def to_revoke(state: State, failure: Failure) -> tuple[str, ...]:
    """Returns the waivers on trial that this failure shows to have been no help."""
    named = named_by(state, failure)
    return tuple(w.name for w in _on_trial(state) if w.name in named and not w.revoked)


def named_by(state: State, failure: Failure) -> dict[str, Default]:
    """Returns the defaults that a provider's refusal names, wherever in the error it does."""
    dialect = dialect_named(state.settings.dialect)
    if state.settings.embedded:  # its requests hold none of ours
        return {}
    if failure.final or failure.status in _ABOUT_THE_ACCOUNT or is_overflow(failure):
        return {}
    if failure.kind == "connection" or (failure.param or "").startswith(dialect.history_field):
        return {}
    words = f"{failure.message}\n{failure.close.body if failure.close else ''}"
    if _QUOTES_REQUEST.search(words):  # a copy of the request names every field, and blames none
        words = _QUOTED_KEY.sub("", words)
    words += f"\n'{failure.param}'\n{failure.code}"
    carried = {
        carried_name(field, value): Default(field, field)
        for field, value in state.conversation.carried.items()
    }
    return {
        name: default
        for name, default in {**dialect.defaults, **carried}.items()
        if re.search(default.pattern, words, re.IGNORECASE)
    }


def _on_trial(state: State) -> list[Waiver]:
    conversation = state.conversation
    return [
        waiver
        for waiver in conversation.waivers
        if waiver.is_for(state.settings) and waiver.responses == conversation.responses
    ]


def _changes_request(state: State, name: str, default: Default) -> bool:
    """Says whether a waiver would change anything. It cannot where the caller has set the field."""
    dialect, route = dialect_named(state.settings.dialect), state.connection.route
    waived = state.waived
    if default.field == dialect.history_field:
        items = list(state.history)
        return name not in waived and list(map(dialect.spelled_out, items)) != items
    now, then = (request_fields(state, route, names) for names in (waived, (*waived, name)))
    return now.get(default.field) != then.get(default.field)
