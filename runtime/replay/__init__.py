"""Working with recorded sessions, with no network and no tool run.

`read_log` gives a session's events, and most other functions here take those.
"""

from turnfold.engine.inspection.overview import Overview
from turnfold.engine.inspection.timeline import Entry, timeline
from turnfold.engine.inspection.verification import Divergence, verify
from turnfold.replay.pruning import Pruning, prune
from turnfold.replay.reading import (
    list_sessions,
    play,
    read_log,
    replay_transport,
    request_at,
    state_at,
)
from turnfold.replay.report import to_html
from turnfold.replay.rerun import rerun
from turnfold.replay.writing import export, fork, import_transcript
from turnfold.transports.replay import ReplayMismatch, ReplayTransport

__all__ = [
    "Divergence",
    "Entry",
    "Overview",
    "Pruning",
    "ReplayMismatch",
    "ReplayTransport",
    "export",
    "fork",
    "import_transcript",
    "list_sessions",
    "play",
    "prune",
    "read_log",
    "replay_transport",
    "request_at",
    "rerun",
    "state_at",
    "timeline",
    "to_html",
    "verify",
]
