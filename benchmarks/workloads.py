"""The work, the contenders and the goals."""

from collections.abc import Callable, Iterator

from benchmarks.rows import Contender, Goal, Row

ASYNCIO, TRIO = OURS = "turnfold, asyncio", "turnfold, trio"
AGENTS, PYDANTIC, SDK = "openai-agents", "pydantic-ai", "openai SDK"
AGENTS_STORING, LANGGRAPH_STORING = "openai-agents, SQLiteSession", "LangGraph, SQLite"


def _ours(function: str) -> list[Contender]:
    target = f"ours.{function}"
    return [Contender(ASYNCIO, target), Contender(TRIO, target, runtime="trio")]


def _against(rivals: tuple[str, ...], factor: float | None, metric: str = "wall") -> list[Goal]:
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
    yield Row(
        "20-step tool loop, per step",
        [*_loopers(), Contender("floor: websockets, json, two syncs", "floors.durable_loop")],
        _against((AGENTS, PYDANTIC, "LangGraph"), 2),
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


WORKLOADS: dict[str, Callable[[], Iterator[Row]]] = {
    workload.__name__: workload for workload in (burst, loop, long)
}
