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
    ("export STORE bench --dialect anthropic", "tool_use", 0),
    ("show STORE bench --html", "@49@", 0),
    ("prune STORE bench", "bench", 0),
    ("show OLD bench", "@49@", 0),
    ("prune OLD bench", "bench", 0),
    ("fork STORE bench copy", "copy", 0),
]

_ON_LOGS = {"open format 1": "open_format1", "prune": "prune", "page": "page"}
_ON_HISTORIES = {
    "compaction": "compaction",
    "compaction of 200 items, in parts": "compaction_in_parts",
    "translate": "translation",
    "export to another API": "export",
    "failover": "failover",
}


def _ours(name: str, function: str, runtime: str = "asyncio", **options: Any) -> Contender:
    return Contender(f"turnfold, {name}", f"survey.{function}", options, runtime)


def _command_name(line: str) -> str:
    command, place, *rest = line.split()
    options = [word for word in rest if word in ("--html", "--dialect")]
    return " ".join([command, *options]) + (", format 1" if place == "OLD" else "")


def _commands(commands: list[tuple[str, str, int]]) -> list[Contender]:
    return [
        _ours(_command_name(line), "command", line=line, prints=prints, status=status)
        for line, prints, status in commands
    ]


def _features(functions: dict[str, str]) -> list[Contender]:
    return [Contender(f"turnfold, {name}", f"features.{f}") for name, f in functions.items()]


def _row(title: str, contenders: list[Contender], fresh: bool = False, **options: str) -> Row:
    return Row(f"Survey: {title}", contenders, options=options, rounds=1, fresh=fresh)


def survey() -> Iterator[Row]:
    """turnfold alone: every store, dialect, runtime, feature and command, at two sizes."""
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
    yield _row("features on 100 items and 5,000 deltas", _features(_ON_LOGS))
    yield _row("features on 1,000 items", _features(_ON_HISTORIES))
    dialects = ("responses", "chat", "anthropic")
    yield _row("repair 1,000 messages", [_ours(d, "repair", dialect=d) for d in dialects])
    yield _row("commands on 1,000 messages", _commands(_FILE_COMMANDS), fresh=True)
    yield _row("commands on 100 items and 5,000 deltas", _commands(_STORE_COMMANDS), fresh=True)
