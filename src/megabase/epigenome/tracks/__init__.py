"""Signal tracks, measured over regions or in bins around sites."""

from megabase.epigenome.tracks.summary import SignalResult, signal

__all__ = ["SignalResult", "signal"]
