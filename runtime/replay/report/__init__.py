"""A session as one web page that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterable, Iterator
from hashlib import sha256
from importlib.resources import files
from string import Template

from turnfold.engine import events
from turnfold.engine.errors import LogDamaged
from turnfold.engine.events import Event
from turnfold.engine.history.items import Item
from turnfold.engine.history.jsontext import dump
from turnfold.engine.inspection.moments import Moment, moments
from turnfold.engine.inspection.timeline import entries
from turnfold.engine.state import State
from turnfold.replay.report.abridging import Abridger
from turnfold.replay.report.patches import patches
from turnfold.replay.report.pictures import Album


def to_html(log: Iterable[Event], title: str = "session", *, full: bool = False) -> str:
    """Renders a log as a page. A damaged log is shown up to the damage.

    The page holds the latest pictures, and only the ends of a long text unless `full` is set.
    """
    return "".join(html_pieces(log, title, full=full))


def html_pieces(log: Iterable[Event], title: str, *, full: bool = False) -> Iterator[str]:
    """Yields the page of `to_html` piece by piece, as the log is read."""
    page, style, script = (_asset(f"page.{kind}") for kind in ("html", "css", "js"))
    policy = (
        f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    head, tail = page.split("$data")
    # Recorded text enters only as JSON with no "<" in it, and the script shows it only as text.
    data = (piece.replace("<", "\\u003c") for piece in _data(log, title, Abridger(full)))
    yield Template(head).substitute(policy=policy, style=style) + next(data)
    yield from data
    yield Template(tail).substitute(script=script)


def _data(log: Iterable[Event], title: str, abridger: Abridger) -> Iterator[str]:
    """Yields one JSON object in pieces. The first comes only once the log has proved readable."""
    album, damage, opening = Album(), None, '{"steps":['
    try:
        for step in _steps(log, abridger, album):
            yield (opening or ",") + dump(step)
            opening = ""
    except LogDamaged as error:
        damage = str(error)
    rest = {
        "title": title,
        "damage": damage,
        "pictures": list(album.kept),
        "omitted": {"pictures": album.seen - len(album.kept), "texts": abridger.texts_cut},
    }
    yield opening + "]," + dump(rest).removeprefix("{")


def _steps(log: Iterable[Event], abridger: Abridger, album: Album) -> Iterator[Item]:
    shown: State | None = None
    for moment in moments(log):
        if found := entries(moment):
            album.add(moment)
            yield {
                "seq": moment.after.seq,
                "event": type(moment.event).__name__,
                "entries": [(e.kind, e.summary, e.reason, abridger.text_of(e)) for e in found],
                "marks": _marks(moment),
                "patches": patches(shown, moment.after),
            }
            shown = moment.after


def _marks(moment: Moment) -> list[str]:
    """Returns the names under which the page counts and flags an event that is out of the usual."""
    newly_aside = len(moment.after.turn.set_aside) - len(moment.before.turn.set_aside)
    marks = ["set-aside item"] * newly_aside
    match moment.event:
        case events.Compacted() | events.Summarised() | events.HistoryRewritten(reason="shortened"):
            marks.append("compaction")
        case events.AttemptFailed(target=int()):
            marks.append("failover")
        case events.RequestSent(probe=probe) if probe:
            marks.append("probe")
        case events.TurnEnded("stopped"):
            marks.append("stopped turn")
    return marks


def _asset(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def _hash(source: str) -> str:
    return f"'sha256-{b64encode(sha256(source.encode()).digest()).decode()}'"
