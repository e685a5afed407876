"""Opens a session: checks the arguments, loads the log and starts the driver."""

import secrets
import ssl
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from os import PathLike
from random import Random, SystemRandom
from typing import Any, Literal

from attrs import evolve

from turnfold.driver.journal import Journal
from turnfold.driver.links import Transports
from turnfold.driver.listeners import Listener
from turnfold.driver.sessions import SessionDriver
from turnfold.engine import asking
from turnfold.engine.errors import UsageError
from turnfold.engine.events import Imported
from turnfold.engine.settings import Budget, DialectName, RetryPolicy, Settings
from turnfold.options import Setup, ToolLike
from turnfold.options.keywords import ENDPOINT_OPTIONS
from turnfold.options.targets import Target, reach, with_fallbacks
from turnfold.session import Session
from turnfold.stores import MemoryStore, Store, open_store
from turnfold.transports import Tls, Transport
from turnfold.transports.endpoint import ApiKey

_DEFAULTS = Settings()


@asynccontextmanager
async def open_session(
    session_id: str | None = None,
    *,
    model: str | None = None,
    tools: Iterable[ToolLike] = (),
    store: str | PathLike[str] | Store | None = None,
    url: str | None = None,
    api_key: ApiKey | None = None,
    instructions: str | None = None,
    history: Iterable[object] | None = None,
    output: Any = None,
    retry: RetryPolicy = _DEFAULTS.retry,
    idle_timeout: float | None = _DEFAULTS.idle_timeout,
    response_timeout: float | None = _DEFAULTS.response_timeout,
    max_steps: int | None = _DEFAULTS.max_steps,
    auto_compact: bool = True,
    context_window: int | None = None,
    fallbacks: Iterable[Target] = (),
    budget: Budget | None = None,
    before_step: Callable[[Any], object] | None = None,
    http_fallback: bool = True,
    headers: Mapping[str, str] | None = None,
    tls: Tls | ssl.SSLContext | None = None,
    proxy: str | Literal[False] | None = None,
    dialect: DialectName | None = None,
    transport: Transport | None = None,
    listeners: Iterable[Listener] = (),
    log_seed: int | None = None,
    **options: Any,
) -> AsyncIterator[Session]:
    """Opens a session, under trio or asyncio. An id that the store already has is continued.

    With no `store` the session is in memory, and is gone when the block ends. A stored session
    keeps its URL, model, instructions, output schema and request fields, unless they are given
    anew. `history` gives a new session its earlier items, repaired on the way in.

    The history is compacted before it fills `context_window`, which by default is looked up or
    learnt. `fallbacks` take over from a provider that is down, a `budget` limits each turn, and
    `before_step(session)` is awaited before each step.

    A `log_seed` makes the log reproducible for tests: it fixes jitter and call keys, and starts the
    log's clock at the event loop's own time.

    Other keywords are the rarer options in docs/sessions.md, or else request fields, such as
    `temperature`. One that resembles an option is refused. `fields={...}` sets a request field of
    any name, such as `store`.
    """
    session_id = secrets.token_hex(8) if session_id is None else session_id
    if not isinstance(session_id, str):
        raise UsageError(f"a session's id must be a string, not {type(session_id).__name__}")
    endpoint_options = {name: options.pop(name) for name in ENDPOINT_OPTIONS & options.keys()}
    endpoint_options |= {"api_key": api_key, "headers": headers, "tls": tls, "proxy": proxy}
    options |= {
        "tools": tools,
        "retry": retry,
        "idle_timeout": idle_timeout,
        "response_timeout": response_timeout,
        "max_steps": max_steps,
        "auto_compact": auto_compact,
        "context_window": context_window,
        "budget": budget,
        "before_step": before_step,
    }
    given = {"model": model, "instructions": instructions, "output": output}
    options |= {name: value for name, value in given.items() if value is not None}

    if not isinstance(listeners, Iterable) or not all(map(callable, listeners := [*listeners])):
        raise UsageError("listeners must be a list of functions that take (event, state)")
    journal = _journal(store, session_id)
    driver = SessionDriver(session_id, journal, reproducible=log_seed is not None)
    driver.listeners += listeners
    async with driver.running():
        stored = driver.state.configured
        if transport is None and not url:  # leaving `url` out must not move it to another provider
            url, dialect = stored.url, dialect or (stored.dialect if stored.url else None)
        endpoint_options["dialect"] = dialect
        settings, way = reach(
            _inherited(stored), url, transport, endpoint_options, http_fallback=http_fallback
        )
        if settings.dialect != stored.dialect:
            if driver.state.history and transport is None and not url:
                raise UsageError(
                    f"this session's history is in the {stored.dialect} dialect, and has no URL: "
                    "give the url= of the provider that is to go on with it"
                )
            settings = evolve(settings, fields={})  # they belong to the other API
        setup, others = with_fallbacks(Setup(settings).with_options(options), fallbacks, transport)
        driver.setup, driver.transports = setup, [Transports(each) for each in (way, *others)]
        driver.session = session = Session(driver)

        seed = f"{log_seed} {session_id} {driver.state.seq}"
        chance = SystemRandom() if log_seed is None else Random(seed)
        uid, jitter_seed = f"{chance.getrandbits(64):016x}", chance.getrandbits(32)
        events = asking.opening(driver.state, driver.setup.settings, history, uid, jitter_seed)
        for event in events:
            driver.submit(event)
        if isinstance(events[-1], Imported):
            await driver.commit()
        yield session


def _journal(store: str | PathLike[str] | Store | None, session_id: str) -> Journal:
    if store is None or isinstance(store, (str, PathLike)):
        own = MemoryStore() if store is None else open_store(store)
        return Journal(own, session_id, owns_store=True)
    if not hasattr(store, "blocking"):
        raise UsageError(
            "store must be a folder, a *.db file, a postgresql:// URL or a Store; for the "
            "request field of that name, pass fields={'store': ...}"
        )
    return Journal(store, session_id, owns_store=False)


def _inherited(stored: Settings) -> Settings:
    """Returns the stored settings that a reopened session keeps. Tools and limits are not kept."""
    return Settings(
        model=stored.model,
        dialect=stored.dialect,
        url=stored.url,
        instructions=stored.instructions,
        output_schema=stored.output_schema,
        fields=stored.fields,
    )
