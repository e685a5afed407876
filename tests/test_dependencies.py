"""pyproject.toml declares the packages that the source imports, and no others."""

import ast
import sys
import tomllib
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = PYPROJECT["project"]["optional-dependencies"]

REQUIRED = [Requirement(text) for text in PYPROJECT["project"]["dependencies"]]
OPTIONAL = [
    Requirement(text) for extra in Requirement(*EXTRAS["all"]).extras for text in EXTRAS[extra]
]


def module_of(requirement):
    return requirement.name.removesuffix("-api").replace("-", "_")


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module


def test_the_declared_packages_are_the_imported_ones():
    folders = PYPROJECT["tool"]["setuptools"]["package-dir"].values()
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    imported = {name.partition(".")[0] for path in paths for name in imports_of(path)}
    standard = sys.stdlib_module_names | {"annotationlib"}  # new in Python 3.14
    third_party = imported - standard - {"turnfold"}
    assert third_party == set(map(module_of, REQUIRED + OPTIONAL))


def test_every_dependency_has_a_floor_for_ci_to_test():
    floorless = [r for r in REQUIRED + OPTIONAL if ">=" not in {s.operator for s in r.specifier}]
    assert floorless == []
