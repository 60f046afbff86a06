"""Mutational signatures and single-cell programs."""

from megabase.signatures.assignment import AssignResult, assign
from megabase.signatures.counting import CountResult, count
from megabase.signatures.estimator import ARDNMF
from megabase.signatures.extraction import ExtractResult, extract
from megabase.signatures.gene_programs import ProgramsResult, programs

__all__ = [
    "ARDNMF",
    "AssignResult",
    "CountResult",
    "ExtractResult",
    "ProgramsResult",
    "assign",
    "count",
    "extract",
    "programs",
]
