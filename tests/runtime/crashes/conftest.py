import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.postgres import fresh_schema


@pytest.fixture(params=["jsonl", "sqlite", "postgres"])
def store(request, tmp_path):
    """Each durable store, as `store=` takes it."""
    if request.param == "postgres":
        with fresh_schema() as url:
            yield url
    else:
        yield str(tmp_path / ("logs" if request.param == "jsonl" else "sessions.db"))


@pytest.fixture
def start_host():
    """Starts a host program. Whatever is still running when the test ends is killed."""
    with ExitStack() as stack:

        def start(runtime, url, store, mode="run", program="host.py"):
            command = [
                sys.executable,
                Path(__file__).with_name(program),
                runtime,
                url,
                store,
                mode,
            ]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start
