"""Mutational signatures and single-cell programs."""
