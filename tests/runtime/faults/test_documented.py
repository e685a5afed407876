"""The fault table in the docs names tests that exist."""

import re
import runpy
from pathlib import Path

HERE = Path(__file__).parent


def words_in_ids(test):
    ids = []
    for mark in getattr(test, "pytestmark", ()):
        named = mark.kwargs.get("ids")
        ids += named if isinstance(named, list) else [getattr(v, "id", v) for v in mark.args[1]]
    return re.findall(r"\w+", str(ids))


def test_every_row_is_backed_by_a_test():
    page = (HERE.parents[2] / "docs" / "faults.md").read_text(encoding="utf-8")
    table = page.partition("## The fault table")[2].partition("## The retry policy")[0]
    rows = [row for row in table.splitlines() if row.startswith("| ") and "| Test |" not in row]
    existing = {
        (name, case)
        for path in HERE.glob("test_*.py")
        for name, test in runpy.run_path(str(path)).items()
        if name.startswith("test_")
        for case in ["", *words_in_ids(test)]
    }
    assert rows
    for row in rows:
        named = set(re.findall(r"`(test_\w+)(?:\[(\w+)\])?`", row))
        assert named and named <= existing, row
