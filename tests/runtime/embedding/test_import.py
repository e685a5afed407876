"""Importing turnfold leaves the host's process as it was."""

import json
import subprocess
import sys

import pytest

UNWANTED = {"trio_websocket", "pydantic", "hypothesis", "pytest", "psycopg"}
UNWANTED |= {"opentelemetry", "click", "rich"}

PROBE = """
import json, logging, sys, threading
{}
loggers = [logging.root, logging.getLogger("turnfold")]
print(json.dumps(dict(
    threads=threading.active_count(),
    logging=[[len(logger.handlers), logger.level, logger.propagate] for logger in loggers],
    modules=[name.partition(".")[0] for name in sys.modules],
)))
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


@pytest.mark.parametrize(
    "statement", ["import turnfold", "from turnfold import *", "import turnfold.blocking"]
)
def test_importing_starts_configures_and_loads_nothing(statement):
    found = json.loads(python(PROBE.format(statement)).stdout)
    assert found["threads"] == 1
    assert found["logging"] == [[0, 30, True], [0, 0, True]]
    assert "turnfold" in found["modules"]
    assert not UNWANTED & set(found["modules"])


def test_spans_without_the_extra_say_what_to_install():
    done = python(
        "import sys; sys.modules['opentelemetry'] = None\n"
        "try: import turnfold.otel\n"
        "except ImportError as error: print(error)"
    )
    assert "pip install 'turnfold[otel]'" in done.stdout
