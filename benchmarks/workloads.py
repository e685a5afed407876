"""The work, the contenders and the goals."""

from collections.abc import Callable, Iterator
from itertools import product

from benchmarks.crowds import KEPT_UP
from benchmarks.databases import DATABASES
from benchmarks.rows import Contender, Goal, Limit, Row
from benchmarks.survey import survey

ASYNCIO, TRIO = OURS = "turnfold, asyncio", "turnfold, trio"
AGENTS, PYDANTIC, SDK = "openai-agents", "pydantic-ai", "openai SDK"
AGENTS_STORING, LANGGRAPH_STORING = "openai-agents, SQLiteSession", "LangGraph, SQLite"


def _ours(function: str, **options: str) -> list[Contender]:
    target = f"ours.{function}"
    return [Contender(ASYNCIO, target, options), Contender(TRIO, target, options, "trio")]


def _against(rivals: tuple[str, ...], factor: float | None, metric: str = "cpu") -> list[Goal]:
    return [Goal(ours, rivals, factor, metric) for ours in OURS]


def burst() -> Iterator[Row]:
    """A burst of deltas through `stream`."""
    yield Row(
        "Burst of 20,000 deltas, per delta",
        [
            *_ours("burst"),
            Contender(AGENTS, "openai_agents.burst"),
            Contender(PYDANTIC, "pydantic_agent.burst"),
            Contender(SDK, "openai_sdk.burst"),
            Contender("floor: websockets and json", "floors.websockets_burst"),
            Contender("floor: trio-websocket and json", "floors.trio_burst", runtime="trio"),
        ],
        [*_against((AGENTS,), 2), Goal(ASYNCIO, (SDK,), 1)],
        {"deltas": 20_000},
    )


def _loopers() -> list[Contender]:
    return [
        *_ours("loop"),
        Contender(AGENTS, "openai_agents.loop"),
        Contender(PYDANTIC, "pydantic_agent.loop"),
        Contender("LangGraph", "lang_graph.loop"),
        Contender(f"{SDK}, a loop by hand", "openai_sdk.loop"),
    ]


def loop() -> Iterator[Row]:
    """A tool loop in a new session."""
    served = [
        Contender(
            f"{name}, open SQLite store", "ours.durable_loop", {"database": "SQLite"}, runtime
        )
        for name, runtime in zip(OURS, ("asyncio", "trio"), strict=True)
    ]
    yield Row(
        "20-step tool loop, per step",
        [
            *_loopers(),
            *served,
            Contender("turnfold, syncs on the loop", "ours.stalling_loop"),
            Contender("floor: socket, json, two syncs", "floors.durable_loop"),
            Contender("floor: the same, off the loop", "floors.durable_loop", {"off_loop": True}),
            Contender(
                "floor: the same under trio", "floors.durable_loop", {"off_loop": True}, "trio"
            ),
        ],
        [
            Goal(ours, (AGENTS, PYDANTIC, "LangGraph"), 2)
            for ours in (*OURS, *(contender.name for contender in served))
        ],
        {"calls": 20},
        rounds=21,
    )


def long() -> Iterator[Row]:
    """The same loop after a long history."""
    yield Row(
        "The loop after 4,000 items, per step",
        [
            *_loopers(),
            Contender(AGENTS_STORING, "openai_agents.stored_loop"),
            Contender(LANGGRAPH_STORING, "lang_graph.stored_loop"),
        ],
        [
            *_against((AGENTS, PYDANTIC, "LangGraph"), 5),
            *_against((AGENTS_STORING, LANGGRAPH_STORING), 20),
        ],
        {"calls": 20, "items": 4_000},
        rounds=5,
    )


def http() -> Iterator[Row]:
    """The burst and the loop where there is no WebSocket."""
    yield Row(
        "Burst over Chat Completions, per delta",
        [
            *_ours("burst", scheme="http", route="/chat/completions"),
            Contender(AGENTS, "openai_agents.chat_burst"),
        ],
        _against((AGENTS,), None),
        {"deltas": 20_000},
    )
    yield Row(
        "The loop over HTTP, per step",
        [
            *_ours("loop", scheme="http"),
            Contender(AGENTS, "openai_agents.http_loop"),
            Contender("LangGraph", "lang_graph.loop"),
            Contender("floor: httpx2, json, two syncs off the loop", "floors.durable_http_loop"),
        ],
        _against((AGENTS, "LangGraph"), 2),
        {"calls": 20},
        rounds=21,
    )


def durable() -> Iterator[Row]:
    """The loop over HTTP, against peers that also store each step."""
    peers = {"LangGraph, sync durability": "lang_graph", f"DBOS with {AGENTS}": "dbos_agents"}
    for database in DATABASES:
        yield Row(
            f"A durable step over HTTP, on {database}",
            [
                *_ours("durable_loop", scheme="http"),
                *(Contender(name, f"{module}.durable_loop") for name, module in peers.items()),
            ],
            _against(tuple(peers), 4),
            {"calls": 20, "database": database},
            rounds=5,
        )


