"""The programs that an earlier release's README, docs and examples show still run, unchanged."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

RELEASE = "4d5c3be"
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def git(*arguments):
    command = ["git", "-C", Path(__file__).parent.parent, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=True).stdout


def released(path):
    return git("show", f"{RELEASE}:{path}")


try:
    PATHS = git("ls-tree", "-r", "--name-only", RELEASE, "README.md", "docs", "examples").split()
except (OSError, subprocess.CalledProcessError):
    pytest.skip(f"needs git, and a clone whose history has {RELEASE}", allow_module_level=True)

PAGES = [path for path in PATHS if path.endswith(".md") and BLOCK.search(released(path))]
EXAMPLES = [path for path in PATHS if path.endswith(".py")]


def run(source, program):
    program.write_text(source, encoding="utf-8")
    command = [sys.executable, program]
    done = subprocess.run(command, cwd=program.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def released_outputs():
    """Returns the lines that the release's own tests expected from each example."""
    module = ast.parse(released("tests/embedding/test_examples.py"))
    assignments = {n.targets[0].id: n.value for n in module.body if isinstance(n, ast.Assign)}
    return ast.literal_eval(assignments["OUTPUTS"])


def test_the_release_has_programs():
    assert "README.md" in PAGES
    assert sorted(Path(path).name for path in EXAMPLES) == sorted(released_outputs())


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, tmp_path):
    run("\n\n".join(BLOCK.findall(released(page))), tmp_path / "page.py")


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_prints_what_it_did(example, tmp_path):
    name = Path(example).name
    done = run(released(example), tmp_path / name)
    assert (done.stdout.splitlines(), done.stderr) == (released_outputs()[name], "")
