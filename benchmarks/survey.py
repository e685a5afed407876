"""turnfold alone through every store, dialect, runtime and command, to show the worst gap."""

from collections.abc import Iterator
from typing import Any

from benchmarks.databases import DATABASES
from benchmarks.rows import Contender, Row

_ROUTES = {"Responses": "/responses", "Chat": "/chat/completions", "Anthropic": "/messages"}
_SESSION_WORK = {"burst": "a burst of 2,000 deltas", "loop": "a 20-step loop"}

# Each command line, something that it must print, and its exit status.
_FILE_COMMANDS = [
    ("check FILE", "call_old", 1),
    ("repair FILE", "call_old", 0),
    ("import FILE NEW bench", "bench", 0),
]
_STORE_COMMANDS = [
    ("ls STORE", "bench", 0),
    ("show STORE bench", "@49@", 0),
    ("replay STORE bench --speed inf", "keep", 0),
    ("verify STORE bench", "bench", 0),
    ("export STORE bench", "@49@", 0),
    ("fork STORE bench copy", "copy", 0),
]


def _ours(name: str, function: str, runtime: str = "asyncio", **options: Any) -> Contender:
    return Contender(f"turnfold, {name}", f"survey.{function}", options, runtime)


def _commands(commands: list[tuple[str, str, int]]) -> list[Contender]:
    return [
        _ours(line.split()[0], "command", line=line, prints=prints, status=status)
        for line, prints, status in commands
    ]


def _row(title: str, contenders: list[Contender], **options: str) -> Row:
    return Row(f"Survey: {title}", contenders, options=options, rounds=1)


def survey() -> Iterator[Row]:
    """turnfold alone: every store, dialect, runtime and command, at two sizes."""
    stores = [_ours(name, "session", store=name) for name in ("JSONL", *DATABASES)]
    others = [
        _ours("memory", "session", store="memory"),
        _ours("trio", "session", "trio"),
        _ours("blocking", "blocking_session"),
        *(
            _ours(f"{name} over HTTP", "session", scheme="http", route=route)
            for name, route in _ROUTES.items()
        ),
    ]
    for work, title in _SESSION_WORK.items():
        yield _row(title, stores + others, work=work)
    yield _row("open 100 items and 5,000 deltas", stores, work="reopen")
    dialects = ("responses", "chat", "anthropic")
    yield _row("repair 1,000 messages", [_ours(d, "repair", dialect=d) for d in dialects])
    yield _row("commands on 1,000 messages", _commands(_FILE_COMMANDS))
    yield _row("commands on 100 items and 5,000 deltas", _commands(_STORE_COMMANDS))
