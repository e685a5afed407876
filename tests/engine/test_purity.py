"""What import-linter cannot see: the engine awaits nothing, and imports only what is known pure."""

import ast
from pathlib import Path

PURE = {
    *("abc", "attrs", "base64", "cattrs", "collections", "contextlib", "difflib", "email", "enum"),
    *("functools", "hashlib", "itertools", "json", "math", "operator", "re", "turnfold"),
    *("typing", "zlib"),
}


def test_the_engine_is_pure():
    files = list((Path(__file__).parents[2] / "engine").rglob("*.py"))
    nodes = [node for file in files for node in ast.walk(ast.parse(file.read_text()))]
    imported = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    imported |= {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    assert len(files) > 20
    assert {name.partition(".")[0] for name in imported} <= PURE
    assert not any(isinstance(node, ast.AsyncFunctionDef) for node in nodes)
    called = {ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)}
    assert not called & {"open", "print", "input"}