def flat() -> Iterator[Row]:
    """A chained step in a short session and in a long one."""
    short, lengthy = "turnfold, 10 items", "turnfold, 10,000 items"
    yield Row(
        "A chained step",
        [
            Contender(f"{name}, {items:,} items", f"{module}.chained", {"items": items})
            for name, module in (("turnfold", "ours"), (AGENTS, "openai_agents"))
            for items in (10, 10_000)
        ],
        [Goal(lengthy, (short,), 1 / 1.2, metric) for metric in ("cpu", "stored")],
        {"calls": 20},
    )


def reopen() -> Iterator[Row]:
    """Opening a long stored session."""
    ours = {"turnfold, items as dicts": True, "turnfold, ready to send": False}
    rivals = AGENTS_STORING, LANGGRAPH_STORING
    yield Row(
        "Open 4,000 items and 200,000 deltas",
        [
            *(Contender(name, "our_logs.reopen", {"as_dicts": how}) for name, how in ours.items()),
            Contender(AGENTS_STORING, "openai_agents.reopen"),
            Contender(LANGGRAPH_STORING, "lang_graph.reopen"),
            Contender("floor: json on the items", "our_logs.parse_items"),
        ],
        [Goal(name, rivals, 2) for name in ours],
        {"turns": 1_000},
        rounds=21,
    )


def fold() -> Iterator[Row]:
    """Reading and folding a whole log."""
    whole, lean = "eventsourcing", "eventsourcing, deltas cut to their text"
    yield Row(
        "Read and fold a log, per frame",
        [
            Contender("turnfold", "our_logs.fold_log"),
            Contender(whole, "event_sourcing.fold_log", {"whole": True}),
            Contender(lean, "event_sourcing.fold_log", {"whole": False}),
        ],
        [Goal("turnfold", (whole,), 3), Goal("turnfold", (lean,), None)],
        {"turns": 100},
        rounds=21,
    )


def repair() -> Iterator[Row]:
    """Repairing 100,000 messages, sound and broken."""
    for dialect, broken in product(("chat", "anthropic"), (False, True)):
        yield Row(
            f"Repair 100,000 {dialect.title()} messages, {'broken' if broken else 'sound'}",
            [Contender("turnfold", "repairs.ours"), Contender("turnsafe", "repairs.theirs")],
            [Goal("turnfold", ("turnsafe",), 2)],
            {"dialect": dialect, "items": 100_000, "broken": broken},
            rounds=5,
        )


def crowd() -> Iterator[Row]:
    """Many sessions at once, each streaming 50 deltas a second."""
    goals: dict[int, list[Goal | Limit]] = {
        1_000: [
            *_against((AGENTS,), 2),
            *_against((AGENTS,), 2, "memory"),
            *(Limit(ours, "p99", KEPT_UP) for ours in OURS),
        ],
        100: [
            Goal(ASYNCIO, (AGENTS,), 2),
            Goal(TRIO, (AGENTS,), None),
            *_against((AGENTS,), None, "p99"),
        ],
    }
    for sessions in goals:
        yield Row(
            f"{sessions:,} sessions at 50 deltas a second, per delta",
            [
                *_ours("crowd"),
                Contender(AGENTS, "openai_agents.crowd"),
                Contender("floor: websockets and json", "floors.crowd"),
                Contender("floor: trio-websocket and json", "floors.trio_crowd", runtime="trio"),
            ],
            goals[sessions],
            {"sessions": sessions, "deltas": 200},
            rounds=1,
            fresh=True,
        )


def imports() -> Iterator[Row]:
    """Importing, in a new interpreter."""

    def starting(programs: dict[str, str]) -> list[Contender]:
        return [Contender(name, "imports.start", {"program": p}) for name, p in programs.items()]

    yield Row(
        "Import, up to an open session",
        starting({"turnfold": "session", SDK: "openai", AGENTS: "agents"}),
        [Goal("turnfold", (SDK,), 2)],
        rounds=5,
    )
    yield Row(
        "Import, up to a first reply",
        starting({"turnfold": "our reply", SDK: "openai reply"}),
        [Goal("turnfold", (SDK,), None)],
        rounds=5,
    )


def floors() -> Iterator[Row]:
    """What the machine and the libraries beneath turnfold cost."""
    yield Row(
        "Floors",
        [
            Contender("floor: thread hop, asyncio", "floors.thread_hop"),
            Contender("floor: thread hop, trio", "floors.thread_hop", runtime="trio"),
            Contender("floor: append and fdatasync", "floors.sync"),
            Contender("floor: overwrite and fdatasync", "floors.sync", {"in_place": True}),
            Contender("floor: loopback round trip", "floors.round_trip"),
            Contender("floor: json.loads of a delta", "floors.parse_frames"),
        ],
        options={"count": 500},
    )


WORKLOADS: dict[str, Callable[[], Iterator[Row]]] = {
    workload.__name__: workload
    for workload in (
        burst,
        loop,
        long,
        http,
        durable,
        flat,
        reopen,
        fold,
        repair,
        crowd,
        imports,
        floors,
        survey,
    )
}
