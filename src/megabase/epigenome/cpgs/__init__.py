"""DNA methylation from arrays and from bisulfite or long-read counts."""

from megabase.epigenome.cpgs.analysis import methylation
from megabase.epigenome.cpgs.results import MethylationResult

__all__ = ["MethylationResult", "methylation"]
