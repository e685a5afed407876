"""Marks the slow tests, and has every log that a test writes in this process pass `verify`."""

import inspect
import signal
from fnmatch import fnmatch
from functools import partialmethod

import pytest
from click.testing import CliRunner

from turnfold.driver.journal import Journal
from turnfold.engine.inspection.verification import verify
from turnfold.engine.log.codec import decode_log

# These start many processes or a browser, or run long searches.
SLOW = [
    "properties/test_engine.py*",
    "properties/test_rerun.py*",
    "properties/test_simulation.py*",
    "tests/engine/test_fuzz.py*",
    "tests/properties/*",
    "tests/runtime/*/test_plugin.py*",
    "tests/runtime/context/*::test_a_thousand_steps*",
    "tests/runtime/crashes/test_ctrl_c.py*",
    "tests/runtime/crashes/test_processes.py*",
    "tests/runtime/embed/test_frameworks.py*",
    "tests/runtime/embed/test_libraries.py*",
    "tests/runtime/embedding/test_examples.py*",
    "tests/runtime/frontends/test_chat_app.py*",
    "tests/runtime/service/test_workers.py*",
    "tests/test_compatibility.py*",
    "tests/test_docs.py*",
]


def pytest_configure(config):
    # A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if "mix_stderr" in inspect.signature(CliRunner).parameters:  # click 8.1 merges the streams
        CliRunner.__init__ = partialmethod(CliRunner.__init__, mix_stderr=False)
    config.addinivalue_line("markers", "unverified: the test damages a log on purpose")
    config.addinivalue_line("markers", "slow: the README's command leaves the test to .ci/run")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if any(fnmatch(item.nodeid, pattern) for pattern in SLOW):
            item.add_marker("slow")


@pytest.fixture(autouse=True)
def verified_logs(request):
    """The records of each journal, which are verified when the test has ended."""
    logs = {}
    if request.node.get_closest_marker("unverified"):
        yield logs
        return
    load, append = Journal._load, Journal._append

    def loading(journal):
        state = load(journal)
        logs[journal] = list(journal._store.read(journal._session)) if state.seq else []
        return state

    def appending(journal, records, *rest):
        append(journal, records, *rest)
        logs[journal] += records

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Journal, "_load", loading)
        patch.setattr(Journal, "_append", appending)
        yield logs
    for journal, records in logs.items():
        if divergence := verify(decode_log(records, journal._session)):
            pytest.fail(f"session {journal._session!r} fails verify at {divergence}")
