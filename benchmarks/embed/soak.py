"""Kills a program on each library at random moments, and runs it again until it is done.

    python -m benchmarks.embed.soak [KILLS] [LIBRARY ...] [--seed N]

Each run makes 6 steps of two parallel calls with equal arguments, over a network that drops some
responses. Every effect is appended to a file with its call's key. No key may appear twice, no call
may be lost in silence, and no response that was stored may be asked for again.
"""

import argparse
import logging
import multiprocessing
import os
import random
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

from benchmarks.embed.programs import PROGRAMS, Job
from turnfold import RetryPolicy, current_call, embed, replay
from turnfold.engine import events
from turnfold.engine.inspection.verification import verify
from turnfold.engine.pairing import UNKNOWN_OUTCOME
from turnfold.testing import Answer, Call, Drop, Request, Rule, Say, SimulatedProvider

STEPS, PARALLEL = 6, 2


def script(request: Request) -> Answer | Say:
    """Calls the tool until there are enough results, and then lists them."""
    if (step := len(request.results) // PARALLEL) < STEPS:
        return Answer(*[Call("charge", {"cents": step})] * PARALLEL)
    return Say("\n".join(result.output for result in request.results))


def child(library: str, url: str, folder: Path, stream: bool) -> None:
    """The program that is killed. It leaves the model's last words in a file."""

    logging.disable(logging.WARNING)  # of each unknown outcome

    @embed.once
    def charge(cents: int) -> str:
        key = current_call().key
        with (folder / "effects").open("a") as effects:
            effects.write(f"{key}\n")
        time.sleep(0.02)  # so that some kills fall between an effect and its result
        return key

    client = {"retry": RetryPolicy(max_retries=20, delays=(0,))}
    with embed.run("order", store=folder / "runs.db"):
        said = PROGRAMS[library][0](Job(url, [charge], stream=stream, client=client))
    (folder / "said").write_text(said)


def check(folder: Path) -> Counter[str]:
    """Checks a finished run. Counts its repeated effects, and its calls of unknown outcome."""
    effects = (folder / "effects").read_text().split()
    told = (folder / "said").read_text().split("\n")
    log = list(replay.read_log(folder / "runs.db", "order"))
    kinds = Counter(map(type, log))
    assert len(told) == STEPS * PARALLEL, told
    known = [each for each in told if each != UNKNOWN_OUTCOME]
    assert len(known) == len(set(known) & set(effects)), f"a result has no effect: {told}"
    assert len(set(effects)) <= len(told), f"an effect has no call: {effects}"
    assert kinds[events.ResponseAccepted] == STEPS + 1, "a finished request was made again"
    assert verify(log) is None
    return Counter(
        runs=1, repeated=len(effects) - len(set(effects)), unknown=len(told) - len(known)
    )


def soak(library: str, kills: int, seed: int = 0) -> Counter[str]:
    """Finishes runs until so many kills have struck. Returns what was counted."""
    chance, counted = random.Random(seed), Counter[str]()
    # Children come from a process that has imported the library, and has no threads.
    processes = multiprocessing.get_context("forkserver")
    drops = Rule(Drop("call"), when=lambda r: r.number % 7 == 0 and len(r.results) < STEPS)
    with SimulatedProvider(script, rules=[drops], pace=0.001) as provider:
        span = None
        while counted["kills"] < kills:
            with tempfile.TemporaryDirectory() as name:
                folder = Path(name)
                while not (folder / "said").exists():
                    arguments = library, provider.base_url, folder, counted["runs"] % 2 == 1
                    process = processes.Process(target=child, args=arguments)
                    asked = len(provider.requests)
                    process.start()
                    while len(provider.requests) == asked and process.is_alive():
                        process.join(0.002)  # its start and its replay have no effects
                    began = time.monotonic()
                    may_kill = span and counted["kills"] < kills
                    process.join(chance.uniform(0, span / 2) if may_kill else None)
                    span = span or time.monotonic() - began  # the first run only shows how long
                    if process.is_alive():
                        os.kill(process.pid, signal.SIGKILL)
                        process.join()
                    assert process.exitcode in (0, -signal.SIGKILL), "the program failed"
                    counted["kills"] += bool(process.exitcode)
                counted.update(check(folder))
    return counted


def main() -> None:
    """Soaks the libraries that were named, or all."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kills", type=int, nargs="?", default=50)
    parser.add_argument("libraries", nargs="*", metavar="|".join(PROGRAMS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    libraries = options.libraries or list(PROGRAMS)
    modules = [module for library in libraries for module in PROGRAMS[library][1]]
    multiprocessing.set_forkserver_preload(["benchmarks.embed.programs", *modules])
    for library in libraries:
        began, counted = time.monotonic(), soak(library, options.kills, options.seed)
        print(
            f"{library}: {counted['kills']} kills in {counted['runs']} runs, "
            f"{counted['repeated']} effects repeated, "
            f"{counted['unknown']} outcomes unknown, {time.monotonic() - began:.0f} s",
            flush=True,
        )
        if counted["repeated"]:
            raise SystemExit(1)


if __name__ == "__main__":
    main()
