"""Reads conversations that other programs wrote. Reading never changes the source."""

from turnfold.stores.transcripts.loading import Transcript, load_transcript
from turnfold.stores.transcripts.source import SeveralSessions

__all__ = ["SeveralSessions", "Transcript", "load_transcript"]
