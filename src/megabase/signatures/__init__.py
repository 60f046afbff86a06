"""Mutational signatures and single-cell programs."""

from megabase.signatures.estimator import ARDNMF

__all__ = ["ARDNMF"]
