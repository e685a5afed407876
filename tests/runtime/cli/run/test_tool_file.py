"""Which tools `turnfold run --tools` finds in a file."""

import sys

import pytest

from turnfold import UsageError
from turnfold.cli.run.tool_file import load_tools
from turnfold.tools.definitions import prepare

SOURCE = """\
from __future__ import annotations
from dataclasses import dataclass
from functools import cache
from os.path import join
from neighbour_of_tools import borrowed
from neighbour_of_tools import *
from turnfold import external_tool, tool

@dataclass
class Point:
    x: int

def plain(point: Point) -> int: ...
async def awaiting() -> None: ...
@cache
def cached() -> None: ...
def _private() -> None: ...
def remove() -> None: ...

guarded = tool(remove, needs_approval=True)
ask = external_tool("ask")
alias, renamed_import = plain, join"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path / "my tools.py"


@pytest.mark.parametrize("source", [SOURCE, "\ufeff" + SOURCE.replace("\n", "\r\n")])
def test_only_the_files_own_public_functions_and_tools_are_offered(path, source):
    path.with_name("neighbour_of_tools.py").write_text(
        "from turnfold import tool\n@tool\ndef borrowed(): ...\n@tool\ndef starred(): ..."
    )
    path.write_bytes(source.encode())
    specs = [prepare(tool).spec for tool in load_tools(path)]
    assert [(spec.name, spec.gate) for spec in specs] == [
        ("remove", "approval"),
        ("ask", "result"),
        ("plain", None),
        ("awaiting", None),
        ("cached", None),
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"x = 1\ndef f(:\n", r"tools\.py:2: .*SyntaxError"),
        (b"\n\nimport no_such_module", r"tools\.py:3: .*No module named 'no_such_module'"),
        (b"raise SystemExit(0)", r"tools\.py:1: .*SystemExit"),
        (b"\xff\xfe\x00", r"tools\.py: cannot load"),
        (b"from os import getcwd", "defines no tools"),
    ],
)
def test_a_broken_file_is_named_with_its_line(path, source, message):
    path.write_bytes(source)
    with pytest.raises(UsageError, match=message):
        load_tools(path)
