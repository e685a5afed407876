"""Puts a whole program that uses `turnfold.embed` under generated faults and crashes."""

import asyncio
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from hypothesis import strategies as st

from turnfold.engine.errors import UsageError
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import decode_log
from turnfold.properties.simulation.effects import (
    check_tools_worked,
    no_effect_repeated,
    noted,
    tool_names,
)
from turnfold.properties.simulation.faulty_store import FaultyStore
from turnfold.properties.simulation.schedules import (
    Schedule,
    disk_faults,
    network_faults,
)
from turnfold.stores import MemoryStore, Store
from turnfold.testing import Call, Drop, Error, Failed, Fault, Say, SimulatedProvider, Stall, Step
from turnfold.testing.request import Request

Program = Callable[[str, Store], Any]


def program_schedules(steps: Sequence[Step]) -> st.SearchStrategy[Schedule]:
    """Returns a strategy for schedules in which the model gives these answers, in order."""
    parts = (part for step in steps for part in getattr(step, "parts", [step]))
    calls = sum(isinstance(part, Call) for part in parts)
    faults = st.none() | network_faults().filter(_is_quick_failure)
    return st.builds(
        Schedule,
        steps=st.just(tuple(steps)),
        faults=st.lists(faults, max_size=len(steps) + 2).map(tuple),
        disk=st.lists(disk_faults(calls), max_size=3).map(tuple),
    )


def simulate_program(program: Program, schedule: Schedule, *, may_raise: Iterable[str] = ()) -> Any:
    """Runs a program until it finishes, and returns what it returned then.

    `program(base_url, store)` is a plain or asyncio function, which gives the URL to its SDK and
    the store to `embed.run`. It is started again whenever a fault or a crash ends it, and once more
    after it has finished, when it must need no request. Raises `AssertionError` if a guarantee is
    broken, with the schedule in a note.
    """
    if not callable(program) or not isinstance(schedule, Schedule):
        raise UsageError("simulate_program takes a function (base_url, store), and a Schedule")
    excused, store = tool_names(may_raise), MemoryStore()
    disk = FaultyStore(store, schedule.disk)
    with noted(schedule):
        provider = SimulatedProvider(_model(schedule.steps), faults=schedule.faults)
        with no_effect_repeated(), provider:
            result = _until_finished(program, schedule, provider, disk)
            assert store.sessions(), "the program never gave the store to embed.run"
            paid = len(provider.requests)
            try:
                _run(program, provider.base_url, store)
            except Exception as error:
                raise AssertionError(f"the finished program cannot run again: {error!r}") from error
            assert len(provider.requests) == paid, "the finished program made a request again"
        assert not provider.rejections, f"the provider saw a bad request: {provider.rejections[0]}"
        logs = [list(decode_log(store.read(name), name)) for name in store.sessions()]
        for log in logs:
            assert (divergence := verify(log)) is None, f"the log fails verification: {divergence}"
        check_tools_worked((event for log in logs for event in log), excused)
    return result


def _until_finished(
    program: Program, schedule: Schedule, provider: SimulatedProvider, disk: FaultyStore
) -> Any:
    """Starts the program again after each failure that a fault or a crash can explain."""
    while True:
        requests, crashes = len(provider.requests), disk.struck
        try:
            result = _run(program, provider.base_url, disk)
        except Exception as error:
            met = schedule.faults[requests : len(provider.requests)]
            if disk.struck == crashes and not any(met):
                raise AssertionError(f"the program failed, with no fault: {error!r}") from error
        else:
            if disk.struck == crashes:  # no program outlives a power cut
                return result


def _run(program: Program, base_url: str, store: Store) -> Any:
    result = program(base_url, store)
    return asyncio.run(result) if inspect.iscoroutine(result) else result


def _model(steps: Sequence[Step]) -> Callable[[Request], Step]:
    """Returns a script that gives a new request the next step, and a repeated one the same."""
    remaining = iter(steps)
    given: dict[object, Step] = {}

    def answer(request: Request) -> Step:
        asked = (*request.user_texts, *request.results)
        if asked not in given:
            given[asked] = next(remaining, Say("That is all."))
        return given[asked]

    return answer


def _is_quick_failure(fault: Fault) -> bool:
    """Says whether a fault costs little real time, and leaves what the model says as it is."""
    if isinstance(fault, Stall):
        return fault.duration < 1
    return isinstance(fault, (Drop, Failed)) or (isinstance(fault, Error) and not fault.all_headers)
