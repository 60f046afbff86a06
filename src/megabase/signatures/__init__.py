"""Mutational signatures and single-cell programs."""

from megabase.signatures.estimator import ARDNMF
from megabase.signatures.extraction import ExtractResult, extract

__all__ = ["ARDNMF", "ExtractResult", "extract"]
