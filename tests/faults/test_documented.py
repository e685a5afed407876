"""The fault table in the docs names tests that exist."""

import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent


def test_every_row_is_backed_by_a_test():
    page = (HERE.parents[1] / "docs" / "faults.md").read_text(encoding="utf-8")
    table = page.partition("## The fault table")[2].partition("## The retry policy")[0]
    rows = [row for row in table.splitlines() if row.startswith("| ") and "| Test |" not in row]
    command = [sys.executable, "-m", "pytest", "--collect-only", "-q", HERE]
    listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    collected = {
        (name, case)
        for name, cases in re.findall(r"::(\w+)(?:\[(.*)\])?$", listing, re.MULTILINE)
        for case in ["", *cases.split("-")]
    }
    assert rows
    for row in rows:
        named = set(re.findall(r"`(test_\w+)(?:\[(\w+)\])?`", row))
        assert named and named <= collected, row
