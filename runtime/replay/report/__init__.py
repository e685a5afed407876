"""A session as one web page that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.moments import moments
from turnfold.engine.inspection.timeline import entries
from turnfold.engine.state import State
from turnfold.replay.report.patches import patches


def to_html(log: Iterable[Event], title: str = "session") -> str:
    """Renders a log as a page, with all that was said. A damaged log is shown up to the damage."""
    steps: list[Item] = []
    damage = None
    try:
        for step in _steps(log):
            steps.append(step)
    except LogDamaged as error:
        damage = str(error)
    # Recorded text enters only as JSON with no "<" in it, and the script shows it only as text.
    data = dump({"title": title, "steps": steps, "damage": damage}).replace("<", "\\u003c")
    page, style, script = (_asset(f"page.{kind}") for kind in ("html", "css", "js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "base-uri 'none'; form-action 'none'"
    )
    return Template(page).substitute(policy=policy, style=style, script=script, data=data)


def _steps(log: Iterable[Event]) -> Iterator[Item]:
    shown: State | None = None
    for moment in moments(log):
        if found := entries(moment):
            yield {
                "event": type(moment.event).__name__,
                "entries": [(e.kind, e.summary, e.reason, e.text) for e in found],
                "patches": patches(shown, moment.after),
            }
            shown = moment.after


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
