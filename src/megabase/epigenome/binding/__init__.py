"""Motif sites in promoters or regions, and the prior that `networks` reads."""

from megabase.epigenome.binding.scanning import MotifsResult, motifs

__all__ = ["MotifsResult", "motifs"]
