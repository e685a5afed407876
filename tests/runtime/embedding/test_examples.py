"""Every example runs as it is, with no key, and prints what it should."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from turnfold.properties.store_contract import StoreContract

EXAMPLES = Path(__file__).parents[3] / "examples"

OUTPUTS = {
    "approval.py": [
        "paused: refund waits for approval",
        'approving refund {"order":17}',
        "refunding order 17",
        "completed: Order 17 is refunded.",
    ],
    "blocking_script.py": ["Hello.", "add returned 5", "the answer broke off", "It is 5."],
    "coding_agent.py": [
        r"""Allow write '{"path":"hello.py","text":"print(\'Hello\')\\n"}'? [y/N]:""",
        "run 1 ended with -9",
        "Fixed and noted.",
        "run 2 ended with 0",
        r"CHANGES: 'Fixed a typo.\nIt was in hello.py.\n'",
        r'''hello.py: "print('Hello')\n"''',
    ],
    "driverless.py": [
        "add returned 5",
        "the socket dropped",
        "It is 5.",
        "the log folds to the same state: True",
    ],
    "own_store.py": ["You said: one (2 items)", "You said: two (4 items)", "['notes']"],
    "own_transport.py": ["dialling", "dialling", "Hello, at the second attempt."],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_an_example_prints_its_story_and_leaves_nothing_behind(name, tmp_path):
    done = subprocess.run(
        [sys.executable, "-B", EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == OUTPUTS[name]
    assert not list(tmp_path.iterdir())


class TestTheExampleStore(StoreContract):
    @pytest.fixture
    def store(self):
        return runpy.run_path(str(EXAMPLES / "own_store.py"))["MappingStore"]({})
