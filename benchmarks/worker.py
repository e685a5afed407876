"""A contender's own process: runs one round for each line of input, and prints its sample."""

import inspect
import json
import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.rounds import Round


def _run(work: Callable[[], Any], runtime: str) -> None:
    if not inspect.iscoroutinefunction(work):
        work()
    elif runtime == "trio":
        import_module("trio").run(work)
    else:
        import_module("asyncio").run(work())


def main(target: str, runtime: str, options: str, port: str, shared: str) -> None:
    """Serve rounds of `target`, which is `module.function` in `benchmarks.contenders`."""
    samples, sys.stdout = sys.stdout, sys.stderr
    module, _, name = target.partition(".")
    function = getattr(import_module(f"benchmarks.contenders.{module}"), name)
    for _ in sys.stdin:
        with TemporaryDirectory(dir=shared) as folder:
            this = Round(int(port), Path(folder), Path(shared))
            try:
                _run(partial(function, this, **json.loads(options)), runtime)
            except ExceptionGroup as group:  # a crowd fails a thousand times over
                raise group.exceptions[0] from None
        print(json.dumps(this.sample), file=samples, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
