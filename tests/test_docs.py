"""The README and the manual: their code runs, their links lead somewhere, and names have docs."""

import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name(page):
    return page.name


@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=name)
def test_the_code_runs(page, tmp_path):
    program = tmp_path / "page.py"
    program.write_text("\n\n".join(BLOCK.findall(page.read_text())))
    ran = subprocess.run([sys.executable, program], cwd=tmp_path, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text()
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


@pytest.mark.parametrize(
    "module",
    [
        "",
        ".blocking",
        ".embed",
        ".engine",
        ".frontends",
        ".properties",
        ".replay",
        ".stores",
        ".testing",
        ".transports",
    ],
)
def test_every_public_name_has_a_docstring(module):
    module = importlib.import_module(f"turnfold{module}")
    exported = [getattr(module, name) for name in module.__all__]
    named = [value for value in exported if inspect.isclass(value) or inspect.isfunction(value)]
    for cls in filter(inspect.isclass, list(named)):
        members = (member for key, member in vars(cls).items() if not key.startswith("_"))
        named += [m for m in members if inspect.isfunction(m) or isinstance(m, property)]
    assert [value for value in named if not value.__doc__] == []
