"""Tells options from request fields among a host's keywords, and refuses those that are neither."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from attrs import fields

from turnfold.engine.errors import UsageError
from turnfold.transports import Endpoint

ENDPOINT_OPTIONS = frozenset(field.alias for field in fields(Endpoint) if field.init)

SETTINGS = frozenset(
    {
        "model",
        "instructions",
        "retry",
        "max_steps",
        "idle_timeout",
        "response_timeout",
        "connect_timeout",
        "warm_up_timeout",
        "rotate_after",
        "fallback_cooldown",
        "auto_compact",
        "context_window",
        "budget",
    }
)

_FIXED_AT_OPENING = ENDPOINT_OPTIONS | {
    "fallbacks",
    "history",
    "http_fallback",
    "listeners",
    "log_seed",
    "store",
    "transport",
}

# Options of the providers' SDKs and of agent frameworks.
# As request fields they would be logged and sent to no purpose.
_MISTAKES = {
    "base_url": "url=, with the full path",
    "default_headers": "headers=",
    "extra_headers": "headers=",
    "extra_body": "fields=",
    "max_retries": "retry=RetryPolicy(max_retries=...)",
    "timeout": "idle_timeout= or connect_timeout=",
    "verify": "tls=Tls(ca=...); verification cannot be switched off",
    "ssl": "tls=",
    "endpoint": "url=",
    "api_base": "url=, with the full path",
    "auth_token": "api_key=",
    "openai_api_key": "api_key=",
    "key": "api_key=",
    "apikey": "api_key=",
    "token": "api_key=",
    "proxies": "proxy=",
    "retries": "retry=RetryPolicy(max_retries=...)",
    "num_retries": "retry=RetryPolicy(max_retries=...)",
    "max_turns": "max_steps=",
    "max_iterations": "max_steps=",
    "output_type": "output=",
    "result_type": "output=",
    "response_model": "output=",
    "text_format": "output=",
    "system_prompt": "instructions=",
    "model_name": "model=",
    "model_settings": "a keyword for each request field",
    "message_history": "history=",
    "checkpointer": "store=",
}

_SESSION_OPTIONS = (
    SETTINGS
    | _FIXED_AT_OPENING
    | {"session_id", "tools", "output", "fields"}
    | {"before_step", "output_retries", "price"}
)
_CONNECTION_OPTIONS = ENDPOINT_OPTIONS | {"retry", "connect_timeout", "connect", "transport"}

# Providers' real fields that look like slips for an option.
_LOOKALIKES = frozenset({"mode", "models", "session_id"})


def check_field_keywords(names: Iterable[str]) -> None:
    """Raises `UsageError` for a keyword that was meant as an option, and not as a request field."""
    for name in names:
        if name in _FIXED_AT_OPENING:
            raise UsageError(f"{name}= cannot change now: give it to open_session")
        if name not in _LOOKALIKES and (advice := _advice(name, _SESSION_OPTIONS)):
            raise UsageError(
                f"{name}= is not an option: use {advice}. "
                f"For a request field of that name, pass fields={{{name!r}: ...}}"
            )


def check_connection_keywords(names: Iterable[str]) -> None:
    """Raises `UsageError` for a keyword that `open_connection` does not have."""
    for name in names:
        if name not in _CONNECTION_OPTIONS:
            advice = _advice(name, _CONNECTION_OPTIONS) or ""
            if advice.partition("=")[0] not in _CONNECTION_OPTIONS:
                advice = f"one of {', '.join(sorted(_CONNECTION_OPTIONS))}"
            raise UsageError(f"{name}= is not an option of open_connection: use {advice}")


def _advice(name: str, options: Collection[str]) -> str | None:
    """Returns what to write in place of `name`, if it resembles an option."""
    name = name.lower()
    if name in _MISTAKES:
        return _MISTAKES[name]
    # In a name as short as "url", two swapped letters leave too little in common.
    shuffled = [option for option in options if sorted(option) == sorted(name)]
    near = shuffled or get_close_matches(name, options, n=1, cutoff=0.8)
    return f"{near[0]}=" if near else None
